"""A study's analysis in the terminal and as a page: the verdict, then the paper's statistics."""

from typing import Any

from rich.text import Text

from chunkwise.errors import counted
from chunkwise.study.analysis import Analysis
from chunkwise.study.inference import Test
from chunkwise.study.verdict import AS_ACCURATE, Effect
from chunkwise.text.printable import one_line
from chunkwise.views.tables import Cell, Grid, cell_of, console, draw, print_notes
from chunkwise.views.templating import Axis, templates

# Each figure's name, format and factor.
_MEASURES = {
    "accuracy": ("Accuracy, %", ".1f", 100),
    "time": ("Time for an answer, s", ",.1f", 1),
    "rate": ("Corrected information rate, bits/s", "z.4f", 1),
}
_OF_THE_PAPER = {
    "accuracy": ("Accuracy, %", ".1f", 100),
    "seconds": ("Time in all, s", ",.0f", 1),
    "itr": ("Information rate, bits/s", ".4f", 1),
}
_OF_THE_MODEL = {
    "simulatability": ("Agreed with the model, %", ".1f", 100),
    "followed_wrong": ("Followed it when wrong, %", ".1f", 100),
}
_DIFFERENCES = {
    "accuracy": ("Accuracy {} points", "+z.1f", 100),
    "time": ("time {}%", "+z,.0f", 100),
    "rate": ("rate {} bits/s", "+z.4f", 1),
}
_BY_CONDITION = (
    "Means over people, with 95% intervals beneath. Time discounts each person's pauses, and the "
    "rate what they would score by guessing."
)
_TABLE_3 = (
    "As Zafar et al. report them, with 95% intervals over people beneath. Pauses count in full "
    "here, and a quick guesser can have the best rate."
)
_TESTS = (
    "χ² is the paper's test, with Yates' correction for pairs. It takes every answer as "
    "independent, so each test is also made on people's own accuracies (ANOVA, and Welch's t for "
    "pairs), and is significant only where both agree. Pairs share α (Bonferroni). These tests "
    "do not allow for those of time and rate, so the answer at the top does not rest on them."
)


def show(analysis: Analysis) -> None:
    to = console()
    to.print(Text(_subject(analysis)), Text(_answer(analysis), "bold"), sep="\n")
    for sentence, figures in _effects(analysis):
        to.print("", Text(sentence), *([Text(figures, "dim")] if figures else []), sep="\n")
    if method := _method(analysis):
        to.print("", Text(method, "dim"), sep="\n")
    print_notes(analysis.notes, to)
    for grid in _grids(analysis):
        draw(grid, to, asides=grid.caption != _TESTS)  # only the page has room for those
        to.print(Text(grid.caption, "dim"))


def summary(analysis: Analysis) -> str:
    lines = [_subject(analysis), _answer(analysis)]
    lines += [line for both in _effects(analysis) for line in both if line]
    return "\n".join([*lines, *(one_line(f"Note: {note}") for note in analysis.notes)])


def page(analysis: Analysis, whole_page: bool = True, desk: dict[str, Any] | None = None) -> str:
    """``desk`` adds what only the owner of a running study sees."""
    conditions = {name: each for name, each in analysis.conditions.items() if each.participants}
    plots = []
    for measure, (title, form, factor) in _MEASURES.items() if conditions else ():
        figures = [each.measures[measure] for each in conditions.values()]
        ends = [end for it in figures for end in (it.low, it.high) if end is not None]
        ends += [value for each in conditions.values() for value in each.by_person[measure]]
        rows = [
            (name, figure, each.by_person[measure], cell_of(figure, form, factor))
            for (name, each), figure in zip(conditions.items(), figures, strict=True)
        ]
        limits = [format(factor * end, form).replace("-", "−") for end in (min(ends), max(ends))]
        plots.append((title, Axis(ends), limits, rows))
    template = templates().get_template("study.html" if whole_page else "study_findings.html")
    return template.render(
        analysis=analysis,
        subject=_subject(analysis),
        effects=_effects(analysis),
        method=_method(analysis),
        plots=plots,
        grids=_grids(analysis),
        desk=desk,
    )


def _subject(analysis: Analysis) -> str:
    conditions = analysis.conditions.values()
    noun = "simulated participant" if analysis.simulated else "participant"
    people = counted(sum(each.participants for each in conditions), noun)
    answers = counted(sum(each.answers for each in conditions), "answer")
    warning = " These results say nothing about people." * analysis.simulated
    return one_line(f"{analysis.source}: {people}, {answers}.{warning}")


def _answer(analysis: Analysis) -> str:
    return one_line(f"Do highlights help? {analysis.verdict.answer}")


def _effects(analysis: Analysis) -> list[tuple[str, str]]:
    """Return a sentence for each kind of highlight, and the figures behind it."""

    def figures(effect: Effect) -> str:
        parts = []
        for measure, difference in effect.differences.items():
            words, form, factor = _DIFFERENCES[measure]
            cell = cell_of(difference, form, factor)
            parts.append(f"{words.format(cell.text)} ({cell.aside})")
        return "; ".join(parts) + "." if parts else ""

    return [(one_line(it.sentence), figures(it)) for it in analysis.verdict.effects.values()]


def _method(analysis: Analysis) -> str:
    verdict = analysis.verdict
    if not verdict.tests:
        return ""
    method = (
        f"The intervals are over people, and widened so that all {verdict.tests} hold together "
        f"with a chance of {100 * (1 - verdict.alpha):g}%. A difference is clear if its interval "
        "leaves out 0; one that is not may still be real."
    )
    if any(each.findings.get("accuracy") == "same" for each in verdict.effects.values()):
        method += f" “As accurate” means within {100 * AS_ACCURATE:g} points."
    return method


def _grids(analysis: Analysis) -> list[Grid]:
    conditions, headings = analysis.conditions.values(), ["", *analysis.conditions]
    if not any(each.participants for each in conditions):
        return [Grid("By condition", "", headings, _counts(analysis))] if conditions else []
    rows = [
        (name, [cell_of((it.figures | it.measures).get(key), form, factor) for it in conditions])
        for key, (name, form, factor) in (_MEASURES | _OF_THE_MODEL).items()
        if any(key in each.figures | each.measures for each in conditions)
    ]
    title = "Simulated results" if analysis.simulated else "Results"
    grids = [
        Grid(title, _BY_CONDITION, headings, rows + _counts(analysis)),
        Grid("The paper's figures", _TABLE_3, headings, _table_3(analysis)),
    ]
    if analysis.overall:
        tests = [("all", _cells(analysis.overall))]
        tests += [(" − ".join(it.conditions[::-1]), _cells(it)) for it in analysis.pairwise]
        headings = ["", "Points", "χ²", "p", "By person", "α", "At that α"]
        grids.append(Grid("The paper's tests of accuracy", _TESTS, headings, tests))
    return grids


def _counts(analysis: Analysis) -> list[tuple[str, list[Cell]]]:
    counts = {"Participants": "participants", "Left out, unfinished": "unfinished"}
    counts["Left out, inattentive"] = "inattentive"
    conditions = analysis.conditions.values()
    return [(n, [Cell(f"{getattr(it, key):,}") for it in conditions]) for n, key in counts.items()]


def _table_3(analysis: Analysis) -> list[tuple[str, list[Cell]]]:
    conditions, rows = analysis.conditions.values(), []
    for key, (name, form, factor) in _OF_THE_PAPER.items():
        rows.append((name, [cell_of(each.figures.get(key), form, factor) for each in conditions]))
        over = "answers" if key == "accuracy" else "people"
        more = {
            "· median": [each.medians.get(key) for each in conditions],
            f"· deviation over {over}": [each.deviations.get(key) for each in conditions],
        }
        rows += [
            (title, [Cell("–" if it is None else format(factor * it, form)) for it in values])
            for title, values in more.items()
        ]
    return rows


def _cells(test: Test) -> list[Cell]:
    def chance(p: float | None) -> str:
        return "–" if p is None else "<0.001" if p < 0.0005 else f"{p:.3f}"

    texts = [f"{test.chi_square:.2f}", chance(test.p), chance(test.p_by_participant)]
    texts += [f"{test.alpha:.2g}", "significant" if test.significant else "not significant"]
    return [cell_of(test.difference, "+z.1f", 100), *map(Cell, texts)]
