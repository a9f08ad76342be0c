"""A read-out turns a network's logits into the labels' outputs."""

from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError
from chunkwise.models.outputs import Kind, Outputs


@dataclass(frozen=True, eq=False)
class Readout:
    """By default a text is one sequence, with a logit for each label."""

    labels: tuple[str, ...]
    kind: Kind
    # Where each label has a sequence of its own: the mix of that one's logits that is its output.
    mix: Floats | None = None

    def outputs(self, logits: Floats) -> Outputs:
        """Read logits of shape (texts, sequences a text, logits)."""
        values = logits[:, 0] if self.mix is None else logits @ self.mix
        if values.shape[1] != len(self.labels):
            raise ModelError(
                f"The model gives {values.shape[1]} logits, but there are {len(self.labels)} "
                "labels; name one label for each."
            )
        return Outputs(self.labels, self.kind, values)

    def undone(self, scores: Floats) -> Floats:
        """Return logits that this read-out would turn into a pipeline's float32 scores."""
        if self.kind == "scores":
            return scores
        single = np.finfo(np.float32)
        chances = np.clip(scores, single.tiny, 1 - single.epsneg)
        return np.log(chances if self.kind == "logits" else chances / (1 - chances))

    def pulled_back(self, slopes: Floats) -> Floats:
        """Turn slopes by output (texts, labels) into slopes by logit (texts, sequences, logits)."""
        return slopes[:, None] if self.mix is None else slopes[..., None] * self.mix
