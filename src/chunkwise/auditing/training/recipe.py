"""The choices of appendix B.2 of Zafar et al., and the record of how training went."""

import json
from dataclasses import asdict, dataclass, field
from numbers import Real

from chunkwise.errors import InputError, brief, check_whole
from chunkwise.version import __version__

FORMAT_VERSION = 1
ENCODER = "distilbert/distilbert-base-uncased"
RECORD_FILE, TEST_FILE = "training.json", "test.jsonl"
FOLDERS = {"trained": "init-1", "twin": "init-2", "untrained": "untrained"}
RESULTS = (*FOLDERS.values(), TEST_FILE, RECORD_FILE)  # the last says that all are there
UNFINISHED = "unfinished"  # the folder of checkpoints


@dataclass(frozen=True)
class Recipe:
    learning_rates: tuple[float, ...] = (1e-2, 1e-3, 1e-4, 1e-5)
    tuned_layers: tuple[int, ...] = (0, 2)
    epochs: int = 25
    patience: int = 5
    batch_size: int = 32
    seed: int = 0

    def __post_init__(self) -> None:
        rates = self.learning_rates
        if not rates or not all(isinstance(it, Real) and 0 < float(it) <= 1 for it in rates):
            raise InputError(
                f"Learning rates must be above 0 and at most 1, not {brief(self.learning_rates)}."
            )
        layers = self.tuned_layers or [None]
        plain = {  # NumPy's numbers are no JSON
            "learning_rates": tuple(map(float, rates)),
            "tuned_layers": tuple(check_whole("The number of tuned layers", n, 0) for n in layers),
            "seed": check_whole("seed", self.seed, 0, 2**32 - 1),
        }
        for name in ("epochs", "patience", "batch_size"):
            plain[name] = check_whole(name, getattr(self, name), 1, 10_000)
        vars(self).update(plain)


@dataclass(frozen=True)
class Candidate:
    learning_rate: float
    tuned_layers: int
    validation_accuracy: float
    best_epoch: int


@dataclass(frozen=True, repr=False)
class Training:
    """A training, made by ``cw.train``, says what was tried and how well its models do."""

    corpus: str
    encoder: str
    revision: str | None
    window: int | None
    labels: list[str]
    documents: dict[str, int]  # in each split
    candidates: list[Candidate]
    chosen: Candidate
    accuracy: dict[str, float]  # on the test split, by folder: the paper's Table 5
    agreement: dict[str, float]  # with init-1: Table 6
    notes: list[str]
    recipe: Recipe
    version: str = field(default=__version__)

    def to_json(self, indent: int | None = 2) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=indent)

    def __repr__(self) -> str:
        accuracies = ", ".join(f"{name} {share:.1%}" for name, share in self.accuracy.items())
        return f"<Training of {self.encoder}, right on its test documents: {accuracies}>"
