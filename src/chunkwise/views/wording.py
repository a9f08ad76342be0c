"""The sentences and numbers that every view shows, so that they all say the same."""

from math import floor, log10

from chunkwise.errors import counted
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.metrics.score import SHARE_TO_HOLD
from chunkwise.subjects.asking import CUT_BRINGS_MORE
from chunkwise.text.printable import one_line
from chunkwise.views.naming import Names

_REMOVALS = {"unk": "unknown tokens", "mask": "mask tokens"}


class Wording:
    def __init__(self, explanation: Explanation) -> None:
        self._e = e = explanation
        self.label = one_line(e.label)
        self.noun, self.names = one_line(e.settings.by), Names(e)
        self.whole = "row" if e.row else "text"
        largest = max(abs(chunk.value) for chunk in e.chunks) or abs(e.score) or 1.0
        self._decimals = min(max(1 - floor(log10(largest)), 2), 6)

    def number(self, value: float) -> str:
        rounded = round(value, self._decimals)
        return f"{rounded:{'+' if rounded else 'z'},.{self._decimals}f}".replace("-", "−")

    def interval(self, chunk: Chunk) -> str:
        low, high = map(self.number, chunk.interval)
        return "exact" if self._e.exact and not chunk.stderr else f"{low} to {high}"

    def verdict(self) -> tuple[str, str, str]:
        """Return an opening, the prediction, and how sure the model is."""
        e = self._e.for_label(self._e.predicted) if self._e.predicted in self._e.labels else None
        predicted = one_line(self._e.predicted)
        if e is None:
            return "The model says", predicted, ""
        if e.probability is None:
            if not e.exclusive:
                return "The model gives a score of", self.number(e.score), ""
            sure = f"score {self.number(e.score)}" if e.scale == "score" else ""
            return "The model says", predicted, sure
        sure = f"probability {percent(e.probability)}"
        sure += " as a mean over windows" if e.windows else ""
        if not e.exclusive and e.probability < 0.5:
            return "No label applies; the nearest is", predicted, sure
        also = [o for o in e.outcomes if o.label != e.label and (o.probability or 0) >= 0.5]
        if also and not e.exclusive:
            sure += "; also " + ", ".join(one_line(outcome.label) for outcome in also)
        return "The model says", predicted, sure

    def flip(self) -> str | None:
        """Put the flip in words. A model whose answer is not a label has none."""
        e, flip = self._e, self._e.flip
        predicted = one_line(e.predicted)
        if flip is None:
            has_label = e.exclusive or any((o.probability or 0) >= 0.5 for o in e.outcomes)
            untested = f"Not tested: whether the label changes without some {self.noun}s."
            return untested if has_label else None
        these = self.names.these([e.chunks[at] for at in flip.chunks])
        sure = "" if flip.probability is None else f" ({percent(flip.probability)})"
        if not flip.changed:
            *earlier, last = (str(at + 1) for at in sorted(flip.chunks))
            which = f"s {', '.join(earlier)} and {last}" if earlier else f" {last}"
            return (
                f"No few {self.noun}s were found that change the label: without "
                f"{self.noun}{which}, the likeliest to, it is still {predicted}{sure}."
            )
        if flip.label is None:
            return f"Without {these} the label {predicted} no longer applies{sure}:"
        return f"Without {these} the label becomes {one_line(flip.label)}{sure}:"

    def flipped_chunks(self) -> list[Chunk]:
        flip = self._e.flip
        return [self._e.chunks[index] for index in flip.chunks] if flip and flip.changed else []

    def no_effect(self) -> str:
        seen = "changes" if self._e.exact else "was seen to change"
        return f"No {self.noun} {seen} the model's score."

    def flip_check(self) -> str | None:
        if self._e.flip is None:
            return None
        # Stored flips that predate this note were checked on the part that was read.
        is_partial = self._e.unread and CUT_BRINGS_MORE not in self._e.notes
        what = "the part that it read" if is_partial else "the text"
        return f"Checked by cutting {what} and asking the model again."

    def lean(self) -> str | None:
        """Return why the colours may seem to contradict the label."""
        e = self._e
        stands = e.label == e.predicted if e.exclusive else (e.probability or 0) >= 0.5
        if not stands or e.base <= e.score:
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
        return f"{self._values(source)}{drafted or ''} A hidden {self.noun} is {hidden}."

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
