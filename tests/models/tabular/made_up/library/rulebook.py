"""A made-up library. Each rule adds points to the log-odds if two columns are over their limits."""

import json

import numpy as np

HEADER = "RULEBOOK 1\n"


class Rulebook:
    def __init__(self, columns, rules):
        """A rule is (column, limit, other column, limit, points), with columns by position."""
        self.columns, self.rules = columns, rules

    def risk(self, table):
        cells = table[self.columns].to_numpy(float)
        points = sum(
            worth * ((cells[:, a] > over_a) & (cells[:, b] > over_b))
            for a, over_a, b, over_b, worth in self.rules
        )
        return 1 / (1 + np.exp(-points))

    def save(self, path):
        path.write_text(HEADER + json.dumps([self.columns, self.rules]))


def load(path):
    return Rulebook(*json.loads(path.read_text().removeprefix(HEADER)))
