"""Estimating each statement's values from one set of calls, and recording them as statements.

Each statement has its own sources, so each gets its own fit, and adds calls until it is within the
tolerance. A fit is linear in the scores, so a statement's tokens add up to it. The whole answer's
values are the sum of the statements'.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import cast

import numpy as np

from chunkwise.attribution.game import relative_error
from chunkwise.explainers.text.game import TextGame
from chunkwise.explanation.answer import (
    MOVED,
    AnswerExplanation,
    Checks,
    Pieces,
    Statement,
    least_moves,
    origin_of,
)
from chunkwise.explanation.coalitions import EvaluatedCoalitions
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.methods import Attributions, MethodSettings, Query, Shapley
from chunkwise.explanation.parts import Chunk, Outcome
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings
from chunkwise.models.generative import AnswerScorer
from chunkwise.models.outputs import LOG_PROBABILITY
from chunkwise.notes import Note
from chunkwise.text.outline import words
from chunkwise.text.spans import Span

_UNMOVED = ("model", "not made")  # origins whose small values are not held to the tolerance
_LOOSE_TOLERANCES = (1.0, 0.5, 0.25)  # tried in turn, while a statement may prove to be unmoved
_LEAST_MEAN_PROBABILITY = 0.05  # of a token. An answer that the model sampled has about 0.2 or more


@dataclass(frozen=True)
class StatementAttributions(Attributions):
    fits: tuple[Attributions, ...] = ()  # one for each statement, made with that in focus


@dataclass(frozen=True)
class ByStatement(Shapley):
    """Shapley values of a game whose columns are an ``AnswerScorer``'s."""

    statement_of: tuple[int, ...]  # for each piece
    count: int
    scale: str

    @classmethod
    def of(cls, scorer: AnswerScorer) -> "ByStatement":
        count = len(scorer.answer.statements)
        return cls("Shapley values", False, tuple(scorer.statement_of), count, scorer.scale)

    def rounds(
        self, game: ModelGame, query: Query, settings: MethodSettings, calls: int, seed: int
    ) -> Iterator[Attributions]:
        counter, (base, score) = cast(TextGame, game).evaluator.counter, game.ends()
        gains = abs(score - base)[1 : 1 + self.count]
        fits: dict[int, Attributions] = {}
        fitted_at = dict.fromkeys(np.argsort(-gains.round(6), kind="stable").tolist(), -1)
        # One statement's calls serve the others too, so those are fitted again after it.
        while fitted_at[at := min(fitted_at, key=fitted_at.__getitem__)] < counter.asked:
            tolerance = settings.tolerance
            may_be_unmoved = gains[at] < least_moves(base[1 + at], self.scale)[1]
            loose = [it for it in _LOOSE_TOLERANCES if may_be_unmoved and it > tolerance >= 0.01]
            loose = loose if settings.estimator == "auto" else []
            for aim in (*loose, tolerance):
                if aim != tolerance and at in fits and self._is_moved(fits[at], at):
                    continue
                own = replace(query, focus=1 + at, first_look=query.first_look and not fits)
                aimed = replace(cast(Settings, settings), tolerance=aim)
                for fits[at] in super().rounds(game, own, aimed, calls, seed):
                    yield self._gathered(fits, fits[at])
                if fits[at].exact or settings.estimator != "auto":  # its fit has no focus
                    return
                if self._origin(fits[at], at) in _UNMOVED:
                    break
            fitted_at[at] = counter.asked

    def verdict(
        self, error: float, results: Sequence[Attributions], settings: MethodSettings, budget: int
    ) -> tuple[bool, Note | None]:
        """Judge by the worst of the statements that depend on the context."""
        [found] = results
        held = [1 + at for at in range(self.count) if self._origin(found, at) not in _UNMOVED]
        errors = (relative_error(found.values[:, at], found.stderr[:, at] ** 2) for at in held)
        return super().verdict(max(errors, default=0.0), results, settings, budget)

    def _origin(self, found: Attributions, at: int) -> str:
        values, base = found.values[:, 1 + at], float(found.base[1 + at])
        return origin_of(values, found.stderr[:, 1 + at], base, base + values.sum(), self.scale)

    def _is_moved(self, found: Attributions, at: int) -> bool:
        return self._origin(found, at) in ("context", "opposed")

    def _gathered(self, fits: Mapping[int, Attributions], latest: Attributions) -> Attributions:
        """Take each statement's columns from its own fit, or from the latest until it has one."""
        each = [latest if latest.exact else fits.get(at, latest) for at in range(self.count)]
        owner = np.r_[-1, range(self.count), self.statement_of]
        values, stderr = latest.values.copy(), latest.stderr.copy()
        for at, fit in enumerate(each):
            own = owner == at
            values[:, own], stderr[:, own] = fit.values[:, own], fit.stderr[:, own]
        statements = slice(1, 1 + self.count)
        values[:, 0] = values[:, statements].sum(axis=1)
        # The statements' errors may be related. Any one fit shows how much, since it has the
        # variance of their sum too.
        of_sums = sum((fit.stderr[:, 0] ** 2).sum() for fit in fits.values())
        of_parts = sum((fit.stderr[:, statements] ** 2).sum() for fit in fits.values())
        related = np.clip(of_sums / (of_parts or 1), 1, self.count)
        stderr[:, 0] = np.sqrt(related * (stderr[:, statements] ** 2).sum(axis=1))
        own_fields = {it.name: getattr(latest, it.name) for it in fields(Attributions)}
        return replace(
            StatementAttributions(**own_fields, fits=tuple(each)),
            values=values,
            stderr=stderr,
            is_unreliable=any(fit.is_unreliable for fit in each),
            knows_top=any(fit.knows_top for fit in each),
            draft=next((fit.draft for fit in each if fit.draft), None),
            shortcuts=tuple(dict.fromkeys(use for fit in each for use in fit.shortcuts)),
        )


def statement_of(outcome: Outcome, scale: str) -> Statement:
    """Read an outcome as a statement that has no place in the answer yet."""
    return Statement(0, 0, "", outcome.base, outcome.score, outcome.chunks, scale)


def as_answer(
    scorer: AnswerScorer, was_given: bool, found: Explanation, checks: Mapping[int, Checks]
) -> AnswerExplanation:
    """Turn an explanation with an outcome for each of a scorer's outputs into one of its answer."""
    answer, (whole, *others) = scorer.answer, found.outcomes
    statements = tuple(
        replace(
            statement_of(others[at], scorer.scale),
            **span._asdict(),
            text=span.of(answer.text),
            **vars(checks.get(at, Checks())),
        )
        for at, span in enumerate(answer.statements)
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
        read = {
            span.of(found.text).casefold() for span in words(found.text, Span(0, len(found.text)))
        }
        statements = tuple(_with_unsourced(it, answer.text, pieces, read) for it in statements)
    parts = zip(*(statement.chunks for statement in statements), strict=True)
    chunks = tuple(map(_with_summed_children, whole.chunks, parts))
    plain = replace(
        found,
        outcomes=(replace(whole, chunks=chunks),),
        kept=found.kept and _of_the_whole(found.kept),
        notes=(*found.notes, *_notes(found, statements, pieces, was_given)),
    )
    return AnswerExplanation(
        **vars(plain), answer=answer.text, statements=statements, was_given=was_given, pieces=pieces
    )


def _with_unsourced(statement: Statement, answer: str, pieces: Pieces, read: set[str]) -> Statement:
    """A statement may take its wording from a passage, and the fact that matters from nowhere."""
    if statement.origin != "context":
        return statement
    (starts, ends), found = np.transpose(pieces.spans), []
    every = [
        it
        for it in words(answer, Span(statement.start, statement.end))
        if it.of(answer)[0].isalnum()
    ]
    for at, span in enumerate(every):
        word, own = span.of(answer), (starts < span.end) & (ends > span.start)
        is_name = at > 0 and len(word) > 1 and word[0].isupper()
        is_new = word.casefold() not in read and (is_name or any(map(str.isdigit, word)))
        if is_new and (pieces.score - pieces.base)[own].sum() < MOVED[LOG_PROBABILITY]:
            found.append(span)
    return replace(statement, unsourced=tuple(found))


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
