"""A classifier that was exported to ONNX, run by ONNX Runtime with no torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from transformers import AutoConfig

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError, describe, listed
from chunkwise.models.base import ModelInfo, TextModel
from chunkwise.models.huggingface.folders import onnx_graphs
from chunkwise.models.huggingface.heads import details_of, head_of, window_within
from chunkwise.models.huggingface.masker import TokenModel
from chunkwise.models.huggingface.source import Source, is_language_model, loading, untrained_head
from chunkwise.models.huggingface.tokenization import Filled, Tokenizer, Tokens
from chunkwise.models.masker import NOT_COUNTED, BatchCounter
from chunkwise.models.options import ModelOptions

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
# These count positions from past their padding token, which costs them two.
_COUNTING_PAST_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")
_WRAP_IT = "wrap it in a function of a list of texts"


def onnx_model(name: str, _: str | None, options: ModelOptions) -> TextModel:
    graphs = onnx_graphs(name)
    file = next((graph for graph in graphs if graph.name == "model.onnx"), graphs[0])
    # Exporters put the graph beside the configuration, or in a folder onnx below it.
    folders = [it for it in file.absolute().parents[:2] if (it / "config.json").is_file()]
    if not folders or (folders[0] != file.absolute().parent and file.parent.name != "onnx"):
        raise ModelError(
            f"There is no config.json beside {file}. Save the model's configuration and tokenizer "
            f"there; or if it is not a transformer, {_WRAP_IT}."
        )
    source = Source.of(str(folders[0]), None)
    with loading(name):
        config, tokenizer = source.load(AutoConfig), source.tokenizer()
    if is_language_model(config.architectures):
        raise ModelError(
            f"{name} is a language model, and ONNX serves only for classifiers. Give the original "
            "with `prompt=` and `labels=`."
        )
    graph = _Graph(name, file, config.pad_token_id or 0)
    positions = getattr(config, "max_position_embeddings", 0)
    if config.model_type in _COUNTING_PAST_PADDING:
        positions -= 2
    window = window_within(graph.width or max(positions, 0), tokenizer, options.window)
    template, readout = head_of(config, options)
    windowed = Tokenizer(tokenizer, window, config.pad_token_id)
    graph.detect_softmax([windowed.plain(Filled((text,))) for text in ("", "A short text.")])
    details = (("outputs", readout.kind), ("file", file.name), *details_of(window, options))
    return TokenModel(template, windowed, graph, readout, ModelInfo(name, details=details))


class _Graph:
    """An ONNX session. It gets one text at a time, since dynamic int8 scales by the whole batch."""

    def __init__(self, name: str, file: Path, pad_id: int) -> None:
        self._pad_id, self._gives_probabilities = pad_id, False
        self._session = session = _session(file)
        self._inputs = {it.name: _TYPES.get(it.type, np.bool_) for it in session.get_inputs()}
        if "input_ids" not in self._inputs or not set(self._inputs) <= set(_INPUTS):
            raise ModelError(f"{name} takes {listed(self._inputs)}, and not tokens; {_WRAP_IT}.")
        [width] = [it.shape[-1] for it in session.get_inputs() if it.name == "input_ids"]
        self.width = width if isinstance(width, int) else None  # if the export fixed it
        outputs = [it.name for it in session.get_outputs()]
        self._output = "logits" if "logits" in outputs else outputs[0]
        self._headless = untrained_head(
            name, f" It gives {listed(outputs)}; if your own head follows, {_WRAP_IT}."
        )
        if "embedding" in self._output or "pooler" in self._output:
            raise self._headless

    def detect_softmax(self, samples: list[Tokens]) -> None:
        """Find out whether the export ends in a softmax, whose logarithm then serves as logits."""
        found = self.logits(samples, NOT_COUNTED)
        adds_up = np.allclose(found.sum(axis=1), 1, atol=1e-4) and found.shape[1] > 1
        self._gives_probabilities = bool(adds_up and (found >= 0).all())
        if self._output != "logits" and not adds_up and ((found >= 0) & (found <= 1)).all():
            raise ModelError(
                f"It is not clear that the ONNX output {self._output!r} holds logits; {_WRAP_IT}."
            )

    def logits(self, sequences: Sequence[Tokens], counter: BatchCounter) -> Floats:
        rows = []
        for tokens in sequences:
            counter.before_batch()
            try:
                [[row]] = self._session.run([self._output], self._feed(tokens))
            except Exception as error:
                raise ModelError(
                    f"The model failed ({describe(error)}). Check that the tokenizer is the "
                    "model's own; if it reads fewer tokens than it says, state its `window=`."
                ) from error
            if np.ndim(row) != 1:
                raise self._headless
            rows.append(row)
            counter.count(1)
        found = np.array(rows, np.float64)
        if self._gives_probabilities:
            return np.log(np.maximum(found, np.finfo(np.float32).tiny))
        return found

    def _feed(self, tokens: Tokens) -> dict[str, Any]:
        ids, padding = tokens.ids, (0, (self.width or len(tokens.ids)) - len(tokens.ids))
        known = {
            "input_ids": np.pad(ids, padding, constant_values=self._pad_id),
            "attention_mask": np.pad(np.ones_like(ids), padding),
            "token_type_ids": np.pad(0 * ids if tokens.types is None else tokens.types, padding),
            "position_ids": np.arange(len(ids) + padding[1]),
        }
        return {name: known[name][None].astype(kind) for name, kind in self._inputs.items()}


def _session(file: Path) -> Any:
    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # its errors are raised as well
    threads = os.environ.get("OMP_NUM_THREADS", "")  # which Ray sets for each worker
    settings.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    try:
        return onnxruntime.InferenceSession(file, settings, ["CPUExecutionProvider"])
    except Exception as error:
        raise ModelError(f"Could not read {file} ({describe(error)}); export it again.") from error
