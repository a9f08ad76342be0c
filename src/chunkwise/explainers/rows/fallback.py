"""Findings about a model that change how every row is explained, whichever row shows them."""

from typing import Literal

from chunkwise.errors import Restart

# "failed check": the closed form did not give the model's own answer, so the model is called.
# "certain": it gave a probability of 0 or 1, so the default scale is probability.
# "noisy": it gave two answers for one mixed row, so each row is explained alone.
Finding = Literal["failed check", "certain", "noisy"]


class Fallback(Restart):
    """The work so far is void. Do it again with ``RowExplainer.after(finding)``."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding
