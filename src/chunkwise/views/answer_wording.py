"""The sentences about an answer and its statements. None says whether a statement is true."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import exp, log

from chunkwise.errors import counted
from chunkwise.explanation.answer import (
    KEPT,
    MOVED,
    AnswerExplanation,
    Enough,
    Necessary,
    Statement,
)
from chunkwise.explanation.parts import Chunk, Outcome
from chunkwise.explanation.settings import OWN_SPANS
from chunkwise.models.outputs import STATEMENTS_MADE
from chunkwise.notes import code_of, has_code
from chunkwise.views.blocks import Block, Paragraph, Quote, Words, aside, name, sentences
from chunkwise.views.numbers import NumberFormat, percent
from chunkwise.views.ranking import strongest_sources
from chunkwise.views.wording import Wording

HEADING = "Where did this answer come from?"
TAGS = {
    "context": "from the context",
    "model": "from the model itself",
    "repeated": "said before",
    "opposed": "against the context",
    "unclear": "unclear",
    "not made": "not made again",
}
# Notes that describe the method, and give no reason to doubt the values.
_ON_METHOD = ("held", "by-passages")
_ON_ERROR = ("not-converged", "not-searched", "irreducible-error", "constant-score", "unfinished")
_LARGE_NUMBERS = {"trillion": 1e12, "billion": 1e9, "million": 1e6}
_MOST_NAMED = 5  # chunks in one sentence
_MOST_TIED = 3  # sources that are named as the strongest
_MOST_IN_A_TAG = 2  # words with no source
_LONGEST_QUOTE = 48  # characters of a chunk that is named by its first words


def about(e: AnswerExplanation, statement: Statement) -> AnswerExplanation:
    """Return the explanation with one statement's values in place of the whole answer's."""
    it = statement
    outcome = Outcome(e.label, it.base, it.score, None, None, it.error, it.chunks)
    return replace(e, outcomes=(outcome,), kept=None)


def heading(was_given: bool) -> str:
    return "The answer, as it was given" if was_given else "The model's answer"


def times(change: float) -> str:
    """Write a change in log-probability as a rounded factor: "about 40 times"."""
    for word, size in _LARGE_NUMBERS.items():
        if abs(change) > log(size):
            return f"over a {word} times"
    factor = exp(abs(change))
    return f"about {float(f'{factor:.2g}'):,g} times" if factor < 995_000 else "a million times"


class AnswerWording(Wording):
    """The sentences about an answer, in the terms of the measure that it was scored by."""

    _e: AnswerExplanation

    def __init__(self, explanation: AnswerExplanation, isolating: bool = True) -> None:
        super().__init__(explanation, isolating=isolating)
        e = explanation
        self.is_regenerated = e.scale == STATEMENTS_MADE
        if self.noun in ("item", OWN_SPANS):
            self.noun = "passage"
        self.number = NumberFormat(2, signed=True)
        self.level = NumberFormat(2)
        self._sources = Counter(map(self.names.source, e.chunks))
        self._is_one_list = len({it.field for it in e.chunks}) == 1 and all(
            it.item is not None and not it.role for it in e.chunks
        )

    # Naming chunks

    def source(self, chunk: Chunk) -> str | None:
        if self._is_one_list and chunk.item is not None:
            return f"passage {chunk.item + 1}"
        return self.names.source(chunk)

    def parts(self, chunk: Chunk) -> str:
        return counted(len(chunk.children), getattr(self._e.settings, "refine_by", None) or "part")

    def called(self, chunk: Chunk) -> Words:
        """Name a chunk by its place or, if it shares that with others, by its first words."""
        source = self.source(chunk)
        if source and self._sources[self.names.source(chunk)] == 1:
            return name(source if self._is_one_list else f"[{source}]")
        quoted: Words = ["“", name(self.names.quote(chunk, _LONGEST_QUOTE)), "”"]
        return [quoted, " (", name(source), ")"] if source and len(self._sources) > 1 else quoted

    def _listed(self, indices: Sequence[int], joint: str = "and") -> Words:
        if len(indices) > _MOST_NAMED:
            return f"{len(indices):,} of the {counted(len(self._e.chunks), self.noun)}"
        chunks = [self._e.chunks[at] for at in indices]
        if len(chunks) > 1 and self._is_one_list and max(self._sources.values()) == 1:
            *numbers, number = (str((it.item or 0) + 1) for it in chunks)
            noun = "passage" if joint == "or" else "passages"
            return f"{noun} {', '.join(numbers)} {joint} {number}"
        *others, last = map(self.called, chunks)
        before = [[", " if at else "", each] for at, each in enumerate(others)]
        return [before, f" {joint} " if others else "", last]

    # Reading the numbers

    def legend(self) -> tuple[str, str]:
        if self.is_regenerated:
            return "leads the model to say it", "leads it not to"
        return "makes it likelier", "makes it less likely"

    def measure(self) -> str:
        return "chance of being made again" if self.is_regenerated else self._e.scale

    def signs(self) -> str:
        return "+ raises it, − lowers it"

    def sides(self) -> str:
        return f"The longer a bar to the right, the more the model relied on that {self.noun}."

    def unit(self) -> str:
        if self.is_regenerated:
            return "+1 takes a statement from never being made to always."
        return f"Each +{MOVED[self._e.scale]:.1f} makes a statement ten times as likely."

    def how_to_read(self) -> str:
        size = f"The larger the number, the more the model relied on that {self.noun}."
        interval = "A range is the margin of error (a 95% interval)."
        return sentences(size, interval if self._e.stderr.any() else None)

    def scale(self) -> str:
        if self.is_regenerated:
            return (
                "A statement's score is 1 if the model's new answer makes it, and 0 if not. The "
                "whole answer's is their sum."
            )
        return (
            "A statement's score is the natural logarithm of the probability of its exact words, "
            "given the answer before it. The whole answer's is their sum."
        )

    def limits(self) -> str:
        how = "It may be a source of the wording alone."
        if self.is_regenerated:
            how = "Each statement is looked for in what the model writes when it is asked again."
        return f"A source shows what the model relied on, not that the statement is right. {how}"

    def tally(self) -> str:
        """Count the statements of each origin, and those with words that have no source."""
        statements = self._e.statements
        counts = Counter(it.origin for it in statements)
        each = ", ".join(f"{counts[key]:,} {tag}" for key, tag in TAGS.items() if counts[key])
        if marked := sum(bool(it.unsourced) for it in statements):
            each += f"; {marked:,} with a number or a name that the context lacks"
        return f"{counted(len(statements), 'statement')}: {each}."

    def leaning(self) -> str | None:
        if self._e.leaning is None:
            return None
        share = percent(self._e.leaning)
        if self.is_regenerated:
            return f"The context accounts for {share} of the statements being made."
        return f"The context removes {share} of the model's surprise at this answer."

    def _values(self, source: str) -> str:
        e, moved = self._e, [it for it in self._e.statements if it.origin in ("context", "opposed")]
        accuracy = " (exact)" if e.exact else ""
        if moved and not e.exact:
            worst = max(it.error for it in moved)
            accuracy = f" (estimated error up to {worst:.1%} where the context moves a statement)"
        return f"Shapley values of each statement's {self.measure()}, {source}{accuracy}."

    # Notes

    def warnings(self) -> list[str]:
        """Return the notes that bear on how far the values can be trusted."""
        e = self._e
        found: list[str] = [note for note in e.notes if code_of(note) not in _ON_METHOD]
        if not (e.converged or has_code(e.notes, *_ON_ERROR)):
            found.append("The estimates are rougher than was asked for, so go by their ranges.")
        return found

    def notes_on_method(self) -> list[str]:
        return [note for note in self._e.notes if code_of(note) in _ON_METHOD]

    # One statement

    def rests_on(self, it: Statement) -> Words:
        """Name a statement's strongest source, or those that are too close to tell apart."""
        chunks = strongest_sources(it) if it.origin == "context" and it.sources else []
        if not 0 < len(chunks) <= _MOST_TIED:
            return ""
        named = self._listed([it.chunks.index(chunk) for chunk in chunks])
        return ["Its strongest source is ", "a tie between " if chunks[1:] else "", named, "."]

    def origin(self, it: Statement) -> str:
        """Say what a statement rests on."""
        if it.origin == "not made":
            return (
                "Asked again with the whole context, the model did not make this statement, so "
                "what it rests on is not known."
            )
        if it.origin == "repeated":
            return "The answer has said this already, so see where it came from there."
        if it.origin == "unclear":
            return "The margin of error is too wide to tell whether it comes from the context."
        if it.origin == "model":
            return f"The context hardly moves it, so it comes from {self._other_origins(it)}."
        change = it.score - it.base
        if it.origin == "opposed":
            return "The context only counts against it."
        if change < MOVED[it.scale]:
            overall = "Part of the context counts for it, and part against."
        elif change - it.margin < MOVED[it.scale]:
            overall = "The context counts for it, though by how much is uncertain."
        elif self.is_regenerated and _is_whole(it.base, it.score):
            overall = "The model makes it with the context, and not without."
        elif self.is_regenerated:
            overall = f"The context takes its score from {it.base:.2f} to {it.score:.2f}."
        else:
            overall = f"The context makes it {times(change)} as likely."
        return sentences(overall, None if it.sources else f"No one {self.noun} stands out.")

    def _other_origins(self, it: Statement) -> str:
        """Whatever the model always reads could be a source too, and no value would show it."""
        form, others = self._e.form, []
        if self._holds:
            has_roles = form is not None and any(place.role for place in form.places)
            others.append("what is held in place" if has_roles else "the question")
        if it is not self._e.statements[0] and not self.is_regenerated:
            others.append("the answer before it")
        return "the model itself" + (f", or from {' or '.join(others)}" if others else "")

    def caveat(self, it: Statement) -> str:
        """Name the numbers and names that a statement's sources do not account for."""
        return f"but not {self._unsourced(it, _MOST_IN_A_TAG)}" if it.unsourced else ""

    def on_unsourced(self, it: Statement) -> str | None:
        if not it.unsourced:
            return None
        return (
            f"The context neither has {self._unsourced(it, len(it.unsourced))} nor makes that much "
            "likelier, so the sources account only for the rest of the statement."
        )

    def _unsourced(self, it: Statement, most: int) -> str:
        each = list(
            dict.fromkeys(f"“{self.name(span.of(self._e.answer))}”" for span in it.unsourced)
        )
        if len(each) > most:
            each[most - 1 :] = [f"{len(each) - most + 1} more"]
        return " or ".join(filter(None, [", ".join(each[:-1]), each[-1]]))

    def checks(self, it: Statement) -> Iterator[Block]:
        """Yield what was checked of a statement's sources, and what was not."""
        if it.origin != "context":
            return
        if it.necessary:
            yield from self._necessary(it, it.necessary)
        if it.enough and (enough := self._enough(it, it.enough)):
            yield Paragraph(enough)
        for own, *others in it.stand_ins:
            stays = "It is also made" if self.is_regenerated else "It also stays likely"
            first, then = self._listed([own]), self._listed(others, "or")
            yield Paragraph([stays, " with ", then, " in place of ", first, "."])
        untested = [] if it.necessary else ["needed"]
        untested += [] if it.enough else ["enough"]
        if untested:
            yield Paragraph(f"Not checked: which {self.noun}s are {', and which '.join(untested)}.")

    def how_checked(self) -> str | None:
        if not any(it.necessary or it.enough for it in self._e.statements):
            return None
        return (
            f"Checked by cutting {self.noun}s and asking the model again. These are the fewest "
            "found; others might do as well."
        )

    def _necessary(self, it: Statement, cut: Necessary) -> Iterator[Block]:
        fall, these = it.score - cut.score, self._listed(cut.chunks)
        if not self.is_regenerated:
            then = f"it becomes {times(fall)} less likely"
            if not cut.changed:
                then = f"it is only {times(fall)} less likely"
                then = then if fall > KEPT[it.scale] else "it stays likely"
        elif _is_whole(it.score, cut.score):
            then = "it is no longer made" if cut.changed else "it is still made"
        else:
            then = f"its score goes from {self.level(it.score)} to {self.level(cut.score)}"
        said: Words = ["Without " if cut.changed else "Even without ", these, f", {then}"]
        if cut.answer is None:
            yield Paragraph([said, "."])
        elif not cut.answer.strip():
            yield Paragraph([said, ", and the model then writes nothing."])
        else:
            mark = aside("only its beginning") if cut.is_cut else ""
            yield Paragraph([said, ", and the model then answers", mark, ":"])
            yield Quote(cut.answer.strip() + ("…" if cut.is_cut else ""))

    def _enough(self, it: Statement, kept: Enough) -> Words:
        if len(kept.chunks) == len(it.chunks):
            is_alone = len(it.chunks) == 1
            return "" if is_alone else "Nothing less than the whole context was found to be enough."
        then = "it stays about as likely"
        if self.is_regenerated:
            then = "it is still made"
        elif kept.score > it.score + KEPT[it.scale]:
            then = "it is likelier still"
        if not kept.chunks:
            return f"With no {self.noun} at all, {then}."
        return ["With only ", self._listed(kept.chunks), f", {then}."]


def _is_whole(*scores: float) -> bool:
    """The user's own rule may give a statement any score from 0 to 1."""
    return all(round(score, 6) in (0, 1) for score in scores)
