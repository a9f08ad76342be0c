"""A Hugging Face classifier in torch: its calls, their cost, and its gradients."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from chunkwise.arrays import Floats, Masks
from chunkwise.errors import InputError, ModelError, describe
from chunkwise.models.answers import read_answer
from chunkwise.models.base import ModelInfo, Timed
from chunkwise.models.huggingface.anatomy import dtype_name, is_dispatched
from chunkwise.models.huggingface.device import is_out_of_memory, low_precision, matmul_mode_for
from chunkwise.models.huggingface.heads import Readout, Template
from chunkwise.models.huggingface.masker import TokenMasker, TokenModel, logits_of_inputs
from chunkwise.models.huggingface.network import Network, as_floats
from chunkwise.models.huggingface.products import Products
from chunkwise.models.huggingface.tokenization import Tokenizer, Tokens
from chunkwise.models.masker import (
    BatchCounter,
    Declined,
    Differentiable,
    Draft,
    Drafting,
    Masked,
    Masker,
    Path,
    ShortcutUse,
)
from chunkwise.models.outputs import Outputs
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span, encodable

_OPERATIONS_A_SECOND = {"cpu": 7e10, "mps": 1e12}
_OPERATIONS_A_SECOND_ON_GPU = 1e13
_CHARACTERS_A_TOKEN = 4.5
_OVERHEAD_SECONDS = 1e-4  # for hiding chunks and making batches
# For DistilBERT in bfloat16: a pass's share of float32's time, and the values' relative error.
_COST_OF_ROUNDED, _ERROR_OF_ROUNDED = 0.5, 0.01


class TransformerModel(TokenModel[Network], Timed):
    """A sequence classifier in torch."""

    may_round = True  # drafts may compute in a lower precision than the network's

    def __init__(
        self,
        template: Template,
        tokenizer: Tokenizer,
        network: Network,
        readout: Readout,
        info: ModelInfo,
    ) -> None:
        super().__init__(template, tokenizer, network, readout, info)
        self._matmul_mode = matmul_mode_for(network.module)
        self._rounded: Products | None = None
        # An encoder-decoder embeds the text twice, so it has no one path to integrate along.
        embeds_twice = getattr(network.module.config, "is_encoder_decoder", False)
        self.traits = replace(self.traits, has_gradients=not (embeds_twice or network.is_quantized))
        if dtype := network.half_precision:
            self.traits = self.traits.in_half_precision(torch.finfo(dtype).eps)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with self.network.borrowed():
            try:
                yield
            finally:
                self._rounded = None  # its owner may train it before the next time

    @property
    def lanes(self) -> int:
        return self.network.policy.lanes

    def held(self) -> AbstractContextManager[object]:
        return self.network.held()

    def score(self, inputs: list[list[Tokens]], counter: BatchCounter) -> Outputs:
        with self._matmul_mode():
            return super().score(inputs, counter)

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        with self._matmul_mode():
            return super().predict(inputs, counter)

    def rounded(self) -> Products:
        """Return the coarser arithmetic of drafts, or raise ``Declined``."""
        network = self.network
        if not self.may_round:
            raise Declined("the model's precision was chosen")
        if not (dtype := low_precision(network.device)):
            raise Declined("this device has no quicker precision")
        if network.is_quantized or network.half_precision or network.module.dtype != torch.float32:
            raise Declined("the network does not compute in float32")
        if is_dispatched(network.module):
            raise Declined("the network is spread over several devices")
        self._rounded = self._rounded or Products(network.module, dtype, reorders=True)
        return self._rounded

    def seconds(self, document: Document) -> float | None:
        """Each token is multiplied by each weight once, except embeddings, which are looked up."""
        if self.network.is_quantized:
            return None
        module = self.network.module
        layers = (part for part in module.modules() if not isinstance(part, torch.nn.Embedding))
        weights = sum(it.numel() for part in layers for it in part.parameters(recurse=False))
        tokens = sum(part.end - part.start for part in document.parts) / _CHARACTERS_A_TOKEN
        speed = _OPERATIONS_A_SECOND.get(self.network.device.type, _OPERATIONS_A_SECOND_ON_GPU)
        return float(_OVERHEAD_SECONDS + 2 * weights * tokens / speed)

    def read(self, document: Document) -> Masker:
        return _NetworkMasker(document, self)

    def check_call(self, item: ModelInput, counter: BatchCounter) -> Outputs:
        """Make a call that shares no code with the game, to check it against."""
        logits = []
        for filled in self.template.fill(item):
            if filled.turns:
                inputs = self.network.collate([self.tokenizer.plain(filled)])
            else:
                encoded = self.tokenizer.call(filled, return_tensors="pt")
                inputs = dict(encoded.to(self.network.device))
            with torch.no_grad():
                found = self.network.forward(inputs)
            logits.append(as_floats(found)[0])
        counter.count(1)
        return self.readout.outputs(np.array([logits]))


class PipelineModel(TransformerModel):
    """A pipeline's classifier, checked against the pipeline itself, which may do more than that.

    ``limit`` is a length past which the pipeline, left to itself, would fail or would read more
    than the caller asked for. Only a text that is longer is cut for it.
    """

    def __init__(
        self, model: TransformerModel, pipeline: Any, keywords: dict[str, Any], limit: int | None
    ) -> None:
        super().__init__(model.template, model.tokenizer, model.network, model.readout, model.info)
        self.traits = model.traits
        self._pipeline, self._keywords, self._limit = pipeline, keywords, limit

    def check_call(self, item: ModelInput, counter: BatchCounter) -> Outputs:
        keywords, template = self._keywords, self.template
        filled = template.fill(item)
        # No pipeline takes a chat, and a zero-shot one cannot be told to read a field as text.
        if filled[0].turns or (filled[0].is_literal and template.hypotheses):
            return super().check_call(item, counter)
        if filled[0].is_literal:
            keywords = keywords | {"split_special_tokens": True}
        if self._limit and not all(map(self.tokenizer.fits, filled)):
            if template.hypotheses:  # a zero-shot pipeline cannot be told where to cut
                return super().check_call(item, counter)
            keywords = keywords | {"truncation": filled[0].truncation, "max_length": self._limit}
        sides = [encodable(side) for side in filled[0].sides[: 1 if template.hypotheses else 2]]
        given = sides[0] if len(sides) == 1 else {"text": sides[0], "text_pair": sides[1]}
        try:
            answer = self._pipeline([given], **keywords)
        except Exception as error:
            raise ModelError(
                f"The pipeline failed ({describe(error)}); check that it runs on its own."
            ) from error
        counter.count(1)
        if template.hypotheses:
            return read_answer(answer, 1, "probabilities", self.readout.labels)
        names = tuple(name for _, name in sorted(self.network.module.config.id2label.items()))
        scores = read_answer(answer, 1, "scores", names).values
        logits = scores if "function_to_apply" in keywords else self.readout.logits_from(scores)
        return self.readout.outputs(logits[:, None])


class _NetworkMasker(TokenMasker, Drafting, Differentiable):
    """The masker of a torch network, which adds draft passes and gradients."""

    _model: TransformerModel

    def plain(self, counter: BatchCounter) -> Outputs:
        return self._model.check_call(self.document.input(), counter)

    def shortcuts(self) -> tuple[ShortcutUse, ...]:
        return self._model.network.shortcuts

    def draft_passes(self, spans: Sequence[Span], removal: str) -> list[Draft]:
        model = self._model
        name = f"draft passes in {dtype_name(model.rounded().dtype)}"

        def score(inputs: list[list[Tokens]], counter: BatchCounter) -> Outputs:
            logits = partial(model.network.rounded_logits, model.rounded())
            return model.readout.outputs(logits_of_inputs(logits, inputs, counter))

        def hide(masks: Masks) -> Masked:
            real = self.hide(spans, removal, masks)
            # The name keeps a draft apart from the model's own score, in every cache.
            return Masked(real.inputs, lambda each: name.encode() + real.as_bytes(each), score)

        def costs(masks: Masks) -> Floats:
            real = self.costs(spans, removal, masks)
            return _COST_OF_ROUNDED * (np.ones(len(masks)) if real is None else real)

        return [Draft(name, _ERROR_OF_ROUNDED, hide, costs)]

    def path(
        self, spans: Sequence[Span], removal: str, scale: str, label: int, counter: BatchCounter
    ) -> Path:
        """Move the word embeddings of the spans from the baseline token's to the text's."""
        network, readout = self._model.network, self._model.readout
        if (token := self._model.tokenizer.baselines.get(removal)) is None:
            raise InputError(
                f"Integrated Gradients starts from the {removal} token, and this tokenizer has "
                'none; use `method="shap"`.'
            )
        sequences = self._owned(spans)
        baselines = [np.where(owner < 0, tokens.ids, token) for tokens, owner in sequences]
        # The backward pass keeps every layer's activations, hence half the usual batch.
        length = 2 * sum(map(len, baselines))

        @torch.inference_mode(False)
        @torch.enable_grad()
        def step(points: Floats, rows: list[int]) -> tuple[Floats, Floats]:
            # A share for each span and one for the fixed tokens: its gradient is the span's slope.
            shares = torch.tensor(points[rows], dtype=torch.float32, device=network.device)
            shares = shares[:, None].repeat(1, len(spans) + 1).requires_grad_()
            with _or_use_shap():
                by_sequence = [
                    network.forward_between(tokens, baseline, shares[:, owner])
                    for (tokens, owner), baseline in zip(sequences, baselines, strict=True)
                ]
            logits = torch.stack(by_sequence, dim=1)
            pull = readout.slopes_by_logit(readout.outputs(as_floats(logits)).slopes(scale, label))
            with _or_use_shap():
                [slopes] = torch.autograd.grad(logits, shares, torch.from_numpy(pull).to(logits))
            return as_floats(logits), as_floats(slopes)[:, :-1]

        def along(points: Floats) -> tuple[Outputs, Floats]:
            passes = network.in_passes(partial(step, points), [length] * len(points), counter)
            logits, slopes = zip(*(found for _, found in passes), strict=True)
            return readout.outputs(np.concatenate(logits)), np.concatenate(slopes)

        return along


@contextmanager
def _or_use_shap() -> Iterator[None]:
    """Advise SHAP on a failure. The network has scored this text, so the gradients are at fault."""
    try:
        yield
    except (ModelError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise ModelError(
            "Integrated Gradients cannot follow this model's gradients "
            f'({describe(error.__cause__ or error)}); use `method="shap"`, which needs none.'
        ) from error
