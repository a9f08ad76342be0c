"""Hugging Face sequence classifiers, plain and zero-shot."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from chunkwise.attribution.game import Floats
from chunkwise.errors import InputError, ModelError, describe
from chunkwise.models.answers import read_answer
from chunkwise.models.base import ModelInfo, Reading, Tally, TextModel
from chunkwise.models.network import Network, as_floats
from chunkwise.models.outputs import Kind, Outputs
from chunkwise.models.token_reading import TokenReading
from chunkwise.models.tokenization import Tokenizer
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import encodable


@dataclass(frozen=True, eq=False)
class Head:
    """How the network's logits become the labels' outputs."""

    labels: tuple[str, ...]
    kind: Kind
    # Zero-shot: a hypothesis for each label, and the mix of the logits that is its entailment.
    hypotheses: tuple[str, ...] = ()
    entailment: Floats | None = None

    def outputs(self, logits: Floats) -> Outputs:
        """From logits of shape (texts, sequences a text, logits)."""
        values = logits[:, 0] if self.entailment is None else logits @ self.entailment
        if values.shape[1] != len(self.labels):
            raise ModelError(
                f"The model gives {values.shape[1]} logits, but there are {len(self.labels)} "
                "labels; name one label for each."
            )
        return Outputs(self.labels, self.kind, values)

    def pulled_back(self, slopes: Floats) -> Floats:
        """Slopes by output (texts, labels) as slopes by logit (texts, sequences, logits)."""
        return slopes[:, None] if self.entailment is None else slopes[..., None] * self.entailment


class TransformerModel(TextModel):
    def __init__(self, network: Network, tokenizer: Tokenizer, head: Head, info: ModelInfo) -> None:
        self.network, self.tokenizer, self.head, self.info = network, tokenizer, head, info
        offered = (*tokenizer.fillers, "delete")
        self.removals = tuple(rule for rule in ("unk", "delete", "mask") if rule in offered)
        # An encoder-decoder embeds the text twice, so it has no one path to integrate along.
        self.has_gradients = not getattr(network.module.config, "is_encoder_decoder", False)
        if network.module.dtype in (torch.float16, torch.bfloat16):
            self.precision = 0.1

    def borrowed(self) -> AbstractContextManager[object]:
        return self.network.borrowed()

    def predict(self, inputs: Sequence[ModelInput], tally: Tally) -> Outputs:
        logits = []
        for item in inputs:
            sequences = [self.tokenizer.plain(item, each) for each in self._hypotheses(item)]
            logits.append(self.network.logits(sequences, lambda _: None))
            tally(1)
        return self.head.outputs(np.array(logits))

    def read(self, document: Document, tally: Tally) -> Reading:
        hypotheses = self._hypotheses(document.input())
        encodings = [self.tokenizer.encode(document, each) for each in hypotheses]
        return TokenReading(self, document, encodings, tally)

    def fits(self, document: Document) -> bool:
        item = document.input()
        return all(self.tokenizer.fits(item, each) for each in self._hypotheses(item))

    def check_call(self, item: ModelInput, tally: Tally) -> Outputs:
        """A call that shares no code with the game, to check it against."""
        with torch.no_grad():
            logits = [
                as_floats(self.network.forward(self._tensors(item, each)))[0]
                for each in self._hypotheses(item)
            ]
        tally(1)
        return self.head.outputs(np.array([logits]))

    def _tensors(self, item: ModelInput, hypothesis: str | None) -> dict[str, torch.Tensor]:
        encoded = self.tokenizer.call(item, hypothesis, return_tensors="pt")
        return dict(encoded.to(self.network.module.device))

    def _hypotheses(self, item: ModelInput) -> Sequence[str | None]:
        if self.head.hypotheses and not isinstance(item, str):
            raise InputError("A zero-shot model takes one text, not a pair; join the two.")
        return self.head.hypotheses or [None]


class PipelineModel(TransformerModel):
    """Checked against the pipeline itself, which may do more than tokenize and classify."""

    def __init__(self, model: TransformerModel, pipeline: Any, keywords: dict[str, Any]) -> None:
        super().__init__(model.network, model.tokenizer, model.head, model.info)
        self._pipeline = pipeline
        self._keywords = keywords

    def check_call(self, item: ModelInput, tally: Tally) -> Outputs:
        sides = [encodable(side) for side in ([item] if isinstance(item, str) else item)]
        given = sides[0] if len(sides) == 1 else {"text": sides[0], "text_pair": sides[1]}
        try:
            answer = self._pipeline([given], **self._keywords)
        except Exception as error:
            raise ModelError(
                f"The pipeline failed ({describe(error)}); check that it runs on its own."
            ) from error
        tally(1)
        if self.head.hypotheses:
            return read_answer(answer, 1, "probabilities", self.head.labels)
        names = tuple(name for _, name in sorted(self.network.module.config.id2label.items()))
        return self.head.outputs(read_answer(answer, 1, "scores", names).values[:, None])
