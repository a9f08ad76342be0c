"""A verdict in words."""

from collections.abc import Mapping, Sequence

from chunkwise.metrics.intervals import Interval

NO_CONTROL = (
    "Cannot say: no condition is called control. Name the one without highlights with --control."
)
_KINDS = ("token", "word", "sentence")
_NAMES = {"accuracy": "accuracy", "time": "time", "rate": "information rate"}
_CLAUSES = {
    "helps": "helped on {better}",
    "partly": "helped on {better}, but a loss of accuracy is not ruled out",
    "mixed": "helped on {better} but did harm on {worse}",
    "harms": "did harm on {worse}",
    "unclear": "made no clear difference",
    "too few": "had too few people to judge",
}


def answer(outcomes: Mapping[str, tuple[str, Mapping[str, str]]]) -> str:
    """Answer "do highlights help?" in one sentence, from each kind's outcome and findings."""
    met = {outcome for outcome, _ in outcomes.values()}
    if met <= {"too few"}:
        return "Too early to say: too few have finished to compare highlights with none."
    if "helps" in met and not met & {"mixed", "harms"}:
        opening = "Yes"
    elif met & {"helps", "partly", "mixed"}:
        opening = "In part"
    else:
        opening = "No" if met == {"harms"} else "Not shown"
    kinds: dict[str, list[str]] = {}
    for name in sorted(outcomes, key=lambda it: list(_CLAUSES).index(outcomes[it][0])):
        outcome, findings = outcomes[name]
        measures = {
            word: _joined([_NAMES[it] for it in findings if findings[it] == word])
            for word in ("better", "worse")
        }
        clause = _CLAUSES[outcome].format(**measures)
        if outcome == "harms" and measures["better"]:
            clause += ", though people were faster"
        kinds.setdefault(clause, []).append(kind_of(name))
    clauses = "; ".join(f"{_joined(names)} {clause}" for clause, names in kinds.items())
    return f"{opening}: {clauses}."


def sentence(name: str, findings: Mapping[str, str], differences: Mapping[str, Interval]) -> str:
    opening = f"With {kind_of(name)} rather than none,"
    if set(findings.values()) == {"unclear"}:
        return f"{opening} there was no clear difference in accuracy, time or information rate."
    points, share = (100 * abs(differences[it].value) for it in ("accuracy", "time"))
    accuracy = {
        "better": f"{points:.1f} points more accurate",
        "worse": f"{points:.1f} points less accurate",
        "same": "as accurate",
        "unclear": "not clearly more or less accurate",
    }
    percent = f"{share:,.0f}%" if 1 <= share <= 99 or share >= 100 else f"{share:.4g}%"
    time = {"better": f"{percent} faster", "worse": f"{percent} slower"}
    rate = {"better": "higher", "worse": "lower"}
    were = [
        accuracy[findings["accuracy"]],
        time.get(findings["time"], "not clearly faster or slower"),
    ]
    were.sort(key=lambda words: words.startswith("not"))  # or the "not" seems to cover both
    return (
        f"{opening} people were {', and '.join(were)}; their "
        f"information rate was {rate.get(findings['rate'], 'not clearly higher or lower')}."
    )


def too_few(name: str, fewest: int) -> str:
    return f"To judge {kind_of(name)}, {fewest} people must finish with them and {fewest} without."


def kind_of(condition: str) -> str:
    return f"{condition} highlights" if condition in _KINDS else f"“{condition}” highlights"


def _joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
