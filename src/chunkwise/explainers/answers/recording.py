"""Turning an explanation with an outcome for each of a scorer's outputs into one of its answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.estimators import is_within
from chunkwise.explainers.answers.statements import UNMOVED
from chunkwise.explainers.text.layout import Layout
from chunkwise.explanation.answer import (
    MOVED,
    AnswerExplanation,
    Checks,
    Pieces,
    Statement,
    least_moves,
)
from chunkwise.explanation.coalitions import EvaluatedCoalitions
from chunkwise.explanation.parts import Z_95, Chunk, Outcome
from chunkwise.explanation.record import Explanation
from chunkwise.models.generative import Answer, AnswerScorer
from chunkwise.models.outputs import LOG_PROBABILITY
from chunkwise.models.restating import still_made
from chunkwise.notes import Note, code_of
from chunkwise.text.outline import words
from chunkwise.text.spans import Span

_LEAST_MEAN_PROBABILITY = 0.05  # of a token. An answer that the model sampled has about 0.2 or more
_NO_FACT = re.compile(
    r"^[\s>*#]*\d{1,3}[.)](?=[\s*])|\[\^?[\d,– -]+\]"
)  # a list's number; a citation
_CONTRACTED = re.compile(r"['’](?:s|m|d|ll|ve)$")
_IRREDUCIBLE = "irreducible-error"


def statement_of(outcome: Outcome, scale: str) -> Statement:
    """Read an outcome as a statement that has no place in the answer yet."""
    return Statement(0, 0, "", outcome.base, outcome.score, outcome.chunks, scale)


def statements_of(
    answer: Answer, outcomes: Sequence[Outcome], scale: str, margins: Sequence[float]
) -> list[Statement]:
    """Read each statement's outcome, and mark those that only say something again.

    What has been said is likely to be said again whatever the context, so its true source gets no
    value, and another chunk may get some for the order of the answer.
    """
    found = []
    for span, outcome, margin in zip(answer.statements, outcomes, margins, strict=False):
        it = replace(statement_of(outcome, scale), **span._asdict(), text=span.of(answer.text))
        may_repeat = (
            scale == LOG_PROBABILITY and it.score - it.base < least_moves(it.base, scale)[1]
        )
        repeats = may_repeat and still_made(it.text, answer.text[: span.start])
        found.append(replace(it, margin=margin, repeats=repeats))
    return found


def margins_of(layout: Layout, noise: Floats) -> Floats:
    """Return how far ``score - base`` may be off in each output, given how two calls differ."""
    [game] = layout.games
    off = 2 * game.bounds.of_any()
    if off.any():
        ends = partial(game.masker.cut, [[], layout.cut(range(len(layout.chunks)))])
        if game.evaluator.has(ends()):
            off = game.target.bounds(game.evaluator.of(ends())).sum(axis=(0, 1))
    return Z_95 * noise + off


def as_answer(
    scorer: AnswerScorer,
    layout: Layout,
    was_given: bool,
    found: Explanation,
    checks: Mapping[int, Checks],
) -> AnswerExplanation:
    answer, (whole, *others) = scorer.answer, found.outcomes
    # Until the checks, only the whole answer's noise is at hand, which stands for each statement's.
    margins = margins_of(layout, np.full(len(found.outcomes), found.noise))[1:].tolist()
    statements = tuple(
        replace(it, **vars(checks[at])) if at in checks else it
        for at, it in enumerate(statements_of(answer, others, scorer.scale, margins))
    )
    of_pieces = others[len(statements) :]
    pieces = Pieces(
        tuple(scorer.pieces),
        np.array([piece.base for piece in of_pieces]),
        np.array([piece.score for piece in of_pieces]),
        np.array([[chunk.value for chunk in piece.chunks] for piece in of_pieces]).T,
        np.array([[chunk.stderr for chunk in piece.chunks] for piece in of_pieces]).T,
    )
    if scorer.scale == LOG_PROBABILITY:
        read = {_plain(it.of(found.text)) for it in words(found.text, Span(0, len(found.text)))}
        statements = tuple(_with_unsourced(it, pieces, read) for it in statements)
    parts = zip(*(statement.chunks for statement in statements), strict=True)
    chunks = tuple(map(_with_summed_children, whole.chunks, parts))
    found = _judged(found, statements)
    plain = replace(
        found,
        outcomes=(replace(whole, chunks=chunks),),
        kept=found.kept and _of_the_whole(found.kept),
        notes=(*found.notes, *_notes(found, statements, pieces, was_given)),
    )
    return AnswerExplanation(
        **vars(plain), answer=answer.text, statements=statements, was_given=was_given, pieces=pieces
    )


def _judged(found: Explanation, statements: Sequence[Statement]) -> Explanation:
    """Hold each statement to the tolerance, in place of their sum, with every kind of error."""
    notes = tuple(note for note in found.notes if code_of(note) != _IRREDUCIBLE)
    if not found.converged and len(notes) == len(found.notes):
        return found
    worst = max((it.error for it in statements if it.origin not in UNMOVED), default=0.0)
    if is_within(worst, found.settings.tolerance):
        return replace(found, converged=True, notes=notes)
    cause = "the model's noise" if found.noise else "scores that are rounded or only bounded"
    note = Note(
        _IRREDUCIBLE,
        f"A statement's estimated error is up to {worst:.0%}. It is caused by {cause}, so a larger "
        "budget would not lower it.",
    )
    return replace(found, converged=False, notes=(*notes, note))


def _with_unsourced(statement: Statement, pieces: Pieces, read: set[str]) -> Statement:
    """A statement may take its wording from a passage, and the fact that matters from nowhere."""
    if statement.origin != "context":
        return statement
    (starts, ends), found, is_first = np.transpose(pieces.spans), [], True
    text = _NO_FACT.sub(lambda it: " " * len(it[0]), statement.text)
    for start, end in words(text, Span(0, len(text))):
        word, span = text[start:end], Span(statement.start + start, statement.start + end)
        if not word[0].isalnum():
            is_first |= any(
                mark in word for mark in ":|"
            )  # after which any word may have a capital
            continue
        is_name = not is_first and len(_plain(word)) > 1 and word[0].isupper()
        is_new = _plain(word) not in read and (is_name or any(map(str.isdigit, word)))
        own, is_first = (starts < span.end) & (ends > span.start), False
        if is_new and (pieces.score - pieces.base)[own].sum() < MOVED[LOG_PROBABILITY]:
            found.append(span)
    return replace(statement, unsourced=tuple(found))


def _plain(word: str) -> str:
    """Spell "Harlow's" as "harlow", and "1,200" as "1200"."""
    return _CONTRACTED.sub("", word.casefold()).replace(",", "")


def _with_summed_children(chunk: Chunk, of_statements: Sequence[Chunk]) -> Chunk:
    """Owen values are estimated for each output alone, and so would not quite add up."""
    parts = zip(*(each.children for each in of_statements), strict=True)
    summed = (
        replace(child, value=sum(each.value for each in own))
        for child, own in zip(chunk.children, parts, strict=True)
    )
    return replace(chunk, children=tuple(summed))


def _of_the_whole(kept: EvaluatedCoalitions) -> EvaluatedCoalitions:
    [game] = kept.games
    added = None if game.added_variance is None else game.added_variance[:, :1]
    return EvaluatedCoalitions((replace(game, scores=game.scores[:, :1], added_variance=added),))


def _notes(
    found: Explanation, statements: Sequence[Statement], pieces: Pieces, was_given: bool
) -> Iterator[Note]:
    typical = float(np.exp(pieces.score.mean()))
    if was_given and found.scale == LOG_PROBABILITY and typical < _LEAST_MEAN_PROBABILITY:
        yield Note(
            "unlikely-answer",
            "This model would hardly write this answer: it gives a typical token a probability of "
            f"{typical:.1%}. If another model or prompt wrote it, the values do not say why that "
            "one did.",
        )
    if unmade := sum(statement.origin == "not made" for statement in statements):
        yield Note(
            "not-made",
            f"Asked again with the whole context, the model did not make {unmade:,} of the "
            f"{len(statements):,} statements, so what those rest on is not known.",
        )
