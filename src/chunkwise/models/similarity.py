"""A retriever as a model of pairs: two texts are embedded apart, and scored by their cosine."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import ChunkwiseError, InputError, ModelError, brief, describe, listed
from chunkwise.models.answers import epsilon_of
from chunkwise.models.base import ModelInfo
from chunkwise.models.function import BATCH_SIZE, OpaqueModel, awaited
from chunkwise.models.identity import digest
from chunkwise.models.masker import BatchCounter, Masker, Predict
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Outputs
from chunkwise.models.provenance import Provenance
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span

Embed = Callable[[list[str]], object]
Pair = tuple[str, str]  # a query and a passage

_LABELS = ("similarity",)
_QUERY_NAMES = ("query", "question")
_MOST_BYTES = 2**26  # of the vectors that one explanation keeps
_TAKES = 'give a pair, or a dict of two texts such as {"query": …, "passage": …}'
# The vectors of the explanation that is under way, for each model's sides.
_KEPT: ContextVar[Mapping[object, "_Vectors"] | None] = ContextVar("kept vectors", default=None)


class Side:
    """How queries or passages are embedded, and how much of one is read.

    ``embed`` itself puts ``prompt`` before each text, where it takes up some of the window.
    """

    def __init__(self, embed: Embed, options: ModelOptions, prompt: str = "") -> None:
        self.embed, self.prompt = embed, prompt
        self.window = _Window("", "scores", options, BATCH_SIZE)

    def alone(self, text: str) -> Document:
        prompted = self.prompt + text
        return Document(prompted, (Span(0, len(prompted)),))


class _Window(OpaqueModel):
    """What is read of one text. It is never asked for a score."""

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        raise NotImplementedError


class SimilarityModel(OpaqueModel):
    """The cosine of a query's embedding and a passage's. The two sides may be one object."""

    def __init__(self, name: str, query: Side, passage: Side, options: ModelOptions) -> None:
        self._sides, self._batch_size = (query, passage), options.batch_size or BATCH_SIZE
        self.traits = passage.window.traits
        details = [("outputs", "similarity")]
        named = {"": query} if query is passage else {"query ": query, "document ": passage}
        for whose, side in named.items():
            found = {"window": dict(side.window.info.details).get("window"), "prompt": side.prompt}
            details += [(whose + what, it) for what, it in found.items() if it]
        self.info = ModelInfo(name, options.revision, tuple(details))

    def check_input(self, document: Document) -> None:
        self._pair(document.input())

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        """Start with no vectors, since a recheck asks whether the embeddings have changed."""
        return self._scores(self._new_vectors(), inputs, counter)

    def read(self, document: Document) -> Masker:
        own = self._new_vectors()

        def predict(inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
            return self._scores((_KEPT.get() or {}).get(self._sides, own), inputs, counter)

        return _PairMasker(document, self._sides_of(document), predict, self._batch_size)

    def fits(self, document: Document) -> bool:
        sides = zip(self._sides_of(document), document.parts, strict=True)
        return all(side.window.fits(side.alone(part.of(document.text))) for side, part in sides)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Share vectors among an explanation's games. By the next, the model may have changed."""
        token = _KEPT.set({self._sides: self._new_vectors(), **(_KEPT.get() or {})})
        try:
            yield
        finally:
            _KEPT.reset(token)

    def _new_vectors(self) -> "_Vectors":
        return _Vectors(self._sides, self._batch_size, self.traits.precision)

    def _scores(
        self, vectors: "_Vectors", inputs: Sequence[ModelInput], counter: BatchCounter
    ) -> Outputs:
        pairs, cosines = list(map(self._pair, inputs)), []
        for start in range(0, len(pairs), self._batch_size):
            cosines.append(vectors.cosines(pairs[start : start + self._batch_size]))
            counter.count(len(cosines[-1]))
        return Outputs(_LABELS, "scores", np.concatenate(cosines)[:, None], epsilon=vectors.epsilon)

    def _sides_of(self, document: Document) -> tuple[Side, ...]:
        """Return the sides in the order of a document's parts."""
        given = document.input()
        is_reversed = isinstance(given, dict) and self._query_field(given) != next(iter(given))
        return self._sides[::-1] if is_reversed else self._sides

    def _pair(self, given: ModelInput) -> Pair:
        if isinstance(given, tuple):
            return given
        if not isinstance(given, dict):
            raise InputError(f"A similarity is between two texts; {_TAKES}.")
        if others := [name for name, value in given.items() if not isinstance(value, str)]:
            raise InputError(
                f"A similarity is between two texts, and the field {brief(others[0])} is not one; "
                f"{_TAKES}. Explain several passages one at a time."
            )
        if len(given) != 2:
            raise InputError(f"A similarity is between two texts, not {listed(given)}; {_TAKES}.")
        query = self._query_field(given)
        [passage] = (text for name, text in given.items() if name != query)
        return str(given[query]), str(passage)

    def _query_field(self, fields: Mapping[str, object]) -> str:
        named = [name for each in _QUERY_NAMES for name in fields if name.lower() == each]
        if not named and self._sides[0] is not self._sides[1]:
            raise InputError(
                f"This encoder reads queries and passages differently, and {listed(fields)} do "
                'not say which is which; name one field "query".'
            )
        return named[0] if named else next(iter(fields))


def from_function(embed: Any, name: str | None, options: ModelOptions) -> SimilarityModel:
    side = Side(embed, options)
    name = name or getattr(embed, "__name__", None) or type(embed).__name__
    model = SimilarityModel(name, side, side, options)
    model.provenance = Provenance(code=embed)
    return model


class _PairMasker(Masker):
    """Each side has a window to itself, unlike the sides of a pair that a classifier reads."""

    def __init__(
        self, document: Document, sides: Sequence[Side], predict: Predict, batch_size: int
    ) -> None:
        seen = document
        # For each part: the masker of it alone, and how far its spans lie from the document's.
        self._alone: list[tuple[Masker, int]] = []
        for at, (side, part) in enumerate(zip(sides, document.parts, strict=True)):
            masker = side.window.read(side.alone(part.of(document.text)))
            offset = part.start - len(side.prompt)
            start, end = (max(edge + offset, part.start) for edge in masker.seen.parts[0])
            seen = seen.with_part(at, Span(start, end))
            self._alone.append((masker, offset))
        super().__init__(document, seen, predict, batch_size)
        is_checked = not any(side.window.reads_past_window for side in sides)
        self.knows_tokens = is_checked and any(it.knows_tokens for it, _ in self._alone)
        self.has_tokenizer = all(it.has_tokenizer for it, _ in self._alone)

    def tokens(self, spans: Sequence[Span]) -> list[Span]:
        found = []
        for (masker, offset), part in zip(self._alone, self.seen.parts, strict=True):
            inside = [it for it in spans if part.start <= it.start < part.end]
            tokens = masker.tokens([Span(start - offset, end - offset) for start, end in inside])
            found += [Span(max(start + offset, part.start), end + offset) for start, end in tokens]
        return found

    def plain(self, counter: BatchCounter) -> Outputs:
        given = self.document if self.knows_tokens else self.seen
        return self._predict([given.input()], counter)


class _Vectors:
    """The unit vectors of the texts most lately used, so that none is embedded twice.

    The exception is a pair that comes again, which is how an explanation looks for noise. Its
    explained side is embedded afresh. If that moves the cosine then nothing more is reused, since
    one noisy vector of a held side would shift every score unseen.
    """

    def __init__(self, sides: tuple[Side, Side], batch_size: int, precision: float) -> None:
        self._sides, self._batch_size, self._precision = sides, batch_size, precision
        self._kept = OrderedDict[tuple[Side, bytes], Floats]()
        self._cosines: dict[bytes, float] = {}  # of each pair so far, by its digest
        self._first: Pair | None = None
        self._varying: set[int] = set()  # the sides that have had more than one text
        self._is_noisy, self._size = False, 0
        self.epsilon = 0.0

    def cosines(self, pairs: list[Pair]) -> Floats:
        first = self._first = self._first or pairs[0]
        self._varying |= {at for pair in pairs for at in (0, 1) if pair[at] != first[at]}
        keys = [digest(pair) for pair in pairs]
        repeated = [pair for pair, key in zip(pairs, keys, strict=True) if key in self._cosines]
        for at in self._varying or (0, 1):
            for pair in repeated:
                self._kept.pop((self._sides[at], digest(pair[at])), None)
        look_up = self._embedded if self._is_noisy else self._recalled
        queries, passages = (
            look_up(side, [pair[at] for pair in pairs]) for at, side in enumerate(self._sides)
        )
        cosines: Floats = np.einsum("ij,ij->i", queries, passages)
        for key, cosine in zip(keys, cosines.tolist(), strict=True):
            before = self._cosines.setdefault(key, cosine)
            self._is_noisy |= abs(cosine - before) > self._precision * max(abs(before), 1e-3)
        return cosines

    def _recalled(self, side: Side, texts: list[str]) -> Floats:
        kept, keys = self._kept, {text: (side, digest(text)) for text in texts}
        if new := [text for text, key in keys.items() if key not in kept]:
            for text, vector in zip(new, self._embedded(side, new), strict=True):
                kept[keys[text]] = vector.copy()  # a view would keep its whole batch in memory
        for key in keys.values():
            kept.move_to_end(key)
        vectors = np.array([kept[keys[text]] for text in texts])
        # A held side is used in every batch, and so is never the oldest.
        while len(kept) > max(_MOST_BYTES // vectors[0].nbytes, 3 * self._batch_size):
            kept.popitem(last=False)
        return vectors

    def _embedded(self, side: Side, texts: list[str]) -> Floats:
        try:
            answer = awaited(side.embed(list(texts)))
        except ChunkwiseError:
            raise
        except Exception as error:
            raise ModelError(
                f"The model failed ({describe(error)}). It is given lists of up to "
                f"{self._batch_size} texts to embed, and one may be empty."
            ) from error
        vectors = _unit_vectors(answer, texts)
        self._size = self._size or vectors.shape[1]
        if vectors.shape[1] != self._size:
            raise ModelError(
                f"The model gave embeddings of {self._size:,} numbers and then of "
                f"{vectors.shape[1]:,}; a text's embedding must not depend on the rest of the list."
            )
        self.epsilon = max(self.epsilon, epsilon_of(answer))
        return vectors


def _unit_vectors(answer: Any, texts: list[str]) -> Floats:
    """Read one embedding for each text. A vector of zeros stays so, and has a cosine of 0."""
    try:
        rows = answer.toarray() if hasattr(answer, "toarray") else answer  # if it is sparse
        rows = rows.detach().cpu().double().numpy() if hasattr(rows, "detach") else rows
        vectors = np.array(rows, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError):
        vectors = np.empty(0)
    if vectors.ndim != 2 or len(vectors) != len(texts) or vectors.shape[1] < 2:
        raise ModelError(
            f"The model returned {brief(answer)} for a list of {len(texts):,}; it must return one "
            'embedding for each text. If it scores pairs itself, set `outputs="scores"`.'
        )
    if not (are_finite := np.isfinite(vectors).all(axis=1)).all():
        raise ModelError(
            f"The embedding of {brief(texts[int(are_finite.argmin())])} holds NaN or infinity; "
            "give zeros for a text that has none."
        )
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))
