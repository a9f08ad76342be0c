from chunkwise.views.ranking import MEANINGS, named_pairs

__all__ = ["MEANINGS", "named_pairs"]
