"""Moved to ``verification``."""

from chunkwise.models.verification import Ask as Ask
from chunkwise.models.verification import Probes as Probes
from chunkwise.models.verification import are_only_labels as are_only_labels
from chunkwise.models.verification import most_telling as most_telling
from chunkwise.models.verification import probes_needed as probes_needed
