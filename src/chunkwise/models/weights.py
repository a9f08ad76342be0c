"""TRANSITION"""

from chunkwise.models.identity import weights_digest as weights_digest
