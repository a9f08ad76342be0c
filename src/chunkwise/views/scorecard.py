"""A scorecard in the terminal and as a page."""

from rich.text import Text

from chunkwise.errors import counted
from chunkwise.metrics.score import MOST_CHUNKS_IN_MIND
from chunkwise.tables.scorecard import MEAN, MEASURES, Difference, Entry, Scorecard
from chunkwise.text.printable import one_line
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


def show(card: Scorecard) -> None:
    to = console()
    to.print(Text(_subject(card)), "", sep="\n")
    overview = plain_table(["", *(entry.setting for entry in card.summary)], texts=1)
    for name, cells in _overview(card):
        overview.add_row(name, *cells, style="bold" if name.startswith("Explain") else None)
    to.print(overview)
    if card.model is None:
        learners = plain_table(
            ["Setting", "Learner", "I", "E", "Acc.", "Prec.", "Rec.", "F1", "AUC"], 2
        )
        for entry in card.entries:
            learners.add_row(entry.setting, entry.learner, *_figures(entry))
        to.print("", learners)
    to.print()
    for finding in _findings(card):
        to.print(Text(finding))
    print_notes(card.notes, to)
    to.print(Text(_method(card), "dim"))


def page(card: Scorecard) -> str:
    figures: dict[str, dict[str, list[Difference]]] = {}
    for each in card.differences:
        figures.setdefault(each.setting, {}).setdefault(each.learner, []).append(each)
    reach = max((max(-each.low, each.high) for each in card.differences), default=0) or 1
    return (
        templates()
        .get_template("scorecard.html")
        .render(
            card=card,
            subject=_subject(card),
            findings=_findings(card),
            overview=_overview(card),
            learners=[(entry, _figures(entry)) for entry in card.entries if card.model is None],
            figures=figures,
            axis=Axis([-reach, reach]),
            measures=MEASURES,
            meanings=_MEANINGS,
            method=_method(card),
            signed=_signed,
        )
    )


def _subject(card: Scorecard) -> str:
    subject = f"{card.data}: {counted(card.rows, 'row')}"
    if card.target is not None:
        subject += f", of which {card.positive_rows:,} have {card.target} = {card.positive}"
    return one_line(f"{subject}." if card.model is None else f"{subject}. Model: {card.model}.")


def _overview(card: Scorecard) -> list[tuple[str, list[str]]]:
    """Return the paper's Table 1, with the terms of E and the performance."""

    def cells(entry: Entry) -> dict[str, str]:
        score, gain = entry.score, card.gain(entry)
        error = f" ± {entry.interaction_stderr:.3f}" if entry.interaction_stderr else ""
        terms = ("  from inputs", "  from outputs", "  from 1 − I")
        return {
            "Input chunks (N_i)": f"{score.inputs:,}",
            "Output chunks (N_o)": f"{score.outputs:,}",
            "Interaction (I)": f"{score.interaction:.3f}{error}",
            "Explainability (E)": f"{score.value:.4f}",
            **{name: f"{term:.4f}" for name, term in zip(terms, score.terms, strict=True)},
            "Gain in E": "" if gain is None else _signed(100 * gain, 1) + "%",
            **{m[0].upper() + m[1:]: f"{value:.3f}" for m, value in entry.performance.items()},
        }

    columns = list(map(cells, card.summary))
    rows = [(name, [column[name] for column in columns]) for name in columns[0]]
    return [(name, row) for name, row in rows if any(row)]


def _figures(entry: Entry) -> list[str]:
    numbers = (entry.score.interaction, entry.score.value, *entry.performance.values())
    return [f"{number:.3f}" for number in numbers]


def _findings(card: Scorecard) -> list[str]:
    found = []
    changes = {
        d.setting: d for d in card.differences if (d.learner, d.measure) == (MEAN, "ROC-AUC")
    }
    for entry in card.summary:
        if (gain := card.gain(entry)) is None:
            continue
        change = f"{abs(gain):.1%} {'higher' if gain >= 0 else 'lower'}"
        finding = f"{_MEANINGS[entry.setting]}, E is {change}"
        if loss := changes.get(entry.setting):
            interval = f"95% interval {_signed(-loss.high)} to {_signed(-loss.low)}"
            interval += ", so no clear change" if loss.low <= 0 <= loss.high else ""
            finding = f"with {finding} and ROC-AUC changes by {_signed(-loss.value)} ({interval})"
        found.append(f"{finding[0].upper()}{finding[1:]}.")
    if many := [each.setting for each in card.summary if each.score.outputs > MOST_CHUNKS_IN_MIND]:
        found.append(
            f"More than the 7 ± 2 chunks that a person can keep in mind: {', '.join(many)}."
        )
    return found


def _method(card: Scorecard) -> str:
    settings = card.settings
    weights = card.summary[0].score.weights
    how = f"Means over five learners and {settings['folds']} folds. " if card.model is None else ""
    return (
        f"{how}E = {weights[0]:.3g} / N_i + {weights[1]:.3g} / N_o + {weights[2]:.3g} × (1 − I). "
        f"I is {_SUMMARIES[str(settings['summary'])]} of Friedman, ± one standard error where "
        "sampled. E is a proxy: it does not show that people understand a model."
    )


def _signed(value: float, decimals: int = 3) -> str:
    return f"{value:+z.{decimals}f}".replace("-", "−")
