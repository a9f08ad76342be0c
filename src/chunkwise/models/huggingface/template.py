"""An input template turns the user's text into the sequences that a network reads."""

from dataclasses import dataclass
from typing import NamedTuple

from chunkwise.errors import InputError
from chunkwise.text.document import ModelInput


class Filled(NamedTuple):
    """One sequence is the user's one or two sides, and then any that the template adds."""

    sides: tuple[str, ...]
    truncation: str = "longest_first"  # the tokenizer's name for which side gives way


class Template:
    """A text or a pair is one sequence, as it is."""

    def fill(self, item: ModelInput) -> list[Filled]:
        return [Filled((item,) if isinstance(item, str) else item)]


@dataclass(frozen=True)
class CutOnOneSide(Template):
    """A pipeline may name the side of a pair that gives way."""

    truncation: str

    def fill(self, item: ModelInput) -> list[Filled]:
        return [each._replace(truncation=self.truncation) for each in super().fill(item)]


@dataclass(frozen=True)
class ZeroShot(Template):
    """A text is paired with each label's hypothesis, which is never cut or hidden."""

    hypotheses: tuple[str, ...]

    def fill(self, item: ModelInput) -> list[Filled]:
        if not isinstance(item, str):
            raise InputError("A zero-shot model takes one text, not a pair; join the two.")
        return [Filled((item, hypothesis), "only_first") for hypothesis in self.hypotheses]
