"""One document's game as the peers see it, with its true values.

Scores are kept on disk, so a coalition is computed once however many methods, seeds and runs ask
for it. A peer is charged for each one it asks for, at the speed of a well-batched plain loop.
"""

from contextlib import suppress
from hashlib import sha256

import numpy as np
from common import ROOT, WORK, error

from chunkwise.attribution.estimators import estimates
from chunkwise.attribution.exact import enumerate_values
from chunkwise.attribution.game import CachedGame
from chunkwise.attribution.regression import paired_estimates
from chunkwise.explainers.text.instance import TextPlanner
from chunkwise.explainers.text.layout import TextRequest
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.progress import CallCounter
from chunkwise.explanation.settings import Settings
from chunkwise.models.masker import Declined
from chunkwise.models.sklearn import EstimatorModel
from chunkwise.text.document import Document
from peers.recording import Recording

RECORDED = ROOT / "benchmarks" / "recorded"
_MOST_ENUMERATED = 10
_TRUTH_SEED = 1_000_000  # no method uses it


def scored(masked):
    """With nothing remembered from before."""
    return Evaluator(CallCounter()).of(masked)


class Game:
    def __init__(self, case, model, text):
        self.model, self.text = model, text
        self.options = {"by": case.by, "long": "windows" if case.window else "truncate"}
        layout = TextPlanner(model, TextRequest(Document.of(text), Settings(**self.options))).layout
        assert not layout.unread
        self.layout, self.players, self.windows = layout, len(layout.chunks), layout.games
        wholes = np.array([scored(it.masker.whole()).on("log-odds")[0] for it in self.windows])
        self.label = int(wholes.mean(axis=0).argmax())
        self._replica = None
        if isinstance(model, EstimatorModel):
            with suppress(Declined):
                self._replica = self.windows[0].from_word_counts(model)
        # A model that is trained here gives other scores each time, and so another file.
        is_public = "/" in case.model
        known_by = case.model, text, list(map(tuple, layout.chunks)), case.window
        name = sha256(repr([*known_by, is_public or wholes.round(2)]).encode()).hexdigest()
        self.recording = Recording((RECORDED if is_public else WORK) / f"{name[:16]}.npz")
        if self.recording.truth is None:
            self.recording.truth = self._truth(case.truth_calls)
            self.recording.save()
        self.truth, self._variance = self.recording.truth
        self.truth_error = float(np.sqrt(self._variance.sum()) / np.linalg.norm(self.truth))

    def error_of(self, values):
        """The truth's own error is independent of any method's, so its square is taken off."""
        seen = error(np.asarray(values), self.truth)
        return float(np.sqrt(max(seen**2 - self.truth_error**2, seen**2 / 4)))

    def share_covered(self, values, stderr):
        return (
            abs(values - self.truth) <= 1.96 * np.sqrt(stderr**2 + self._variance) + 1e-4
        ).mean()

    def __call__(self, masks):
        masks = np.asarray(masks, dtype=bool)
        parts = (self._in_window(at, masks[:, w.chunk_of]) for at, w in enumerate(self.windows))
        return sum(parts)[:, 0]

    def _in_window(self, at, masks):
        """The window's share of the score: (coalitions, 1)."""
        if self._replica:  # which the plain loop checks against the pipeline
            return self._replica(masks)[:, [self.label]]
        window, removal = self.windows[at], self.model.traits.resolve_removal(None)

        def score(new):
            with self.model.borrowed():
                outputs = scored(window.masker.hide(window.spans, removal, new))
            return outputs.on("log-odds")[:, self.label]

        return self.recording.scores(at, masks, score)[:, None] / len(self.windows)

    def _truth(self, calls):
        """Return the values and their variances."""
        found = np.zeros((2, self.players))
        for at, window in enumerate(self.windows):
            part = _solved(lambda m, at=at: self._in_window(at, m), window.players, calls)
            found[:, window.chunk_of] += [part.values[:, 0], part.variance[:, 0]]
        return found


def _solved(score, players, calls):
    """By enumeration, or by regression on fresh random coalitions.

    A surrogate is subtracted first only to lower the regression's variance: whether it is good
    or bad, the result tends to the true values, and its standard errors come from the sample.
    """
    if players <= _MOST_ENUMERATED:
        return enumerate_values(score, players)
    rng, spent = np.random.default_rng(_TRUTH_SEED), min(calls // 4, 1024)
    *_, first = estimates(CachedGame(score, players), "auto", spent, 0, _TRUTH_SEED, 0)
    if (surrogate := first.surrogate) is None:
        return next(paired_estimates(score, players, [calls - spent], 0, rng))
    smooth = paired_estimates(surrogate, players, [2**18], 0, rng)
    rest = paired_estimates(lambda m: score(m) - surrogate(m), players, [calls - spent], 0, rng)
    return next(smooth) + next(rest)
