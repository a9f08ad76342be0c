"""``cw.drift``: two periods under one model in, what moved out."""

from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.runs.compare.run import Comparable, opened
from chunkwise.runs.drift.record import Drift, refusal
from chunkwise.runs.drift.rows import drift_of_rows
from chunkwise.runs.results import Run


def drift(a: Comparable, b: Comparable, *, label: str | int | None = None) -> Drift:
    """Split the change in a model's mean score among groups or themes. No model is called.

    Args:
        a: The earlier period: what ``cw.explain_rows`` or ``cw.explain_corpus`` returned, or the
            folder of ``chunkwise reasons --work`` or of ``chunkwise run``.
        b: The later one: other rows or texts, under the same model, background and groups.
        label: For texts, the label whose score is followed. A model of two labels needs none.
    """
    first, second = opened(a, "drift"), opened(b, "drift")
    if isinstance(first, Portfolio) and isinstance(second, Portfolio):
        return drift_of_rows(first, second, label)
    if not (isinstance(first, Run) and isinstance(second, Run)):
        raise refusal("one explains texts, and the other a table's rows. Give two of one kind.")
    if first.holds_answers or second.holds_answers:
        raise refusal("drift is of a label's score, and a run of answers has none.")

    from chunkwise.runs.drift.texts import drift_of_texts  # which loads a stemmer and scikit-learn

    return drift_of_texts(first, second, label)
