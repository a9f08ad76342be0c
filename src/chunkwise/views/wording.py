"""The sentences about an explanation that every view shows, so that they all say the same."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from chunkwise.errors import counted
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.parts import Chunk, Pair
from chunkwise.explanation.record import Explanation
from chunkwise.metrics.score import SHARE_TO_HOLD
from chunkwise.notes import Note, has_code
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import Direction, sentences
from chunkwise.views.numbers import NumberFormat, decimals_for, percent
from chunkwise.views.palette import raising, toward
from chunkwise.views.ranking import largest_effect, strongest
from chunkwise.views.segments import Names

LOG_ODDS = "The numbers are log-odds: 0 is an even chance, +2 about 88% and −2 about 12%."
_REMOVALS = {"unk": "unknown tokens", "mask": "mask tokens"}
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_UNNAMED = regex.compile(r"LABEL_\d+")
_MOST_QUOTED = 5
_MOST_TIED = 3  # chunks that are named as the strongest
_QUANTITIES = ("rating", "similarity")  # the scores that a reader knows by name
_COSINE = "The similarity is the cosine of the two texts' embeddings, from −1 to 1."
_RATING = (
    "The numbers are points on the rating's scale. Where the model gives each rating a "
    "probability, the rating shown is their mean, so it may lie between two."
)
_WHEN_HIDDEN = {
    "item": "A hidden item leaves its list.",
    "field": "A hidden field is left empty.",
    "message": "A hidden message stays in the chat, with no text.",
    "part": "A hidden item leaves its list, and a hidden field or message is left empty.",
}


class Verdict(NamedTuple):
    """A prediction in words: "The model says", "spam", "probability 93.0%"."""

    opening: str
    prediction: str
    sure: str


class Checked(NamedTuple):
    """A claim about some chunks, such as that the model changed its label when they were cut."""

    claim: str
    chunks: Sequence[Chunk] = ()  # which it goes on to quote
    check: str = ""  # how it was checked


def quantity_of(labels: Sequence[str]) -> str | None:
    """Return what a model's one plain score is, if it is a rating or a similarity."""
    return labels[0] if len(labels) == 1 and labels[0] in _QUANTITIES else None


def on_unnamed(labels: Iterable[str]) -> list[Note]:
    """Return a note on how to name the labels, if they are a model's placeholders."""
    unnamed = next(filter(_UNNAMED.fullmatch, labels), None)
    if unnamed is None:
        return []
    advice = (
        f"The model does not say what {unnamed} means. Look that up where the model is described, "
        "and load it with the labels' names in `labels=`, in order from LABEL_0."
    )
    return [Note("unnamed-labels", advice)]


def word_verdict(
    predicted: str,
    applying: Sequence[str] | None,
    probability: float | None = None,
    score: str = "",
    windows: int = 0,
    quantity: str | None = None,
) -> Verdict:
    """Put a prediction in words. The labels and the score come already written for a reader.

    Args:
        predicted: The likeliest label.
        applying: Every label that the model gives, or None if it gives only a score.
        probability: Of the likeliest label.
        score: What is shown if there is no probability.
        windows: How many windows the probability or the score is a mean over.
        quantity: What the score is, if it has a better name.
    """
    if applying is None:
        return Verdict(f"The model gives a {quantity or 'score'} of", score, "")
    sure = f"score {score}" if score else ""
    if probability is not None:
        sure = f"probability {percent(probability)}"
    if sure and windows > 1:
        sure += f" as a mean over {windows:,} windows"
    if not applying:
        return Verdict("The model gives no label; the nearest is", predicted, sure)
    if also := [label for label in applying if label != predicted]:
        sure = f"{sure}; also {', '.join(also)}".removeprefix("; ")
    return Verdict("The model says", predicted, sure)


class Wording:
    """The sentences about a text's explanation. A method returns None if it has nothing to say."""

    def __init__(
        self, explanation: Explanation, longest_name: int | None = None, isolating: bool = True
    ) -> None:
        self._e = e = explanation
        self._longest_name, self._isolating = longest_name, isolating
        self.label = self.name(e.label)
        self.rival = None if e.rival is None else self.name(e.rival)
        self._checked = e.checked_label or e.predicted
        self.names = Names(e)
        self.noun = self.names.noun
        self.whole = "pair" if len(e.parts) > 1 and not e.row else "text"
        if e.form:
            self.whole = "chat" if e.form.is_chat else "input"
        self._holds = has_code(e.notes, "held") or bool(getattr(e.settings, "fixed", None))
        is_plain_score = e.predicted_labels is None and not e.row
        self.quantity = quantity_of(e.labels) if is_plain_score else None
        # What the effects raise and lower, where there is no label for them to count for.
        self._raised = (self.quantity or "score") if is_plain_score else None
        largest = max(abs(chunk.value) for chunk in e.chunks) or abs(e.score) or 1.0
        self.number = NumberFormat(decimals_for(largest, digits=2), signed=True)
        # A rating of "+4.2" would be read as a change.
        self.level = NumberFormat(self.number.decimals, signed=not self.quantity)

    def name(self, label: str) -> str:
        """Return a label, isolated if it runs from right to left, lest it reorder what follows."""
        line = one_line(label, self._longest_name)
        return f"\u2068{line}\u2069" if self._isolating and _RIGHT_TO_LEFT.search(line) else line

    def interval(self, chunk: Chunk | Pair) -> str:
        is_exact = self._e.exact and not chunk.stderr
        return "exact" if is_exact else self.number.interval(*chunk.interval)

    def quoted(self, chunk: Chunk, limit: int | None = None) -> str:
        """Return a chunk as a statement quotes it."""
        return self.names.quote(chunk, limit)

    def source(self, chunk: Chunk) -> str | None:
        """Say where a chunk is from, before it is quoted."""
        return self.names.source(chunk)

    def parts(self, chunk: Chunk) -> str:
        """Say what a chunk opens into."""
        return f"{len(chunk.children)} parts"

    def signs(self) -> str:
        if self._raised:
            return f"+ raises the {self._raised}, − lowers it"
        return f"+ for {self.label}, − {self.opposite()}"

    def opposite(self) -> str:
        """Say what a negative value counts as."""
        return f"for {self.rival}" if self.rival else "against"

    def sides(self) -> str:
        """Say how to read a chart's bars."""
        if self._raised:
            return f"Bars to the right raise the {self._raised}, bars to the left lower it."
        return f"Bars to the right count for {self.label}, bars to the left {self.opposite()}."

    def measure(self) -> str:
        """Say what the values are changes in."""
        return self.quantity or self._e.scale

    def hidden(self) -> str:
        """Say what the baseline is the score of."""
        return f"with every {self.noun} hidden{' except what is held' if self._holds else ''}"

    def legend(self) -> tuple[str, str]:
        """Say what the two colours of a highlighted text mean."""
        return raising(self._raised) if self._raised else toward(self.label, self.rival)

    def read(self) -> str:
        """Say what the score is of."""
        if self._e.unread:
            return "with the part that the model read"
        return "as a mean over windows" if self._e.windows else f"with the whole {self.whole}"

    def balance(self) -> str:
        e = self._e
        return (
            f"{self._about()}: baseline {self._level(e.base, e.base_probability)} "
            f"{self.hidden()}; score {self._level(e.score, e.probability)} {self.read()}."
        )

    def _about(self) -> str:
        return f"{self.label} against {self.rival}" if self.rival else self.label

    def _level(self, score: float, probability: float | None) -> str:
        return self.level(score) + ("" if self.rival else _in_brackets(probability))

    def scale(self) -> str | None:
        if self._e.scale == "log-ratio":
            return (
                "The numbers are log-ratios: 0 means that the two labels are equally likely, +0.7 "
                f"that {self.label} is twice as likely, and −0.7 that {self.rival} is."
            )
        if ("outputs", "similarity") in self._e.model.details:
            return _COSINE
        if self.quantity == "rating":
            return _RATING
        return LOG_ODDS if self._e.scale == "log-odds" else None

    def verdict(self) -> Verdict:
        e, predicted = self._e, self.name(self._e.predicted)
        if e.predicted_labels is None:
            target = f"for the target {self.label}" if len(e.labels) > 1 else ""
            said = word_verdict(predicted, None, score=self._own_score(e), quantity=self.quantity)
            return said._replace(sure=target)
        # A decision explains its adverse label, which nobody has asked about by name.
        about = e.predicted if e.decision else e.label
        probability, score = None, ""
        if about in e.labels:
            own = e.for_label(about)
            probability = own.own_probability
            score = self._own_score(own) if own.scale == "score" else ""
        applying, label = list(map(self.name, e.predicted_labels)), self.name(about)
        windows = 0 if e.whole_text else len(e.windows)
        if about == e.predicted or about in e.predicted_labels:
            return word_verdict(label, applying, probability, score, windows)
        sure = word_verdict(label, [label], probability, score, windows).sure
        instead = f"it says {', '.join(applying)}" if applying else "it gives no label"
        return Verdict("The model does not say", label, f"{sure}; {instead}".removeprefix("; "))

    def _own_score(self, e: Explanation) -> str:
        """Return the score of the whole text, even if a mean over windows was explained."""
        return self.level(dict(e.whole_text).get(e.label, e.score))

    def decided(self) -> list[Checked]:
        """Say which chunks count most for a label that was given, or else on each side."""
        e = self._e
        if not largest_effect(e):
            seen = "changes" if e.exact else "was seen to change"
            return [Checked(f"No {self.noun} {seen} the model's score.")]
        sides: list[Direction] = ["for", "against"]
        if e.predicted_labels or e.top(1)[0].value < 0:
            sides.reverse()
        if e.label in (e.predicted_labels or ()):
            sides = ["for"]
        clear = [side for side in sides if strongest(e, side)]
        # That nothing counts for a label is an answer too, to someone who asked about it.
        return [self._strongest(side) for side in sides if side in clear or side == "for"]

    def _strongest(self, side: Direction) -> Checked:
        chunks = strongest(self._e, side)
        way = f"{side} {'the label ' if self.label.isdigit() else ''}{self.label}"
        if self.rival:
            ours, theirs = (self.label, self.rival)[:: 1 if side == "for" else -1]
            way = f"for {ours} rather than {theirs}"
        clearly, most = f"counts {way}", f"counts most {way}"
        if self._e.predicted_labels is None:
            clearly = f"{'raises' if side == 'for' else 'lowers'} the {self.quantity or 'score'}"
            most = f"{clearly} most"
        if not chunks:
            return Checked(f"No {self.noun} clearly {clearly}.")
        if len(chunks) > _MOST_TIED:
            return Checked(f"Too many {self.noun}s are close to tell which {most}.")
        these = self.names.these(chunks)
        if len(chunks) == 1:
            return Checked(f"What {most} is {these}:", chunks)
        return Checked(f"What {most} is a tie between {these}:", chunks)

    def is_checked(self) -> bool:
        """Say whether the flip and the sufficient set are about the label that is explained."""
        return self._checked == self._e.label

    def flip_statement(self) -> Checked | None:
        """Say which cut changes the label. A model whose answer is not a label has none."""
        e, flip = self._e, self._e.flip
        if flip is None:
            untested = f"Not tested: whether the label changes without some {self.noun}s."
            return Checked(untested) if e.predicted_labels else None
        # Unless a note says that a cut brings more text into view, the unread part was left off.
        is_partial = e.unread and not has_code(e.notes, "cut-brings-more")
        what = "the part that it read" if is_partial else f"the {self.whole}"
        check = f"Checked by cutting {what} and asking the model again."
        chunks = [e.chunks[at] for at in flip.chunks]
        these, sure = self.names.these(chunks), _in_brackets(flip.probability)
        if flip.changed:
            then = f"{self.name(self._checked)} no longer applies"
            if flip.label is not None:
                then = f"becomes {self.name(flip.label)}"
            return Checked(f"Without {these} the label {then}{sure}:", chunks, check)
        # The cut is the one likeliest to change the label, which need not be the strongest.
        values, cut = e.for_label(self._checked).values, list(flip.chunks)
        rest = [value for at, value in enumerate(values) if at not in cut]
        if values[cut].min() >= max([0, *rest]) - 1e-9 * abs(values).max():
            these = f"its strongest evidence, {these}"
        claim = f"Even without {these}, the label is still {self.name(self._checked)}{sure}:"
        return Checked(claim, chunks, f"{check} Some other cut might change the label.")

    def sufficient_statement(self) -> Checked | None:
        """Say which chunks keep the label by themselves, unless it took them all."""
        e, found = self._e, self._e.sufficient
        if found is None or len(found.chunks) == len(e.chunks):
            return None
        then = f"the label is still {self.name(self._checked)}{_in_brackets(found.probability)}"
        then = f"and what is held, {then}" if self._holds else then
        check = f"Checked by cutting the other {self.noun}s and asking the model again."
        if 0 < len(found.chunks) <= _MOST_QUOTED:
            chunks = [e.chunks[at] for at in found.chunks]
            return Checked(f"With only {self.names.these(chunks)} {then}:", chunks, check)
        some = f"{len(found.chunks):,} of the {counted(len(e.chunks), self.noun)}"
        return Checked(f"With only {some} {then}.", check=check)

    def lean(self) -> str | None:
        """Return why the colours may seem to contradict the label."""
        e = self._e
        stands = e.label in (e.predicted_labels or ())
        if not stands or e.contrast or e.base <= e.score:
            return None
        whole = "rest" if self._holds else "row" if e.row else self.whole
        return (
            f"The model leans toward {self.label} even {self.hidden()}. The {whole} as a whole "
            "counts against that label, but not enough to change it."
        )

    def explainability(self) -> str | None:
        if (score := self._e.explainability) is None:
            return None
        inputs, outputs, interaction = (f"{term:.3f}" for term in score.terms)
        about = "about " if self._is_interaction_sampled() else ""
        return (
            f"Explainability E = {score.value:.3f} of 1: {inputs} for "
            f"{counted(score.inputs, 'column' if self._e.row else 'word')} read, {outputs} for "
            f"the {counted(score.outputs, self.noun)} with {SHARE_TO_HOLD:.0%} of the effect, "
            f"{interaction} for an interaction of {about}{score.interaction:.2f}."
        )

    def _is_interaction_sampled(self) -> bool:
        return not self._e.exact

    def method(self) -> str:
        filler = _REMOVALS.get(str(getattr(self._e.settings, "removal", None)))
        hidden = f"replaced by {filler}" if filler else "deleted"
        source = f"from {counted(self._e.calls, 'model call')}"
        source += f" of {counted(self._e.tokens, 'token')} in all" if self._e.tokens else ""
        hiding = f"A hidden {self.noun} is {hidden}."
        if self._e.form and not filler:
            hiding = _WHEN_HIDDEN.get(self.noun, hiding)
        return sentences(self._values(source), self._draft(), hiding, self._side(), self._search())

    def _draft(self) -> str | None:
        if not (draft := self._e.draft):
            return None
        return (
            f"Most combinations were scored from {one_line(draft)}, checked against the model "
            "itself."
        )

    def _side(self) -> str | None:
        if (fixed := getattr(self._e.settings, "fixed", None)) is None:
            return None
        other = "second" if fixed == "first" else "first"
        return f"The {other} text is explained, and the {one_line(fixed)} is held in place."

    def _search(self) -> str | None:
        if not (bound := self._e.exception_bound) or not self._e.converged:
            return None
        return (
            "The model was searched for exceptions; one that applies to fewer than 1 in "
            f"{float(f'{1 / bound:.2g}'):,.0f} combinations may have been missed."
        )

    def _values(self, source: str) -> str:
        e = self._e
        accuracy = "exact" if e.exact else f"estimated error {e.error:.1%}"
        scale = (
            f"the model's own {self.measure()}" if e.scale == "score" else f"the {e.scale} scale"
        )
        known = METHODS.get(e.settings.method)  # a later release may have made this
        title = known.title if known else one_line(e.settings.method)
        return f"{title} on {scale}, {source} ({accuracy})."


def _in_brackets(probability: float | None) -> str:
    return "" if probability is None else f" ({percent(probability)})"
