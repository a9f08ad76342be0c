"""The sentences and numbers that every view shows, so that they all say the same."""

from math import floor, log10

import regex

from chunkwise.errors import counted
from chunkwise.explainers.text.predictor import CUT_BRINGS_MORE
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.parts import Chunk, Pair
from chunkwise.explanation.record import Explanation
from chunkwise.metrics.score import SHARE_TO_HOLD
from chunkwise.text.printable import one_line
from chunkwise.views.naming import Names
from chunkwise.views.pairs import MOST_CALLS_REFITTED, NamedPair, named_pairs

_REMOVALS = {"unk": "unknown tokens", "mask": "mask tokens"}
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_MOST_QUOTED = 5


class Wording:
    def __init__(
        self, explanation: Explanation, longest_name: int | None = None, isolating: bool = True
    ) -> None:
        self._e = e = explanation
        self._longest_name, self._isolating = longest_name, isolating
        self.label = self.name(e.label)
        self.rival = None if e.rival is None else self.name(e.rival)
        self.noun, self.names = one_line(e.settings.by), Names(e)
        self.whole = "row" if e.row else "text"
        largest = max(abs(chunk.value) for chunk in e.chunks) or abs(e.score) or 1.0
        self._decimals = min(max(1 - floor(log10(largest)), 2), 6)

    def name(self, label: str) -> str:
        """A label written from right to left is isolated, or it would reorder what follows it."""
        line = one_line(label, self._longest_name)
        return f"\u2068{line}\u2069" if self._isolating and _RIGHT_TO_LEFT.search(line) else line

    def number(self, value: float) -> str:
        rounded = round(value, self._decimals)
        return f"{rounded:{'+' if rounded else 'z'},.{self._decimals}f}".replace("-", "−")

    def interval(self, chunk: Chunk | Pair) -> str:
        low, high = map(self.number, chunk.interval)
        return "exact" if self._e.exact and not chunk.stderr else f"{low} to {high}"

    def gain(self) -> str:
        """Return the score less the baseline as they are shown, so that the three add up."""
        return self.number(self._rounded(self._e.score) - self._rounded(self._e.base))

    def rounding(self) -> str | None:
        """Own up where the values as shown miss their sum."""
        shown = self.number(sum(self._rounded(chunk.value) for chunk in self._e.chunks))
        return None if shown == self.gain() else "The bars add up exactly before they are rounded."

    def _rounded(self, value: float) -> float:
        return round(value, self._decimals)

    def signs(self) -> str:
        return f"+ for {self.label}, − {f'for {self.rival}' if self.rival else 'against'}"

    def chances(self, of_base: bool) -> str | None:
        """Return the label's probability, and any rival's, at the baseline or at the score."""
        found = []
        for label in (self._e.label, self._e.rival):
            if it := next((each for each in self._e.outcomes if each.label == label), None):
                if (probability := it.base_probability if of_base else it.probability) is None:
                    return None
                found.append(f"{percent(probability)} {self.name(it.label)}")
        return ", ".join(found)

    def read(self) -> str:
        """Say what the score is of."""
        if self._e.unread:
            return "with the part that the model read"
        return "as a mean over windows" if self._e.windows else "with the whole text"

    def balance(self) -> str:
        e = self._e
        return (
            f"{self.about()}: baseline {self._level(e.base, e.base_probability)} with every "
            f"{self.noun} hidden; score {self._level(e.score, e.probability)} {self.read()}."
        )

    def about(self) -> str:
        return f"{self.label} against {self.rival}" if self.rival else self.label

    def _level(self, score: float, probability: float | None) -> str:
        is_plain = probability is None or self.rival
        return self.number(score) + ("" if is_plain else f" ({percent(probability or 0)})")

    def scale(self) -> str | None:
        if self._e.scale == "log-ratio":
            return (
                "The numbers are log-ratios: 0 means that the two labels are equally likely, +0.7 "
                f"that {self.label} is twice as likely, and −0.7 that {self.rival} is."
            )
        if self._e.scale == "log-odds":
            return "The numbers are log-odds: 0 is an even chance, +2 about 88% and −2 about 12%."
        return None

    def caveats(self) -> list[str]:
        """Return what must travel with the values where there is no room for the notes."""
        e = self._e
        unsure = f"The values did not converge: their estimated error is {e.error:.0%}."
        return [unsure] * (not e.converged) + ["The model is noisy."] * bool(e.noise)

    def verdict(self) -> tuple[str, str, str]:
        """Return an opening, the prediction, and how sure the model is."""
        e = self._e.for_label(self._e.predicted) if self._e.predicted in self._e.labels else None
        predicted = self.name(self._e.predicted)
        if (applying := self._e.predicted_labels) is None:
            score = self._own_score(self._e.label, self._e.score)
            target = f"for the target {self.label}" if len(self._e.labels) > 1 else ""
            return "The model gives a score of", self.number(score), target
        sure = ""
        if e is not None and e.own_probability is not None:
            sure = f"probability {percent(e.own_probability)}"
        elif e is not None and e.scale == "score":
            sure = f"score {self.number(self._own_score(e.label, e.score))}"
        if sure and self._e.windows and not self._e.whole_text:
            sure += " as a mean over windows"
        if not applying:
            return "No label applies; the nearest is", predicted, sure
        if also := [self.name(label) for label in applying if label != self._e.predicted]:
            sure = f"{sure}; also {', '.join(also)}".removeprefix("; ")
        return "The model says", predicted, sure

    def _own_score(self, label: str, explained: float) -> float:
        return dict(self._e.whole_text).get(label, explained)

    def flip(self) -> str | None:
        """Put the flip in words. A model whose answer is not a label has none."""
        e, flip = self._e, self._e.flip
        predicted = self.name(e.predicted)
        if flip is None:
            untested = f"Not tested: whether the label changes without some {self.noun}s."
            return untested if e.predicted_labels else None
        these = self.names.these([e.chunks[at] for at in flip.chunks])
        sure = "" if flip.probability is None else f" ({percent(flip.probability)})"
        if not flip.changed:
            then = f"the label is still {predicted}{sure}"
            # The cut is the one likeliest to change the label, which need not be the strongest.
            values, cut = e.for_label(e.predicted).values, list(flip.chunks)
            rest = [value for at, value in enumerate(values) if at not in cut]
            if values[cut].min() < max([0, *rest]) - 1e-9 * abs(values).max():
                return f"Even without {these}, {then}:"
            return f"Even without its strongest evidence, {these}, {then}:"
        if flip.label is None:
            return f"Without {these} the label {predicted} no longer applies{sure}:"
        return f"Without {these} the label becomes {self.name(flip.label)}{sure}:"

    def flipped_chunks(self) -> list[Chunk]:
        """Return the chunks that the flip's statement goes on to quote."""
        return [self._e.chunks[at] for at in self._e.flip.chunks] if self._e.flip else []

    def sufficient(self) -> str | None:
        """Say which chunks keep the label by themselves, unless it took them all."""
        e, found = self._e, self._e.sufficient
        if found is None or len(found.chunks) == len(e.chunks):
            return None
        sure = "" if found.probability is None else f" ({percent(found.probability)})"
        then = f"the label is still {self.name(e.predicted)}{sure}"
        if chunks := self.sufficient_chunks():
            return f"With only {self.names.these(chunks)} {then}:"
        return f"With only {len(found.chunks):,} of the {counted(len(e.chunks), self.noun)} {then}."

    def sufficient_chunks(self) -> list[Chunk]:
        kept = self._e.sufficient.chunks if self._e.sufficient else ()
        return [self._e.chunks[at] for at in kept] if len(kept) <= _MOST_QUOTED else []

    def pairs(self, most_calls: int = MOST_CALLS_REFITTED) -> list[NamedPair]:
        return named_pairs(self._e, most_calls)

    def no_effect(self) -> str:
        seen = "changes" if self._e.exact else "was seen to change"
        return f"No {self.noun} {seen} the model's score."

    def flip_check(self) -> str | None:
        if self._e.flip is None:
            return None
        # Stored flips that predate this note were checked on the part that was read.
        is_partial = self._e.unread and CUT_BRINGS_MORE not in self._e.notes
        what = "the part that it read" if is_partial else "the text"
        other = "" if self._e.flip.changed else " Some other cut might change the label."
        return f"Checked by cutting {what} and asking the model again.{other}"

    def lean(self) -> str | None:
        """Return why the colours may seem to contradict the label."""
        e = self._e
        stands = e.label in (e.predicted_labels or ())
        if not stands or e.contrast or e.base <= e.score:
            return None
        return (
            f"The model leans toward {self.label} even with every {self.noun} hidden, so the "
            f"{self.whole} as a whole can count against that label and the label still stand."
        )

    def explainability(self) -> str | None:
        if (score := self._e.explainability) is None:
            return None
        inputs, outputs, interaction = (f"{term:.3f}" for term in score.terms)
        return (
            f"Explainability E = {score.value:.3f} of 1: {inputs} for "
            f"{counted(score.inputs, 'column' if self._e.row else 'word')} read, {outputs} for "
            f"the {counted(score.outputs, self.noun)} with {SHARE_TO_HOLD:.0%} of the effect, "
            f"{interaction} for an interaction of {'about ' * self._is_interaction_sampled()}"
            f"{score.interaction:.2f}."
        )

    def _is_interaction_sampled(self) -> bool:
        return not self._e.exact

    def method(self) -> str:
        filler = _REMOVALS.get(str(getattr(self._e.settings, "removal", None)))
        hidden = f"replaced by {filler}" if filler else "deleted"
        source = f"from {counted(self._e.calls, 'model call')}"
        source += f" of {counted(self._e.tokens, 'token')} in all" if self._e.tokens else ""
        drafted = self._e.draft and (
            f" Most combinations were scored from {one_line(self._e.draft)}, checked against the "
            "model itself."
        )
        said = [self._values(source) + (drafted or ""), f"A hidden {self.noun} is {hidden}."]
        return " ".join(filter(None, [*said, self._side(), self._search()]))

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

    def quoted(self, chunk: Chunk) -> str:
        return self.names.quote(chunk)

    def _values(self, source: str) -> str:
        e = self._e
        accuracy = "exact" if e.exact else f"estimated error {e.error:.1%}"
        scale = "the model's own score" if e.scale == "score" else f"the {e.scale} scale"
        known = METHODS.get(e.settings.method)  # a later release may have made this
        title = known.title if known else one_line(e.settings.method)
        return f"{title} on {scale}, {source} ({accuracy})."


def percent(probability: float) -> str:
    if 0 < probability < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < probability < 1 else f"{probability:.1%}"
