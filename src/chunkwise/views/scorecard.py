"""A scorecard in the terminal and as a page."""

from dataclasses import dataclass
from math import floor, log10

from rich.text import Text

from chunkwise.errors import counted, listed
from chunkwise.metrics.score import MOST_CHUNKS_IN_MIND
from chunkwise.tables.scorecard import APPROVED_BAD, DECLINED, MEAN, Entry, Scorecard, headline
from chunkwise.text.printable import one_line
from chunkwise.views.breakdown import Figure
from chunkwise.views.tables import console, plain_table, print_notes
from chunkwise.views.templating import Axis, templates

_MEANINGS = {
    "original": "every column",
    "domain": "only the columns in a group",
    "constructed": "one feature for each group",
    "columns": "explained column by column",
    "groups": "explained group by group",
}
_SUMMARIES = {"max": "the largest H", "mean": "the mean H", "total": "the total H²"}
_SHORT = {"accuracy": "Acc.", "precision": "Prec.", "recall": "Rec.", "ROC-AUC": "AUC"}
_ERRORS = ("RMSE", "MAE")  # in the target's units, and better when lower
_AT_A_CUTOFF = (DECLINED, APPROVED_BAD)


@dataclass(frozen=True)
class _Change:
    """Pages show a setting less the original, so that a loss of ROC-AUC is below zero."""

    learner: str
    value: float
    interval: tuple[float, float]
    direction: str
    text: str
    interval_text: str


def show(card: Scorecard) -> None:
    to = console()
    to.print(Text(_subject(card)), "", sep="\n")
    overview = plain_table(["", *(entry.setting for entry in card.summary)], texts=1)
    for name, cells in _overview(card):
        texts = (Text(one_line(cell)) for cell in cells)
        overview.add_row(name, *texts, style="bold" if name.startswith("Explain") else None)
    to.print(overview)
    for setting, entries in _learners(card).items():
        names = [name for name in _figures(card, entries[0]) if name not in _AT_A_CUTOFF]
        plain = (name.removeprefix("macro ") for name in names)
        learners = plain_table([setting, *(_SHORT.get(name, name) for name in plain)], texts=1)
        for entry in entries:
            learners.add_row(entry.learner, *map(_figures(card, entry).get, names))
        to.print("", learners)
    if card.breakdown is not None:
        Figure(card, card.breakdown).draw(to)
    to.print()
    for finding in _findings(card):
        to.print(Text(one_line(finding)))
    print_notes(card.notes, to)
    to.print(Text(_method(card), "dim"))


def page(card: Scorecard) -> str:
    learners = {
        setting: {entry.learner: _figures(card, entry) for entry in entries}
        for setting, entries in _learners(card).items()
    }
    # Gini only restates ROC-AUC, and at a cut-off neither direction is simply better.
    drawn = [it for it in card.summary[0].by_fold if "Gini" not in it and it not in _AT_A_CUTOFF]
    figures = {
        setting: {measure: _changes(card, setting, measure) for measure in drawn}
        for setting in list(learners)[1:]
    }

    def axis_of(measure: str) -> Axis:
        """Measures of one unit share an axis."""
        alike = [it for it in drawn if (it in _ERRORS) == (measure in _ERRORS)]
        ends = [max(-it.low, it.high) for it in card.differences if it.measure in alike]
        return Axis([-(reach := max(ends) or 1), reach])

    return (
        templates()
        .get_template("scorecard.html")
        .render(
            card=card,
            subject=_subject(card),
            findings=_findings(card),
            overview=_overview(card),
            breakdown=card.breakdown and Figure(card, card.breakdown),
            learners=learners,
            figures=figures,
            axis_of=axis_of,
            meanings=_MEANINGS,
            method=_method(card),
        )
    )


def _subject(card: Scorecard) -> str:
    subject = f"{card.data}: {counted(card.rows, 'row')}"
    if card.positive is not None:
        subject += f", of which {card.positive_rows:,} have {card.target} = {card.positive}"
    elif card.classes:
        subject += f", in {len(card.classes):,} classes of {card.target}: {listed(card.classes)}"
    elif card.target is not None:
        subject += f", with {card.target} as an amount to predict"
    model = None if card.model is None else f"Model: {card.model}."
    return one_line(" ".join(filter(None, [f"{subject}.", model, card.cutoff])))


def _overview(card: Scorecard) -> list[tuple[str, list[str]]]:
    """Return the paper's Table 1, with the terms of E and the performance."""

    def cells(entry: Entry) -> dict[str, str]:
        score, gain = entry.score, card.gain(entry)
        error = f" ± {entry.interaction_stderr:.3f}" if entry.interaction_stderr else ""
        terms = ("  from inputs", "  from outputs", "  from 1 − I")
        measures = entry.performance.items()
        return {
            "Input chunks (N_i)": f"{score.inputs:,}",
            "Output chunks (N_o)": f"{score.outputs:,}",
            "Interaction (I)": f"{score.interaction:.3f}{error}",
            "  largest H": next(iter(entry.strongest), ""),
            "Explainability (E)": f"{score.value:.4f}",
            **{name: f"{term:.4f}" for name, term in zip(terms, score.terms, strict=True)},
            "Gain in E": "" if gain is None else _number(100 * gain, 1, "+") + "%",
            **{m[0].upper() + m[1:]: _number(it, _decimals(card, m)) for m, it in measures},
        }

    columns = list(map(cells, card.summary))
    rows = [(name, [column[name] for column in columns]) for name in columns[0]]
    return [(name, row) for name, row in rows if any(row)]


def _distinct(card: Scorecard) -> list[Entry]:
    """Return the summary, less a domain setting that only repeats the original."""
    return [it for it in card.summary if not (card.domain_is_original and it.setting == "domain")]


def _learners(card: Scorecard) -> dict[str, list[Entry]]:
    settings = [] if card.model is not None else [each.setting for each in _distinct(card)]
    return {name: [it for it in card.entries if it.setting == name] for name in settings}


def _figures(card: Scorecard, entry: Entry) -> dict[str, str]:
    numbers = {"I": entry.score.interaction, "E": entry.score.value, **entry.performance}
    return {name: _number(value, _decimals(card, name)) for name, value in numbers.items()}


def _changes(card: Scorecard, setting: str, measure: str) -> list[_Change]:
    found, decimals = [], _decimals(card, measure)
    for loss in card.differences:
        if (loss.setting, loss.measure) == (setting, measure):
            value, low, high = -loss.value, -loss.high, -loss.low
            is_better = (value > 0) != (measure in _ERRORS)
            direction = "unclear" if low <= 0 <= high else "for" if is_better else "against"
            text, *ends = (_number(it, decimals, "+") for it in (value, low, high))
            ends_text = " to ".join(ends)
            found.append(_Change(loss.learner, value, (low, high), direction, text, ends_text))
    return found


def _findings(card: Scorecard) -> list[str]:
    found = []
    for entry in _distinct(card):
        if (gain := card.gain(entry)) is None:
            continue
        finding = f"{_MEANINGS[entry.setting]}, E is {abs(gain):.1%} "
        finding += "higher" if gain >= 0 else "lower"
        if card.model is None:
            measure = headline(entry.by_fold)
            [change] = (it for it in _changes(card, entry.setting, measure) if it.learner == MEAN)
            unclear = ", so no clear change" if change.direction == "unclear" else ""
            finding = (
                f"with {finding} and {measure} changes by {change.text} (95% interval "
                f"{change.interval_text}{unclear})"
            )
        found.append(f"{finding[0].upper()}{finding[1:]}.")
    found.append(_source_of_interaction(card))
    if many := [each.setting for each in card.summary if each.score.outputs > MOST_CHUNKS_IN_MIND]:
        found.append(
            f"More than the 7 ± 2 chunks that a person can keep in mind: {', '.join(many)}."
        )
    return found


def _source_of_interaction(card: Scorecard) -> str:
    sources = []
    for entry in _distinct(card):
        for chunk, wins in list(entry.strongest.items())[:1]:
            learners = _learners(card).get(entry.setting, ())
            fits = sum(len(it.by_fold[headline(it.by_fold)]) for it in learners)
            often = f", in {wins} of {fits} fits" if fits else ""
            sources.append(f"{chunk} ({entry.setting}{often})")
    if not sources:
        return f"No chunk's effect on the {card.scale} depends on the others."
    start = "I comes from" if card.settings["summary"] == "max" else "The largest H is that of"
    return f"{start} the chunk whose effect depends most on the others: {'; '.join(sources)}."


def _method(card: Scorecard) -> str:
    settings = card.settings
    weights = card.summary[0].score.weights
    how = f"Means over five learners and {settings['folds']} folds. " if card.model is None else ""
    sigmoid = (
        " On that scale even a logistic model has some; --scale log-odds gives it none."
        if card.scale == "probability"
        else ""
    )
    return (
        f"{how}E = {weights[0]:.3g} / N_i + {weights[1]:.3g} / N_o + {weights[2]:.3g} × (1 − I). "
        f"I is {_SUMMARIES[str(settings['summary'])]} of Friedman on the {card.scale}, ± one "
        f"standard error where sampled.{sigmoid} E is a proxy: it does not show that people "
        "understand a model, and it does not see a model's size."
    )


def _decimals(card: Scorecard, measure: str) -> int:
    """An error keeps four figures, whatever the target's units."""
    if measure not in _ERRORS:
        return 3
    return max(3 - floor(log10(card.summary[0].performance[measure] or 1)), 0)


def _number(value: float, decimals: int, sign: str = "") -> str:
    return f"{value:{sign}z,.{decimals}f}".replace("-", "−")
