"""A Hugging Face classifier is an input template, a tokenizer, a network and a read-out."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from chunkwise.errors import ModelError, describe
from chunkwise.models.answers import read_answer
from chunkwise.models.base import ModelInfo, TextModel, Traits
from chunkwise.models.huggingface.cost import seconds_a_pass
from chunkwise.models.huggingface.drafter import Drafter
from chunkwise.models.huggingface.masker import Stages, TokenMasker
from chunkwise.models.huggingface.network import as_floats
from chunkwise.models.huggingface.products import products_for
from chunkwise.models.huggingface.template import ZeroShot
from chunkwise.models.masker import Masker
from chunkwise.models.outputs import CountCalls, Outputs
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import encodable


class TransformerModel(TextModel):
    def __init__(self, stages: Stages, info: ModelInfo) -> None:
        self.stages = replace(stages, products=products_for(stages.network.module))
        self.info = info
        self._drafters: list[Drafter] = []  # while it is borrowed; its copies share the list
        self.network, self.tokenizer, self.head = stages.network, stages.tokenizer, stages.readout
        # An encoder-decoder embeds the text twice, so it has no one path to integrate along.
        embeds_twice = getattr(self.network.module.config, "is_encoder_decoder", False)
        self.traits = Traits(
            removals=self.tokenizer.removals,
            has_gradients=not (embeds_twice or self.network.is_quantized),
            is_smooth=True,
        )
        if dtype := self.network.half_precision:
            self.traits = self.traits.in_half_precision(torch.finfo(dtype).eps)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with self.network.borrowed():
            self._drafters.append(Drafter(self.network, self.stages.may_round))
            try:
                yield
            finally:
                self._drafters.pop()

    @property
    def lanes(self) -> int:
        return self.network.policy.lanes

    def held(self) -> AbstractContextManager[object]:
        return self.network.held()

    def predict(self, inputs: Sequence[ModelInput], tally: CountCalls) -> Outputs:
        return self.stages.predict(inputs, tally)

    def seconds(self, document: Document) -> float | None:
        return None if self.network.is_quantized else seconds_a_pass(self.network.module, document)

    def read(self, document: Document) -> Masker:
        drafters = self._drafters
        return TokenMasker(
            document, self.stages, self.check_call, lambda: next(iter(drafters), None)
        )

    def fits(self, document: Document) -> bool:
        return all(map(self.tokenizer.fits, self.stages.template.fill(document.input())))

    def check_call(self, item: ModelInput, tally: CountCalls) -> Outputs:
        """Make a call that shares no code with the game, to check it against."""
        logits = []
        for filled in self.stages.template.fill(item):
            encoded = self.tokenizer.call(filled, return_tensors="pt")
            with torch.no_grad():
                found = self.network.forward(dict(encoded.to(self.network.module.device)))
            logits.append(as_floats(found)[0])
        tally(1)
        return self.head.outputs(np.array([logits]))


class PipelineModel(TransformerModel):
    """This is checked against the pipeline itself, which may do more than tokenize and classify.

    ``limit`` is a length past which the pipeline, left to itself, would fail or would read more
    than the caller asked for. Only a text that is longer is cut for it.
    """

    def __init__(
        self, model: TransformerModel, pipeline: Any, keywords: dict[str, Any], limit: int | None
    ) -> None:
        super().__init__(model.stages, model.info)
        self.traits = model.traits
        self._pipeline, self._keywords, self._limit = pipeline, keywords, limit

    def check_call(self, item: ModelInput, tally: CountCalls) -> Outputs:
        keywords, template = self._keywords, self.stages.template
        if self._limit and not all(map(self.tokenizer.fits, filled := template.fill(item))):
            if isinstance(template, ZeroShot):  # this pipeline cannot be told where to cut
                return super().check_call(item, tally)
            keywords = keywords | {"truncation": filled[0].truncation, "max_length": self._limit}
        sides = [encodable(side) for side in ([item] if isinstance(item, str) else item)]
        given = sides[0] if len(sides) == 1 else {"text": sides[0], "text_pair": sides[1]}
        try:
            answer = self._pipeline([given], **keywords)
        except Exception as error:
            raise ModelError(
                f"The pipeline failed ({describe(error)}); check that it runs on its own."
            ) from error
        tally(1)
        if isinstance(template, ZeroShot):
            return read_answer(answer, 1, "probabilities", self.head.labels)
        names = tuple(name for _, name in sorted(self.network.module.config.id2label.items()))
        scores = read_answer(answer, 1, "scores", names).values
        logits = scores if "function_to_apply" in keywords else self.head.undone(scores)
        return self.head.outputs(logits[:, None])
