"""A game's scores and true values, kept on disk so that each is computed once."""

import numpy as np

from chunkwise.attribution.game import coalition_keys


class Recording:
    def __init__(self, path):
        self._path, self._scores, self.truth = path, {}, None
        if path.exists():
            with np.load(path) as kept:
                keys = zip(kept["windows"].tolist(), kept["coalitions"].tolist(), strict=True)
                self._scores = dict(zip(keys, kept["scores"].tolist(), strict=True))
                self.truth = kept["truth"] if kept["truth"].size else None

    def scores(self, window, masks, score):
        """``score`` is asked only about coalitions that are new."""
        keys = [(window, key.hex().encode()) for key in coalition_keys(masks)]
        if new := {key: row for row, key in enumerate(keys) if key not in self._scores}:
            found = score(masks[list(new.values())]).astype(np.float32)
            self._scores.update(zip(new, found.tolist(), strict=True))
        return np.array([self._scores[key] for key in keys])

    def save(self):
        self._path.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(
            self._path,
            windows=np.array([window for window, _ in self._scores], np.int16),
            coalitions=np.array([key for _, key in self._scores], np.bytes_),
            scores=np.array(list(self._scores.values()), np.float32),
            truth=np.empty(0) if self.truth is None else self.truth,
        )
