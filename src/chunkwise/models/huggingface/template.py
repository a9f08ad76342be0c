"""TRANSITION"""

from chunkwise.models.huggingface.tokenization import Filled as Filled
