"""What a portfolio was made with: enough to repeat it, and to tell its model from another."""

from dataclasses import dataclass, field

import numpy as np

from chunkwise.models.outputs import Outputs
from chunkwise.models.provenance import Provenance
from chunkwise.version import __version__

_QUANTILES = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Recipe:
    """The record of a model and its options. A folder of an earlier release has an empty one."""

    digests: dict[str, str] = field(default_factory=dict)  # of the model's "file" and "weights"
    options: dict[str, str] = field(default_factory=dict)  # those with a value, as Python has them
    # The deciles of the model's answers on the background, which tell apart models with no digest.
    answers: tuple[float, ...] = ()
    version: str | None = None
    # With a reference, the answers above are for its rows alone. These sum up those for all rows.
    levels_of_all: tuple[float, ...] = ()

    @classmethod
    def of(
        cls,
        provenance: Provenance,
        options: dict[str, object],
        usual: Outputs,
        label: int,
        levels_of_all: tuple[float, ...],
    ) -> "Recipe":
        """``usual`` are the model's answers on the background."""
        digests = provenance.digests(whose="")
        plain = {
            name: it.item() if isinstance(it, np.generic) else it for name, it in options.items()
        }
        return cls(
            digests={kind.strip(): digest for kind, digest in digests.items() if digest},
            options={name: repr(value) for name, value in plain.items() if value is not None},
            answers=tuple(np.quantile(usual.values[:, label], _QUANTILES).tolist()),
            version=__version__,
            levels_of_all=levels_of_all,
        )
