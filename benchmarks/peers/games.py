"""One document's game as the peers see it, with its true values.

Scores are kept on disk, so a coalition is computed once however many methods, seeds and runs ask
for it. A peer is charged for each one it asks for, at the speed of a well-batched plain loop.
"""

import sqlite3
from hashlib import sha256

import numpy as np
from common import WORK, error

from chunkwise.attribution.estimators import estimates
from chunkwise.attribution.exact import enumerate_values
from chunkwise.attribution.game import CachedGame, coalition_keys
from chunkwise.attribution.regression import paired_estimates
from chunkwise.explanation.cache import Scores
from chunkwise.explanation.progress import Meter
from chunkwise.explanation.settings import Settings
from chunkwise.subjects.text import TextSubject
from chunkwise.text.document import Document
from peers.cases import model_named

_MOST_ENUMERATED = 10
_TRUTH_SEED = 1_000_000  # no method uses it


def scored(masked):
    """With nothing remembered from before."""
    return Scores(Meter()).of(masked)


class Game:
    def __init__(self, case, model, text):
        self.model, self.text, self.is_rounded = model, text, bool(case.recorded_in)
        self.options = {"by": case.by, "long": "windows" if case.window else "truncate"}
        subject = TextSubject(model, Document.of(text), Settings(**self.options))
        assert not subject.layout.unread
        self.players, self.windows = len(subject.chunks), subject.games
        wholes = np.array([scored(it.masker.whole()).on("log-odds")[0] for it in self.windows])
        self.label = int(wholes.mean(axis=0).argmax())
        self._recorder, self._recorded = model, self.windows
        if case.recorded_in:
            self._recorder = model_named(case.model, case.window, case.recorded_in)
            self._recorded = TextSubject(self._recorder, Document.of(text), subject.settings).games
        self._replica = self.windows[0].replica()
        WORK.mkdir(exist_ok=True)
        # A model that was trained again gives other scores, and so another file.
        known_by = text, subject.chunks, case.window, case.recorded_in, wholes.round(2)
        name = sha256(repr(known_by).encode()).hexdigest()
        self._store = sqlite3.connect(WORK / f"{name[:16]}.db")
        self._store.execute("CREATE TABLE IF NOT EXISTS scores (window, coalition, score)")
        rows = self._store.execute("SELECT * FROM scores")
        self._known = {(window, key): score for window, key, score in rows}
        self.truth, self._variance = self._truth(case.truth_calls, WORK / f"{name[:16]}.npy")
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
        keys = [(at, key) for key in coalition_keys(masks)]
        if new := {key: row for row, key in enumerate(keys) if key not in self._known}:
            window = self._recorded[at]
            removal, wanted = self.model.resolve_removal(None), masks[list(new.values())]
            with self._recorder.borrowed():
                outputs = scored(window.masker.hide(window.spans, removal, wanted))
            scores = outputs.on("log-odds")[:, self.label].tolist()
            self._known.update(zip(new, scores, strict=True))
            with self._store:
                rows = [(*key, self._known[key]) for key in new]
                self._store.executemany("INSERT INTO scores VALUES (?, ?, ?)", rows)
        return np.array([[self._known[key]] for key in keys]) / len(self.windows)

    def _truth(self, calls, path):
        if not path.exists():
            found = np.zeros((2, self.players))
            for at, window in enumerate(self.windows):
                part = _solved(lambda m, at=at: self._in_window(at, m), window.players, calls)
                found[:, window.chunk_of] += [part.values[:, 0], part.variance[:, 0]]
            np.save(path, found)
        return np.load(path)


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
