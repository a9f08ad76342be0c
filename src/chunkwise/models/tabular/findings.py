"""What a model may reveal, at any row, that changes how every row must be explained."""

from typing import Literal

from chunkwise.errors import Restart

# A fact about the model that changes how every row is explained, whichever row reveals it.
# Stored runs keep these names.
#   "failed check": the model's terms did not give the model's own answer, so the model is called.
#   "certain": the model gave a probability of 0 or 1, so the default scale is probability.
#   "noisy": the model gave two answers for one input, so each row's noise is measured.
Finding = Literal["failed check", "certain", "noisy"]


class Fallback(Restart):
    """A finding that voids the work so far, which must be done again ``after`` it."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding
