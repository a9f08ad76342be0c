from chunkwise.auditing.verdicts import LEVELS as LEVELS  # BRIDGE
from chunkwise.auditing.verdicts import objections as objections
