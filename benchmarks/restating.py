"""Measure the default rule for whether a new answer still makes a statement.

    python benchmarks/restating.py

The pairs in restating.tsv are model-labelled, and the rule was not fitted to them.
"""

import csv
from collections import defaultdict
from pathlib import Path

from chunkwise.models.restating import still_made

SAME = ("reworded", "paraphrased")  # in the other kinds, a fact has changed


def main():
    with Path(__file__).with_suffix(".tsv").open(encoding="utf-8") as file:
        _, *pairs = csv.reader(file, delimiter="\t")
    verdicts = defaultdict(list)
    for kind, statement, answer in pairs:
        verdicts[kind].append(made := still_made(statement, answer))
        if made != (kind in SAME):
            print(f"Wrong, {kind}: {statement} | {answer}")
    for kind, found in verdicts.items():
        print(f"{kind:12}{sum(found):3} of {len(found)} count as made")


if __name__ == "__main__":
    main()
