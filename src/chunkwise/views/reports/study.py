"""The report on a study: the verdict, then the paper's statistics. Also its owner's page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from chunkwise.errors import counted
from chunkwise.study.analysis import Analysis
from chunkwise.study.inference import Test
from chunkwise.study.recruitment import Recruitment
from chunkwise.study.store import CONDITIONS
from chunkwise.study.verdict import AS_ACCURATE, Effect
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Block,
    Box,
    Cell,
    Embedded,
    Message,
    Notes,
    Paragraph,
    Report,
    Row,
    Section,
    Strips,
    Table,
    View,
    aside,
    cell_of,
    details,
    name,
    sentences,
)
from chunkwise.views.html import page, templates
from chunkwise.views.numbers import NumberFormat

_PER_CENT, _POINTS = NumberFormat(1, factor=100), NumberFormat(1, signed=True, factor=100)
# Each figure's title and format.
_MEASURES = {
    "accuracy": ("Accuracy, %", _PER_CENT),
    "time": ("Time for an answer, s", NumberFormat(1)),
    "rate": ("Corrected information rate, bits/s", NumberFormat(4)),
}
_OF_THE_PAPER = {
    "accuracy": ("Accuracy, %", _PER_CENT),
    "seconds": ("Time in all, s", NumberFormat(0)),
    "itr": ("Information rate, bits/s", NumberFormat(4)),
}
_OF_THE_MODEL = {
    "simulatability": ("Agreed with the model, %", _PER_CENT),
    "followed_wrong": ("Followed it when wrong, %", _PER_CENT),
}
_DIFFERENCES = {
    "accuracy": ("Accuracy {} points", _POINTS),
    "time": ("time {}%", NumberFormat(0, signed=True, factor=100)),
    "rate": ("rate {} bits/s", NumberFormat(4, signed=True)),
}
_COUNTS = {
    "participants": "Participants",
    "unfinished": "Left out, unfinished",
    "inattentive": "Left out, inattentive",
}
_STATUSES = ("finished", "unfinished", "inattentive", "withdrawn")
_MOST_PEOPLE_LISTED = 500
_MOST_SLOWING = 1000  # times; with a few people, an interval may end in a number of twenty digits
_TERMS = (
    "The information rate joins speed and accuracy: it is how much a person's answers tell of the "
    "true labels each second. “Control” means no highlights. The true difference is likely to lie "
    "in the range in brackets."
)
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


def report(analysis: Analysis, view: View) -> Report:
    if view.is_page:
        return _page(analysis)
    blocks: list[Block] = [
        Paragraph(_subject(analysis)),
        Paragraph(Message(_answer(analysis)), "answer"),
    ]
    for sentence, figures in _effects(analysis):
        behind = [Paragraph(figures, "aside")] if figures else []
        blocks.append(Section("", [Paragraph(sentence), *behind]))
    blocks += _recruitment(analysis)
    blocks += [Notes(analysis.notes), details(view, _figures(analysis, view))]
    return Report("", "", blocks)


def _figures(analysis: Analysis, view: View) -> Iterator[Block]:
    if method := _method(analysis):
        yield Paragraph(method, "aside")
    for section in _tables(analysis, view):
        # These captions are about the statistics and not about a chart, so a terminal has them too.
        if section.caption and not view.is_page:
            yield Section(section.title, [*section.blocks, Paragraph(section.caption, "aside")])
        else:
            yield section


def summary(analysis: Analysis) -> str:
    lines = [_subject(analysis), _answer(analysis)]
    lines += [line for both in _effects(analysis) for line in both if line]
    if analysis.recruitment:
        lines.append(one_line(analysis.recruitment.sentence))
    return "\n".join([*lines, *(one_line(f"Note: {it}") for it in analysis.notes)])


def owners_page(
    analysis: Analysis, people: list[dict[str, Any]], proof: str, problem: str = "", done: str = ""
) -> str:
    """Return the report with what only a running study's owner sees: its people, and a form.

    Args:
        analysis: Of the answers so far.
        people: Everyone who has started.
        proof: The token that the form must send back.
        problem: Why the form's last request was refused.
        done: What that request did.
    """
    desk: Any = templates().get_template("study_desk.html").module
    progress: list[Block] = [_progress(people, analysis.recruitment), Embedded(desk.links())]
    listed = Section("Participants", [Paragraph("Nobody has started yet.")], anchor="people")
    if people:
        latest = sorted(people, key=lambda each: each["last_seen"])[::-1][:_MOST_PEOPLE_LISTED]
        form = Embedded(desk.form([each["participant"] for each in latest], proof, done))
        listed = Section("", [form, _participants(latest, len(people))], anchor="people")
    whole = _page(analysis, progress, [listed])
    if problem:
        whole.banner = [Embedded(desk.problem(problem))]
    return "".join(page(whole))


def _page(
    analysis: Analysis, before_figures: Sequence[Block] = (), after_figures: Sequence[Block] = ()
) -> Report:
    effects = [Paragraph([sentence, aside(figures)]) for sentence, figures in _effects(analysis)]
    answer, view = Paragraph(Message(analysis.verdict.answer), "answer"), View(is_page=True)
    blocks: list[Block] = [
        Box([answer, *effects, *_recruitment(analysis)]),
        Paragraph([name(_subject(analysis)), " ", _TERMS], "aside"),
        Notes(analysis.notes),
        *before_figures,
        *_dot_plots(analysis),
        details(view, _figures(analysis, view)),
        *after_figures,
        Paragraph(
            f"The findings hold for the texts asked about. Made with chunkwise {analysis.version}.",
            "method",
        ),
    ]
    if analysis.simulated:
        return Report("Simulated study results", "A simulation: do highlights help?", blocks)
    return Report("Study results", "Do highlights help?", blocks)


def _subject(analysis: Analysis) -> str:
    conditions = analysis.conditions.values()
    noun = "simulated participant" if analysis.simulated else "participant"
    people = counted(sum(each.participants for each in conditions), noun)
    answers = counted(sum(each.answers for each in conditions), "answer")
    warning = "These results say nothing about people." if analysis.simulated else None
    return one_line(sentences(f"{analysis.source}: {people}, {answers}.", warning))


def _answer(analysis: Analysis) -> str:
    return one_line(f"Do highlights help? {analysis.verdict.answer}")


def _effects(analysis: Analysis) -> list[tuple[str, str]]:
    """Return a sentence for each kind of highlight, and the figures behind it."""

    def figures(effect: Effect) -> str:
        parts = []
        for measure, difference in effect.differences.items():
            words, number = _DIFFERENCES[measure]
            cell = cell_of(difference, number)
            is_vast = measure == "time" and (difference.high or 0) > _MOST_SLOWING
            parts.append(
                f"{words.format(cell.text)} ({'too few to say' if is_vast else cell.aside})"
            )
        return "; ".join(parts) + "." if parts else ""

    return [(one_line(it.sentence), figures(it)) for it in analysis.verdict.effects.values()]


def _recruitment(analysis: Analysis) -> list[Block]:
    return [Paragraph(analysis.recruitment.sentence)] if analysis.recruitment else []


def _method(analysis: Analysis) -> str:
    verdict = analysis.verdict
    if not verdict.tests:
        return ""
    method = (
        f"The intervals are over people, and widened so that all {verdict.tests} hold together "
        f"with a chance of {100 * (1 - verdict.alpha):g}%"
        f"{', however often you look' if analysis.planned else ''}. A difference is clear if its "
        "interval leaves out 0; one that is not may still be real."
    )
    if any(each.findings.get("accuracy") == "same" for each in verdict.effects.values()):
        method += f" “As accurate” means within {100 * AS_ACCURATE:g} points."
    return method


def _dot_plots(analysis: Analysis) -> Iterator[Block]:
    conditions = {title: it for title, it in analysis.conditions.items() if it.participants}
    if not conditions:
        return
    who = "simulated participant" if analysis.simulated else "participant"
    caption = f"Each dot is a {who}. The line is the mean and its 95% interval."
    for at, (measure, (title, number)) in enumerate(_MEASURES.items()):
        strips = {
            condition: (it.by_person[measure], it.measures[measure])
            for condition, it in conditions.items()
        }
        yield Section(title, [Strips(strips, number)], "" if at else caption)


def _tables(analysis: Analysis, view: View) -> Iterator[Section]:
    conditions, headings = analysis.conditions.values(), ["", *analysis.conditions]
    counts = [
        Row(title, [Cell(f"{getattr(it, key):,}") for it in conditions])
        for key, title in _COUNTS.items()
    ]
    if not any(each.participants for each in conditions):
        if conditions:
            yield Section("By condition", [Table(headings, counts)])
        return
    rows = [
        Row(title, [cell_of((it.figures | it.measures).get(key), number) for it in conditions])
        for key, (title, number) in (_MEASURES | _OF_THE_MODEL).items()
        if any(key in each.figures | each.measures for each in conditions)
    ]
    title = "Simulated results" if analysis.simulated else "Results"
    yield Section(title, [Table(headings, rows + counts)], _BY_CONDITION)
    yield Section("The paper's figures", [Table(headings, list(_table_3(analysis)))], _TABLE_3)
    if analysis.overall:
        tests = [_test("all", analysis.overall, view)]
        tests += [_test(" − ".join(it.conditions[::-1]), it, view) for it in analysis.pairwise]
        headings = ["", "Points", "χ²", "p", "By person", "α", "At that α"]
        yield Section("The paper's tests of accuracy", [Table(headings, tests)], _TESTS)


def _table_3(analysis: Analysis) -> Iterator[Row]:
    conditions = analysis.conditions.values()
    for key, (title, number) in _OF_THE_PAPER.items():
        yield Row(title, [cell_of(each.figures.get(key), number) for each in conditions])
        over = "answers" if key == "accuracy" else "people"
        more = {
            "· median": [each.medians.get(key) for each in conditions],
            f"· deviation over {over}": [each.deviations.get(key) for each in conditions],
        }
        for statistic, values in more.items():
            yield Row(statistic, [Cell("–" if it is None else number(it)) for it in values])


def _test(title: str, test: Test, view: View) -> Row:
    def chance(p: float | None) -> str:
        if p is None:
            return "–"
        return "<0.001" if p < 0.0005 else f"{p:.3f}"

    points = cell_of(test.difference, _POINTS)
    if not view.is_page:  # a terminal has no room for the interval
        points = Cell(points.text)
    texts = [f"{test.chi_square:.2f}", chance(test.p), chance(test.p_by_participant)]
    texts += [f"{test.alpha:.2g}", "significant" if test.significant else "not significant"]
    return Row(title, [points, *map(Cell, texts)])


def _progress(people: list[dict[str, Any]], recruitment: Recruitment | None) -> Section:
    counts = Counter((each["condition"], each["status"]) for each in people)
    rows = [
        Row(status.title(), [Cell(f"{counts[condition, status]:,}") for condition in CONDITIONS])
        for status in _STATUSES
    ]
    if recruitment:
        more = [Cell(f"{recruitment.more[condition]:,}") for condition in CONDITIONS]
        rows.append(Row("Still needed", more, "key"))
    return Section("Progress", [Table(["", *CONDITIONS], rows)], "Reload for the latest.")


def _participants(latest: list[dict[str, Any]], count: int) -> Section:
    rows = []
    for person in latest:
        day, time = person["last_seen"].split("T")
        cells = [
            Cell(person["condition"]),
            Cell(person["status"], "released" if person["released"] else ""),
            Cell(f"{person['answered']:,}"),
            Cell(time[:5], day),
            Cell(person["code"] or "–"),
        ]
        rows.append(Row(person["participant"], cells))
    caption = "The last seen come first."
    if count > len(latest):
        caption += f" These are {len(latest)} of {count:,}; the download has everyone."
    headings = ["", "Condition", "Status", "Answered", "Last seen, UTC", "Code"]
    return Section("Participants", [Table(headings, rows)], caption)
