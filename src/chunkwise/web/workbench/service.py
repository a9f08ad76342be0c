"""The one model that is served, with the defaults and the bounds of a question to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chunkwise.errors import InputError
from chunkwise.models.base import TextModel
from chunkwise.text.document import Document, ModelInput
from chunkwise.web.limits import Refusal


@dataclass(frozen=True)
class Service:
    model: TextModel
    defaults: Mapping[str, Any]  # of every option in ``Settings``
    most_characters: int
    most_calls: int

    @cached_property
    def digests(self) -> dict[str, str | None]:
        """A large model takes a while to digest, so that is done once, and only if needed."""
        return self.model.provenance.digests()

    def question(self, fields: Mapping[str, Any]) -> tuple[ModelInput, dict[str, Any]]:
        """Return ``cw.explain``'s text and its other arguments, from a request's fields."""
        options = {**self.defaults, **fields}
        text, pair = options.pop("text"), options.pop("pair", None)
        self.check_size(Document.of(given := text if pair is None else (text, pair)))
        return given, options

    def check_size(self, document: Document) -> None:
        if (size := sum(end - start for start, end in document.parts)) > self.most_characters:
            raise Refusal(
                413,
                f"The text has {size:,} characters and this server takes {self.most_characters:,}. "
                "Explain it in parts, or start the server with a higher --max-characters.",
            )

    def check_cost(self, calls: int) -> None:
        if calls > self.most_calls:
            raise InputError(
                f"That could take {calls:,} model calls and this server allows "
                f"{self.most_calls:,}. Use larger chunks or a lower budget, or start the server "
                "with a higher --max-calls."
            )
