"""What is said of a row and not of a text: its decision, its reasons and its checked statement."""

from math import isnan

from chunkwise.errors import counted
from chunkwise.explainers.rows.decisions import against, outcome_word, written
from chunkwise.explanation.game import MOST_SOLVED_PLAYERS
from chunkwise.explanation.parts import Chunk, RowFlip
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import RowSettings
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import sentences
from chunkwise.views.palette import raising
from chunkwise.views.wording import Checked, Verdict, Wording

_MEANS = {
    "log-odds": "log-odds",
    "logit": "logits",
    "probability": "probabilities",
    "score": "scores",
}


class RowWording(Wording):
    """The sentences about a row's explanation."""

    def __init__(
        self, explanation: Explanation, longest_name: int | None = None, isolating: bool = True
    ) -> None:
        super().__init__(explanation, longest_name, isolating)
        assert isinstance(explanation.settings, RowSettings)
        self._settings, self._decision = explanation.settings, explanation.decision
        self._background = counted(self._settings.background, "background row")
        self._others = "the approved rows" if self._settings.reference else "the other rows"
        self._group = "group" if self.noun == "chunk" else self.noun
        self._has_groups = explanation.column_of(explanation.chunks[0]) is None
        self._is_one_score = explanation.predicted_labels is None

    def verdict(self) -> Verdict:
        if (it := self._decision) is None or it.cutoff is None:
            return super().verdict()
        what = f"probability of “{self.name(it.label)}”" if it.is_probability else "score"
        side = "below" if (it.sign < 0) == it.declined else "at or above"
        outcome = outcome_word(bool(it.declined))
        level = against(it.level, it.cutoff, it.is_probability)
        meaning = f"That is the model's {what}. A row is {outcome.lower()} {side} the cut-off."
        return Verdict("", f"{outcome}: {level}", meaning)

    def reasons_heading(self) -> str:
        if (it := self._decision) is not None and it.cutoff is not None:
            return "The reasons for declining" if it.declined else "What counts most against it"
        if it is not None and it.adverse != it.label:
            return f"What {'lowers' if it.sign < 0 else 'raises'} the score most"
        if self._is_one_score:
            return "What raises the score most"
        return f"The strongest reasons for {self.name(it.label) if it else self._about()}"

    def no_reasons(self) -> str:
        if trifles := self.trifles():
            return trifles
        if self._decision and self._decision.cutoff is not None:
            return f"No {self.noun} counts against this row, compared with {self._others}."
        return f"No {self.noun} counts that way."

    def trifles(self) -> str | None:
        if not (count := self._e.trifles):
            return None
        least = self._settings.min_value
        return f"Left out as too small to matter (under {least:g}): {counted(count, 'reason')}."

    def effect(self, value: float) -> str:
        """Write an effect that is not zero, so that it never looks like none."""
        least = 10.0**-self.number.decimals
        shown = self.number(value)
        return (
            shown
            if round(value, self.number.decimals)
            else f"under {least:.{self.number.decimals}f}"
        )

    def protected(self) -> list[str]:
        """Say which protected columns count against the row, whether or not they are reasons."""
        lines = []
        for column, value in self._e.protected.items():
            effect = "its own effect could not be worked out"
            if not isnan(value):
                effect = f"counts against this row ({self.effect(value)} on the chart's scale)"
            lines.append(f"{self.name(column)} is a protected column, and {effect}.")
        return lines

    def start(self) -> str:
        """Say what a chart starts from, for someone who has not met the word background."""
        return self.baseline() if self._e.passages else f"the average of {self._others}"

    def baseline(self) -> str:
        """Say what the baseline is, so that nobody takes it for the rate of the outcome."""
        e = self._e
        if e.passages and self._has_groups:
            return f"with no text, and every {self._group} typical"
        if e.passages:
            return "with no text"
        if e.scale in ("log-odds", "logit"):
            return f"the background's mean {e.scale}, which is not its mean probability"
        if e.scale == "probability":
            return "the background's mean predicted probability"
        return f"the background's mean {e.scale}"

    def signs(self) -> str:
        return "+ raises the score" if self._is_one_score else super().signs()

    def legend(self) -> tuple[str, str]:
        e, it = self._e, self._decision
        if it and it.declined is not None and it.label == e.label and not e.contrast:
            adverse = "for declining" if it.declined else "against approving"
            return (adverse, "for approving") if it.sign > 0 else ("for approving", adverse)
        return raising("score") if self._is_one_score else super().legend()

    def balance(self) -> str:
        e = self._e
        base, score = self.number(e.base), self._level(e.score, e.probability)
        return f"{self._about()}: baseline {base} ({self.baseline()}); this row {score}."

    def flip_statement(self) -> Checked | None:
        flip, it = self._e.flip, self._decision
        if it is None or it.declined is None:
            return None
        if not isinstance(flip, RowFlip):
            return Checked(f"Not tested: which {self.noun}s would change the decision.")
        level = against(flip.level, it.cutoff, it.is_probability)
        if not flip.changed:
            found = "would change" if flip.is_certain else "was found that changes"
            were = "made typical or cut" if self._e.passages else "were they typical"
            claim = f"No set of {self.noun}s, {were}, {found} the decision."
            return Checked(f"{claim} The nearest gives {level}.", check=self._check(flip))
        if it.cutoff is None:
            label = self.name(it.label)
            then = f"the label would {'no longer be' if it.declined else 'be'} {label} ({level})"
        else:
            then = f"it would be {outcome_word(not it.declined).lower()}, at {level}"
        if flip.share < 0.5:  # a few extreme scores carry the mean
            then = f"on average {then}, though not with most single rows' values"
        chunks = [self._e.chunks[at] for at in flip.chunks]
        groups = [self.name(it.text) for it in chunks if self._e.column_of(it) is None]
        cut = [it for it in chunks if self._e.column_of(it) is not None]
        given = [f"with typical values for {_and(groups)}"] if groups else []
        if cut:
            given.append(
                f"without {'this sentence' if len(cut) == 1 else f'these {len(cut)} sentences'}"
            )
        claim = f"{' and '.join(given)}, {then}{':' if cut else '.'}"
        return Checked(claim[0].upper() + claim[1:], cut, self._check(flip))

    def _check(self, flip: RowFlip) -> str:
        fewer = "No fewer would do." if flip.is_certain else "Fewer might do."
        check = "Checked by cutting the text and asking the model again."
        if self._has_group(flip):
            check = (
                "Checked with the model. It shows what the model responds to, and is not advice."
            )
        return sentences(fewer if flip.changed and len(flip.chunks) > 1 else None, check)

    def how_flip_was_checked(self) -> str | None:
        if not (isinstance(flip := self._e.flip, RowFlip) and self._has_group(flip)):
            return None
        means = _MEANS.get(self._settings.scale, "scores")
        return (
            f"A typical {self._group} takes the values of each of "
            f"{self._background} in turn, and the {means} are averaged. Taken one at a time, "
            f"{written(flip.share, None, True)} of those rows change the decision."
        )

    def _has_group(self, flip: RowFlip) -> bool:
        return any(self._e.column_of(self._e.chunks[at]) is None for at in flip.chunks)

    def quoted(self, chunk: Chunk, limit: int | None = None) -> str:
        """Return a group's name, or a sentence with its column. Neither is ever shortened."""
        column = self._e.column_of(chunk)
        return one_line(chunk.text if column is None else f"{column}: “{chunk.text}”")

    def lean(self) -> str | None:
        return None if self._settings.cutoff is not None or self._is_one_score else super().lean()

    def method(self) -> str:
        source = f"from {counted(self._e.calls, 'model call')}"
        if self._settings.route == "closed form":
            source = "in closed form, checked against the model"
        elif self._settings.route == "terms":
            source = "worked out from the model's trees or terms, and checked against the model"
        averaged = f"A hidden {self._group} is averaged over {self._background}."
        return sentences(
            self._values(source),
            averaged if self._has_groups else None,
            "A hidden sentence is cut." if self._e.passages else None,
        )

    def _is_interaction_sampled(self) -> bool:
        is_solved = self._settings.route == "closed form"
        return not self._e.exact or (is_solved and len(self._e.chunks) > MOST_SOLVED_PLAYERS)


def _and(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def wording_of(e: Explanation, longest_name: int | None = None, isolating: bool = True) -> Wording:
    """Turn ``isolating`` off for a plot, which cannot draw Unicode's marks of direction."""
    return (RowWording if e.row else Wording)(e, longest_name, isolating)
