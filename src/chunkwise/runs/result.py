from chunkwise.runs.results import Result as Result  # BRIDGE
