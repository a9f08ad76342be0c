"""The workbench's page, and the parts of it that are drawn again as answers come."""

from pathlib import Path

import numpy as np

from chunkwise.errors import InputError, check_whole
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.text.printable import one_line
from chunkwise.text.splitting import GRANULARITIES
from chunkwise.views.pairs import MEANINGS
from chunkwise.views.ranking import direction_of, largest_effect, rank
from chunkwise.views.segments import segments
from chunkwise.views.templating import Axis, script_named, templates
from chunkwise.views.wording import Wording, percent
from chunkwise.web.access import headers_for
from chunkwise.workbench.browsing import Found
from chunkwise.workbench.questions import Prediction, Trial
from chunkwise.workbench.service import Service
from chunkwise.workbench.sessions import Answers

_SCRIPT, _SCRIPT_HASH = script_named("workbench.js")
HEADERS = headers_for(_SCRIPT_HASH)
_LABELS_SHOWN = 6


def home(service: Service, run: Path | None) -> str:
    return _render(
        "workbench.html",
        script=_SCRIPT,
        model=service.model.info.name,
        defaults=service.defaults,
        granularities=GRANULARITIES,
        run=run and run.resolve().name,
    )


def documents(found: Found) -> str:
    return _render("workbench_documents.html", found=found)


def view(answers: Answers, label: int | None = None, versus: int | None = None) -> str:
    e, problem = None, None
    if answers.explanation:
        try:
            e = as_chosen(answers.explanation, label, versus)
        except InputError as error:
            e = as_chosen(answers.explanation, label)
            problem = str(error) if answers.is_finished else "That needs more calls to be made."
    return _render(
        "workbench_view.html",
        answers=answers,
        verdict=answers.prediction and _Verdict(answers.prediction),
        values=e and _Values(e, answers.trial),
        after=answers.trial and _Verdict(answers.trial.prediction),
        wanted=versus,
        problem=problem,
        meanings=MEANINGS,
    )


def as_chosen(e: Explanation, label: int | None = None, versus: int | None = None) -> Explanation:
    """Labels go by index, since a page may not be able to spell their names."""

    def named(index: int) -> str:
        return e.labels[check_whole("label", index, 0, len(e.labels) - 1)]

    chosen = e if label is None else e.for_label(named(label))
    if versus is None or named(versus) == chosen.label:
        return chosen
    return chosen.versus(named(versus))


def _render(template: str, **shown: object) -> str:
    return templates().get_template(template).render(**shown)


class _Verdict:
    """This is a prediction in words. It is known before there is an explanation to word."""

    def __init__(self, prediction: Prediction) -> None:
        self._prediction = p = prediction
        self.cautions, self.name = p.cautions, one_line(p.labels[p.predicted])
        self.opening, self.sure = "says", ""
        self.chances: list[tuple[str, float]] = []
        self.has_degrees = p.probabilities is not None or p.scale == "score"
        if p.probabilities is not None:
            # Of two rivals, one's probability tells the other's.
            if len(p.labels) > (2 if p.exclusive else 1):
                order = np.argsort(-p.probabilities, kind="stable")[:_LABELS_SHOWN]
                self.chances = [(p.labels[at], float(p.probabilities[at])) for at in order]
            self.sure = f"probability {percent(p.probabilities[p.predicted])}"
            self.sure += f" as a mean over {p.windows:,} windows" if p.windows > 1 else ""
            if not p.exclusive and p.probabilities[p.predicted] < 0.5:
                self.opening = "gives no label; the nearest is"
        elif not p.exclusive and len(p.labels) == 1:
            self.opening, self.name = "gives a score of", f"{p.scores[0]:,.4g}".replace("-", "−")
        self.labels_left_out = len(p.labels) - len(self.chances) if self.chances else 0

    def score_of(self, label: str) -> float | None:
        """A function's labels may be known only from its answers, so this one may be missing."""
        labels = self._prediction.labels
        return float(self._prediction.scores[labels.index(label)]) if label in labels else None


class _Values:
    def __init__(self, e: Explanation, trial: Trial | None) -> None:
        self.e, self.words, self.segments = e, Wording(e), segments(e)
        self.changes, self._largest = trial.changes if trial else {}, largest_effect(e)
        self.rows, self.pairs = rank(e.chunks, self._largest), self.words.pairs()
        self._places = {chunk.start: at for at, chunk in enumerate(e.chunks)}
        drawn = [each for chunk in e.chunks for each in (chunk, *chunk.children)]
        self.axis = Axis([0.0, *(end for chunk in drawn for end in chunk.interval)])

    def index(self, chunk: Chunk) -> int:
        return self._places[chunk.start]

    def direction(self, chunk: Chunk) -> str:
        return direction_of(chunk, self._largest)
