"""The report on whether a model relies on some text."""

from collections import Counter
from collections.abc import Iterator

from chunkwise.errors import counted
from chunkwise.metrics.intervals import Interval
from chunkwise.notes import has_code
from chunkwise.runs.reliance.record import Reliance, Trial
from chunkwise.runs.themes.recurring import key_of
from chunkwise.text.printable import one_line, printable
from chunkwise.views import palette
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Direction,
    Filter,
    Legend,
    Listing,
    Message,
    Notes,
    Paragraph,
    Report,
    Row,
    Section,
    Span,
    Table,
    View,
    Words,
    cell_of,
    details,
    name,
    sentences,
    side_of,
)
from chunkwise.views.html import packed
from chunkwise.views.numbers import NumberFormat, decimals_for, percent, significant
from chunkwise.views.reports.run_overview import (
    LONGEST_QUOTE,
    MOST_CHARACTERS,
    entry_keys,
    most_listed,
    without_markup,
)
from chunkwise.views.titles import model_name, title_of
from chunkwise.views.wording import on_unnamed, quantity_of

_MOVES_IN_WORDS, _MOVES_DRAWN, _WORDINGS_SHOWN = 2, 12, 5
_PER_CENT = NumberFormat(1, factor=100)


def report(found: Reliance, view: View) -> Report:
    about = title_of(found.model, found.corpus, found.searched)
    answer, *more = _findings(found)
    blocks: list[Block] = [
        Paragraph(name(about), "aside"),
        Box([Paragraph(answer, "answer"), *map(Paragraph, more)]),
        Notes([*found.notes, *on_unnamed([found.label or ""])]),
    ]
    if found.trials:
        blocks += [*_decisions(found, view), *_examples(found, view), *_wordings(found, view)]
        blocks += _listing(found) if view.is_page and not view.in_notebook else []
        blocks.append(details(view, _method(found)))
    model, subject = name(model_name(found.model)), name(found.subject, 160)
    return Report(f"Reliance of {about}", ["Does ", model, " rely on ", subject, "?"], blocks)


def _findings(found: Reliance) -> Iterator[Words]:
    if not found.trials:
        yield f"Whether the model relies on {found.subject} could not be tested."
        return
    if found.share:
        yield headline(found)
    yield _levels(found)
    if found.accuracy_with and found.accuracy_without:
        right = found.accuracy_with
        yield (
            f"On the {right.count:,} with a true label, the model's accuracy is "
            f"{percent(right.value)} with it, and {percent(found.accuracy_without.value)} without."
        )
    if found.share and not found.changed and not found.failed:
        yield f"In other documents like these, up to {percent(found.share.high or 0)} might change."
        if not found.inserted:
            yield Message(
                "These documents may be decided on other grounds. To see what it does to the "
                "rest, use `insert=`."
            )


def headline(found: Reliance) -> str:
    """Say how many decisions change, of a model that makes decisions."""
    changed, count = len(found.changed), len(found.trials)
    subject = one_line(found.subject, 160)
    if found.inserted:
        edit, documents = f"Adding {subject}", counted(count, "document")
    else:
        edit = f"Cutting {subject}"
        which = "that have it" if count > 1 else "that has it"
        documents = f"the {counted(count, 'document')} "
        documents += which if count == len(found.documents) else "that could be tested"
    # A model may fail on just those documents whose decision would have changed.
    unknown = f"The model failed on {len(found.failed):,} more, which may change."
    failed = unknown if found.failed else None
    if not changed:
        return sentences(f"{edit} changes no decision in {documents}.", failed)
    share = percent(changed / count)
    is_noisy = has_code(found.notes, "not-deterministic")
    return sentences(
        f"{edit} changes {counted(changed, 'decision')} in {documents} ({share}).",
        "But the model does not repeat itself, so that may be chance."
        if is_noisy
        else _moves(found),
        failed,
    )


def _moves(found: Reliance) -> str:
    """Say which way the changed decisions go."""
    every = [
        (_in_order(found, both), n) for both, n in found.decisions.items() if both[0] != both[1]
    ]
    if len(every) == 1:
        [((old, new), count)] = every
        return f"{'They go' if count > 1 else 'It goes'} from “{old}” to “{new}”."
    said = [f"{n:,} from “{old}” to “{new}”" for (old, new), n in every[:_MOVES_IN_WORDS]]
    if rest := sum(n for _, n in every[_MOVES_IN_WORDS:]):
        said.append(f"{rest:,} in other ways")
    return f"The changes are {', '.join(said[:-1])}, and {said[-1]}."


def _in_order(found: Reliance, both: tuple[str, str]) -> tuple[str, str]:
    """Turn (with, without) into (before the edit, after it)."""
    with_it, without = map(one_line, both)
    return (without, with_it) if found.inserted else (with_it, without)


def _levels(found: Reliance) -> str:
    means = [sum(it.scores[at] for it in found.trials) / len(found.trials) for at in (0, 1)]
    with_it, without = (_level(found, mean) for mean in means)
    of = "" if found.share else f" {found.subject}"
    return f"On average, {_measure(found)} is {with_it} with{of or ' it'}, and {without} without."


def _measure(found: Reliance) -> str:
    label = one_line(found.label or "")
    if found.scale == "probability":
        return f"the probability of “{label}”"
    return (
        f"the {label}" if quantity_of([label]) or label == "score" else f"the score for “{label}”"
    )


def _level(found: Reliance, score: float) -> str:
    return percent(score) if found.scale == "probability" else significant(score, 3)


def _outcome(found: Reliance, trial: Trial) -> tuple[str, str]:
    """Write a trial's decision and its score, each before and after the edit."""
    with_it, without = (_level(found, score) for score in trial.scores)
    scores = " → ".join(_in_order(found, (with_it, without)))
    if trial.decisions is None:
        return "", scores
    old, new = _in_order(found, trial.decisions)
    return f"{old} → {new}" if trial.changed else f"stays {old}", scores


def _decisions(found: Reliance, view: View) -> Iterator[Block]:
    if not (found.changed and view.is_page):
        return
    bars = []
    for both, count in sorted(found.decisions.items(), key=lambda it: it[0][0] == it[0][1]):
        (old, new), share = _in_order(found, both), percent(count / len(found.trials))
        words: Words = ["stays ", name(old)] if old == new else [name(old), " becomes ", name(new)]
        colour: Direction = "unclear" if old == new else "neutral"
        bars.append(Bar(words, count, f"{count:,}", share, direction=colour))
    title = f"The decisions when it is {'added' if found.inserted else 'cut'}"
    yield Section(title, [Bars(bars, shown=_MOVES_DRAWN)], anchor="decisions")


def _effect_format(found: Reliance) -> NumberFormat:
    if found.scale == "probability":
        return NumberFormat(1, signed=True, factor=100)
    return NumberFormat(decimals_for(max(abs(it.effect) for it in found.trials), 3), signed=True)


def _examples(found: Reliance, view: View) -> Iterator[Block]:
    number, bars = _effect_format(found), []
    shown = [it for it in found.examples if it.changed or it.effect]
    # Of two labels the second is blue, as in the reports on runs and comparisons.
    sign = -1 if found.label in found.rivals[:1] else 1
    for trial, key in zip(shown, entry_keys(it.id for it in shown), strict=True):
        decision, _ = _outcome(found, trial)
        words: Words = [
            Span(name(trial.id, 60), "entry", key),
            ": " * bool(decision),
            name(decision),
        ]
        text = name(without_markup(trial.text), LONGEST_QUOTE if view.is_page else 80)
        figure = number(trial.effect) + " points" * (found.scale == "probability")
        levels = "{} with, {} without".format(*(_level(found, it) for it in trial.scores))
        bar = Bar(words, trial.effect, figure, direction=side_of(sign * trial.effect))
        bar.detail = levels if found.inserted else ["“", text, f"”: {levels}"]
        bars.append(bar)
    if bars:
        labels = map(one_line, found.rivals[::-1] or [found.label or ""])
        legend = Legend(palette.toward(*labels) if found.share else palette.raising("score"))
        title = f"Examples of how it moves {_measure(found)}"
        yield Section(title, [legend, Bars(bars)] if view.is_page else [Bars(bars)], "", "examples")


def _wordings(found: Reliance, view: View) -> Iterator[Block]:
    """Show what was cut, since a chunk may hold more than was meant."""
    firsts = {key_of(it.text): it.text for it in reversed(found.trials)}
    counts = Counter(key_of(it.text) for it in found.trials)
    if found.inserted or len(counts) < 2:
        return
    room = LONGEST_QUOTE if view.is_page else 80
    bars = [
        Bar(["“", name(without_markup(firsts[key]), room), "”"], count, f"{count:,}")
        for key, count in counts.most_common(_WORDINGS_SHOWN)
    ]
    blocks: list[Block] = [Bars(bars, is_drawn=False)]
    if rest := len(counts) - len(bars):
        blocks.append(Paragraph(f"And {counted(rest, 'other wording')}.", "aside"))
    yield Section("What was cut, and from how many documents", blocks, anchor="wordings")


def _listing(found: Reliance) -> Iterator[Block]:
    entries, characters = [], 0
    for trial in found.trials[: most_listed(None)]:
        if (characters := characters + len(trial.document)) > MOST_CHARACTERS:
            break
        decision, scores = _outcome(found, trial)
        entries.append(
            {
                "id": one_line(trial.id),
                "text": printable(without_markup(trial.document or trial.text)),
                "quote": one_line(without_markup(trial.text), LONGEST_QUOTE),
                "labels": [decision],
                "sure": scores,
                "truth": one_line(trial.truth or ""),
                "flags": ["changed"] * trial.changed,
            }
        )
    show = Filter("flag", "show", "Show", "flags", {"": "all", "changed": "changed decisions"})
    yield Listing("documents", "words, a “phrase” or an id", [show], packed(entries))
    if len(entries) < len(found.trials):
        left_out = f"The list has {len(entries):,} of {len(found.trials):,}. The JSON has them all."
        yield Paragraph(left_out, "aside")


def _method(found: Reliance) -> Iterator[Block]:
    unit = "points" if found.scale == "probability" else "score"
    figures: list[tuple[str, Interval | None, NumberFormat]] = [
        ("Decisions that change (%)", found.share, _PER_CENT),
        ("Change with no edit (%)", found.by_chance, _PER_CENT),
        (f"Mean effect on {_measure(found)} ({unit})", found.effect, _effect_format(found)),
        ("Accuracy with it (%)", found.accuracy_with, _PER_CENT),
        ("Accuracy without it (%)", found.accuracy_without, _PER_CENT),
    ]
    rows = [Row(title, [cell_of(figure, number)]) for title, figure, number in figures if figure]
    yield Table(["", "With its 95% interval"], rows)
    tokens = f" of {counted(found.tokens, 'token')}" if found.tokens else ""
    yield Paragraph(
        f"Of {counted(found.searched, 'document')}, the model was asked about "
        f"{len(found.trials):,}, with it and without: {counted(found.calls, 'call')}{tokens}. "
        "Nothing is estimated. The intervals are for other documents like these, by Wilson's and "
        f"Student's methods, and copies of a text do not narrow them. Made with chunkwise "
        f"{found.version}.",
        "method",
    )
