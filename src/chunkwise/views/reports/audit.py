"""The report on an audit, in words for someone who must sign it off."""

from collections import Counter
from collections.abc import Iterator

from chunkwise.auditing.record import (
    BY_CONSTRUCTION,
    FAILED,
    FEWEST_DOCUMENTS,
    HELD,
    NAMES,
    NOT_TESTED,
    UNCLEAR,
    Audit,
    Findings,
)
from chunkwise.errors import counted, listed
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Block,
    Box,
    Cell,
    Histograms,
    Notes,
    Paragraph,
    Report,
    Row,
    Section,
    Table,
    View,
    aside,
    cell_of,
    details,
    name,
    sentences,
    settings_in_words,
    strong,
)
from chunkwise.views.numbers import NumberFormat

# For each check: what is so if it holds, and what is so if it fails.
_FINDINGS = {
    "comprehensiveness": (
        "its highlights matter to the model",
        "its highlights matter little more to the model than random ones",
    ),
    "infidelity": (
        "removing its highlights changes the label sooner than removing at random",
        "removing its highlights changes the label hardly sooner than removing at random",
    ),
    "untrained": (
        "its highlights depend on what the model learnt",
        "its highlights owe little to what the model learnt, since an untrained model gets much "
        "the same",
    ),
    "twin": (
        "a second model trained alike (its twin) gets much the same highlights",
        "a second model trained alike (its twin) gets other highlights",
    ),
    "stability": (
        "a second run gives much the same highlights",
        "a second run gives other highlights",
    ),
}
_OVERALL = {HELD: "passed every check made", FAILED: "failed", UNCLEAR: "could not be judged"}
_ANSWERS = {
    HELD: "The highlights passed every check that was made.",
    FAILED: "The highlights failed a check, so do not rely on them.",
    UNCLEAR: "This audit cannot tell whether the highlights deserve trust.",
}
_WAYS = {
    "sentence SHAP": "hides sentences, and watches the model's answer",
    "indirect SHAP": "hides words, and adds up their effects for each sentence",
    "token SHAP": "hides words and pieces of words, and watches the model's answer",
    "sentence IG": "looks inside the model, and highlights sentences",
    "token IG": "looks inside the model, and highlights words and pieces of words",
}
_LIMIT = "Passing shows that the highlights reflect the model, not that the model is right."
_OTHER_MODELS = {"twin": "twin", "untrained": "untrained copy"}
_ON_THE_FIGURES = (
    "Means over documents, in per cent, with 95% bootstrap intervals beneath. Jaccard is the "
    "highlights that two explanations share, out of those in either. Few chunks agree often by "
    "luck, so “beyond chance” rescales it: 0 is luck and 100 is full agreement. Checks of "
    "agreement turn on 50."
)
_PER_CENT, _POINTS = NumberFormat(0, factor=100), NumberFormat(0, signed=True, factor=100)


def _beside_chance(test: str) -> dict[str, str]:
    corrected = {"Beyond chance": f"{test}_corrected", "Documents": f"#{test}_corrected"}
    return {"Jaccard": test, "Chance": f"{test}_chance", **corrected}


def _beside_random(heading: str, measure: str) -> dict[str, str]:
    return {heading: measure, "At random": f"{measure}_random", "Gain": f"{measure}_gain"}


# A page's tables by title, each with its caption and its columns. A column's heading maps to a
# measure or, after a "#", to the number of documents in that measure.
_TABLES = {
    NAMES["twin"]: (
        "The model against its twin, where they give the same label: the Different "
        "Initializations Test of Zafar et al. Higher is better.",
        _beside_chance("twin"),
    ),
    NAMES["untrained"]: (
        "The model against its untrained copy: the Untrained Model Test of Zafar et al. Lower is "
        "better.",
        _beside_chance("untrained"),
    ),
    NAMES["stability"]: (
        "The overlap between runs. Higher is better. An exact or deterministic method has 100 by "
        "construction, which is no evidence, so those documents are left out of the last two "
        "columns.",
        _beside_chance("stability"),
    ),
    "Agreement between removal rules": (
        "Unknown tokens against deletion. They are different questions, so disagreement is no "
        "fault; it shows how much the highlights owe to that choice.",
        _beside_chance("removal"),
    ),
    NAMES["infidelity"]: (
        "Infidelity is the share of tokens dropped, strongest chunk first, before the label "
        "changes. Lower is better. A document whose label never changes counts as 100; the gain "
        "leaves out those that no ranking changed.",
        {
            **_beside_random("Infidelity", "infidelity"),
            "Documents in the gain": "#infidelity_gain",
            "Never changed": "never_changed",
            "Where it changed": "infidelity_where_changed",
        },
    ),
    NAMES["comprehensiveness"]: (
        "Comprehensiveness is the points of probability lost when the highlights are removed. "
        "Higher is better.",
        _beside_random("Lost", "comprehensiveness"),
    ),
    "Sufficiency": (
        "Points of probability lost when only the highlights are kept. Lower is better.",
        _beside_random("Lost", "sufficiency"),
    ),
    "Agreement with people": (
        "The share of highlights that overlap a rationale. A faithful explanation of a model that "
        "reasons unlike people scores low here.",
        _beside_random("Marked", "rationales") | {"Documents": "#rationales"},
    ),
    "Size and explainability": (
        "Local E runs from 0 to 1, and is higher for fewer chunks that interact less.",
        {"Chunks a document": "chunks", "Local E": "explainability"},
    ),
}
# The columns of a terminal's one table.
_MAIN_MEANS = {
    "Infidelity": "infidelity",
    "Random": "infidelity_random",
    "No flip": "never_changed",
    "Twin": "twin",
    "Untrained": "untrained",
    "Rerun": "stability",
    "Chance": "untrained_chance",
}


def report(audit: Audit, view: View) -> Report:
    blocks: list[Block] = [_subject(audit)]
    if audit.explainers:
        blocks.append(Box([_answer(audit), *map(_in_words, audit.explainers.items())]))
    blocks.append(Notes([*_caveats(audit), *audit.notes]))
    if audit.explainers:
        blocks += [_checks(audit, view), Paragraph(_LIMIT, "aside")]
        blocks.append(details(view, _figures(audit, view)))
    title = f"Audit of {one_line(str(audit.model['model']))} on {one_line(audit.corpus)}"
    return Report(title, "Can these highlights be trusted?", blocks)


def _subject(audit: Audit) -> Paragraph:
    hold = audit.settings.get("hold")
    held = f" Held in place, and so never highlighted: {listed(hold)}." if hold else ""
    tested = f"{audit.model['model']} on {counted(audit.documents, 'document')} of {audit.corpus}."
    meaning = (
        f" Highlights are the {audit.settings['top']:.0%} of a text that an explanation says "
        "counted most."
    )
    return Paragraph([name(tested), meaning, held])


def _answer(audit: Audit) -> Paragraph:
    """Answer the page's question, for every way to highlight at once."""
    verdicts = Counter(findings.verdict for findings in audit.explainers.values())
    if len(verdicts) == 1:
        return Paragraph(_ANSWERS[next(iter(verdicts))], "answer")
    each = [f"{verdicts[it]} {words}" for it, words in _OVERALL.items() if verdicts[it]]
    tally = f"{', '.join(each[:-1])} and {each[-1]}"
    return Paragraph(f"Of {verdicts.total()} ways to choose highlights, {tally}.", "answer")


def _in_words(found: tuple[str, Findings]) -> Paragraph:
    """Say what failed or is in doubt. The table of checks has the rest."""
    explainer, findings = found

    def checks(verdict: str) -> list[str]:
        return [check for check, each in findings.checks.items() if each == verdict]

    told = [f"It fails “{NAMES[check]}”: {_FINDINGS[check][1]}." for check in checks(FAILED)]
    if findings.verdict == HELD:
        told.append(f"What held: {'; '.join(_FINDINGS[check][0] for check in checks(HELD))}.")
    if unclear := [_FINDINGS[check][0] for check in checks(UNCLEAR)]:
        which = f" whether {', or whether '.join(unclear)}" if told or checks(HELD) else ""
        told.append(f"The sample is too small to tell{which}.")
    if untested := [f"“{NAMES[check]}”" for check in checks(NOT_TESTED)]:
        told.append(f"Not tested: {', '.join(untested)}.")
    title = explainer[:1].upper() + explainer[1:]
    overall = f"{title} {_OVERALL[findings.verdict]}."
    way = aside(f"{title} {_WAYS[explainer]}." if explainer in _WAYS else "")
    return Paragraph([strong(name(overall)), " ", " ".join(told), way])


def _checks(audit: Audit, view: View) -> Section:
    """A terminal is too narrow for a column for each check, so it has one for each explainer."""
    every = audit.explainers
    if view.is_page:
        rows = [
            Row(explainer, [Cell(it, verdict=it) for it in findings.checks.values()])
            for explainer, findings in every.items()
        ]
        return Section("The checks", [Table(["Highlights", *NAMES.values()], rows)])
    rows = [
        Row(title, [Cell(it.checks[check]) for it in every.values()])
        for check, title in NAMES.items()
    ]
    return Section("The checks", [Table(["", *every], rows)])


def _figures(audit: Audit, view: View) -> Iterator[Block]:
    rule = (
        f"Highlights are the top {audit.settings['top']:.0%} of a text's chunks. A check holds or "
        f"fails only if its whole 95% interval says so, on {FEWEST_DOCUMENTS} documents or more."
    )
    agree = (
        f"The model's {_OTHER_MODELS[role]} gives the same label to {share:.0%} of documents."
        for role, share in audit.agreement.items()
    )
    yield Paragraph(sentences(rule, *agree))
    if not view.is_page:
        title = f"Means in per cent: infidelity, then Jaccard@{audit.settings['top']:.0%}"
        yield from _table(audit, title, "", _MAIN_MEANS, intervals=False)
        yield from _differences(audit)
        return
    yield from _histograms(audit)
    yield Section("The figures", [], _ON_THE_FIGURES)
    for title, (caption, columns) in _TABLES.items():
        yield from _table(audit, title, caption, columns)
    yield from _differences(audit)
    yield _method(audit)


def _caveats(audit: Audit) -> list[str]:
    found = [pair for each in audit.explainers.values() for pair in each.checks.items()]
    caveats = {
        ("twin", NOT_TESTED): f"“{NAMES['twin']}” needs a second trained model that gives the "
        "same labels (`twin=`), and its highlights.",
        ("untrained", NOT_TESTED): f"“{NAMES['untrained']}” needs an untrained model "
        "(`untrained=`), and its highlights.",
        ("stability", NOT_TESTED): f"“{NAMES['stability']}” needs at least two runs.",
        ("infidelity", NOT_TESTED): "No order of removal changed any document's label.",
        ("stability", BY_CONSTRUCTION): "A method that leaves nothing to chance repeats itself "
        "“by construction”, which is no evidence that it is right.",
    }
    return [caveat for case, caveat in caveats.items() if case in found]


def _histograms(audit: Audit) -> Iterator[Block]:
    explainers = audit.explainers.items()
    caption = (
        "The share of documents at each Jaccard, from no highlights in common (0%) to all of them "
        "(100%)."
    )
    for test in _OTHER_MODELS:
        if counts := {title: it.histograms[test] for title, it in explainers if test in it.figures}:
            yield Section(f"{NAMES[test]}, document by document", [Histograms(counts)], caption)


def _table(
    audit: Audit, title: str, caption: str, columns: dict[str, str], intervals: bool = True
) -> Iterator[Block]:
    """Yield a table of the explainers that have the first column's measure, if any has."""

    def cell(findings: Findings, measure: str) -> Cell:
        found = _cell(findings, measure)
        is_reference = measure.endswith(("_chance", "_random"))
        return found if intervals and not is_reference else Cell(found.text)

    first = next(iter(columns.values()))
    rows = [
        Row(explainer, [cell(findings, measure) for measure in columns.values()])
        for explainer, findings in audit.explainers.items()
        if first in findings.figures
    ]
    if rows:
        yield Section(title, [Table(["", *columns], rows)], caption)


def _cell(findings: Findings, measure: str) -> Cell:
    figure = findings.figures.get(measure.removeprefix("#"))
    if measure.startswith("#"):
        return Cell(f"{figure.count if figure else 0:,}")
    if measure == "never_changed" and figure:
        return Cell(f"{round(figure.value * figure.count):,} of {figure.count:,}")
    if measure in ("chunks", "explainability"):
        return cell_of(figure, NumberFormat(1 if measure == "chunks" else 3))
    return cell_of(figure, _POINTS if measure.endswith("_gain") else _PER_CENT)


def _differences(audit: Audit) -> Iterator[Block]:
    tests = {"twin": "Twin", "untrained": "Untrained", "stability": "Rerun"}
    tests["untrained_stability"] = "Rerun, untrained"
    rows = [
        Row(method, [cell_of(figures.get(test), _POINTS) for test in tests])
        for method, figures in audit.differences.items()
    ]
    caption = (
        "The median over documents of the sentences' Jaccard less the tokens', as in Zafar et al. "
        "A positive figure favours sentences, or for the untrained model, a negative one. It does "
        "not allow for chance, which with few sentences can move it either way by ten points or "
        "more; the checks do."
    )
    if rows:
        yield Section("Sentences minus tokens", [Table(["", *tests.values()], rows)], caption)


def _method(audit: Audit) -> Paragraph:
    facts = {
        key: (" and ".join(map(str, value)) or "none") if isinstance(value, list | tuple) else value
        for key, value in (audit.model | audit.settings).items()
    }
    tokens = f" of {audit.tokens:,} tokens in all" if audit.tokens else ""
    made = f" {audit.calls:,} model calls{tokens}. Made with chunkwise {audit.version}."
    return Paragraph([settings_in_words(facts), made], "method")
