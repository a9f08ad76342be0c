"""A study's analysis in the terminal and as a page."""

from rich.text import Text

from chunkwise.errors import counted
from chunkwise.study.analysis import Analysis, Condition
from chunkwise.study.inference import Test
from chunkwise.text.printable import one_line
from chunkwise.views.tables import Cell, Grid, cell_of, console, draw, print_notes
from chunkwise.views.templating import Axis, templates

# Each figure's name, format and factor.
_FIGURES = {
    "accuracy": ("Accuracy, %", ".1f", 100),
    "seconds": ("Time in all, s", ",.0f", 1),
    "itr": ("Information rate, bits/s", ".4f", 1),
    "simulatability": ("Agreed with the model, %", ".1f", 100),
    "followed_wrong": ("Followed it when wrong, %", ".1f", 100),
}
_METHOD = (
    "χ² is the paper's test, with Yates' correction for pairs. It takes every answer as "
    "independent, so each test is also made on people's own accuracies (ANOVA, and Welch's t for "
    "pairs), and a difference is claimed only where both agree. Pairs share α (Bonferroni)."
)


def show(analysis: Analysis) -> None:
    to = console()
    to.print(Text(_subject(analysis), "bold"), *map(Text, _findings(analysis)), sep="\n")
    results, *tests = _grids(analysis)
    draw(results, to)
    for grid in tests:
        draw(grid, to, asides=False)  # only the page has room for those
    to.print()
    print_notes(analysis.notes, to)
    to.print(Text(f"Ranges are 95% intervals, clustered by participant. {_METHOD}", "dim"))


def page(analysis: Analysis) -> str:
    conditions = {name: each for name, each in analysis.conditions.items() if each.participants}
    plots = []
    for measure in list(_FIGURES)[:3] if conditions else ():
        title, form, factor = _FIGURES[measure]
        figures = [each.figures[measure] for each in conditions.values()]
        ends = [end for it in figures for end in (it.low, it.high) if end is not None]
        ends += [value for each in conditions.values() for value in each.each[measure]]
        rows = [
            (name, figure, each.each[measure], cell_of(figure, form, factor))
            for (name, each), figure in zip(conditions.items(), figures, strict=True)
        ]
        limits = [format(factor * end, form) for end in (min(ends), max(ends))]
        plots.append((title, Axis(ends), limits, rows))
    template = templates().get_template("study.html")
    return template.render(
        analysis=analysis,
        subject=_subject(analysis),
        findings=_findings(analysis),
        plots=plots,
        grids=_grids(analysis),
        method=_METHOD,
    )


def _subject(analysis: Analysis) -> str:
    conditions = analysis.conditions.values()
    noun = "simulated participant" if analysis.simulated else "participant"
    people = counted(sum(each.participants for each in conditions), noun)
    answers = counted(sum(each.answers for each in conditions), "answer")
    warning = " These results say nothing about people." * analysis.simulated
    return one_line(f"{analysis.source}: {people}, {answers}.{warning}")


def _findings(analysis: Analysis) -> list[str]:
    overall = analysis.overall
    if overall is None or overall.p_by_participant is None:
        return ["Too few have finished to compare the conditions."]
    differs = "differs" if overall.significant else "was not shown to differ"
    found = [f"Accuracy {differs} among the conditions."]
    for test in analysis.pairwise:
        if test.significant and test.difference:
            worse, better = test.conditions[:: 1 if test.difference.value > 0 else -1]
            points = 100 * abs(test.difference.value)
            found.append(one_line(f"It is {points:.1f} points higher with {better} than {worse}."))
    return found + ["No pair of conditions differs significantly."] * (len(found) == 1)


def _grids(analysis: Analysis) -> list[Grid]:
    conditions = analysis.conditions.values()

    def cell(condition: Condition, measure: str) -> Cell:
        _, form, factor = _FIGURES[measure]
        found = cell_of(condition.figures.get(measure), form, factor)
        if (spread := condition.deviations.get(measure)) is None:
            return found
        return Cell(f"{found.text} ± {factor * spread:{form}}", found.aside)

    rows = [
        (_FIGURES[measure][0], [cell(each, measure) for each in conditions])
        for measure in _FIGURES
        if any(measure in each.figures for each in conditions)
    ]
    counts = {"Participants": "participants", "Left out, unfinished": "unfinished"}
    counts["Left out, inattentive"] = "inattentive"
    rows += [(n, [Cell(f"{getattr(it, key):,}") for it in conditions]) for n, key in counts.items()]
    title = "Simulated results" if analysis.simulated else "Results"
    caption = "Means ± standard deviations, with 95% intervals clustered by participant beneath."
    grids = [Grid(title, caption, ["", *analysis.conditions], rows)]
    if analysis.overall:
        tests = [("all", _cells(analysis.overall))]
        tests += [(" − ".join(it.conditions[::-1]), _cells(it)) for it in analysis.pairwise]
        headings = ["", "Points", "χ²", "p", "By person", "α", "Verdict"]
        grids.append(Grid("Tests of accuracy", "", headings, tests))
    return grids


def _cells(test: Test) -> list[Cell]:
    def chance(p: float | None) -> str:
        return "–" if p is None else "<0.001" if p < 0.0005 else f"{p:.3f}"

    texts = [f"{test.chi_square:.2f}", chance(test.p), chance(test.p_by_participant)]
    texts += [f"{test.alpha:.2g}", "significant" if test.significant else "not significant"]
    return [cell_of(test.difference, "+z.1f", 100), *map(Cell, texts)]
