from chunkwise.runs.results import COLUMNS as COLUMNS  # BRIDGE
from chunkwise.runs.results import chunk_rows as chunk_rows
