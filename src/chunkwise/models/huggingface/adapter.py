"""A PEFT adapter as it was saved: its base, the head that it brings, and its own weights."""

import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import AutoConfig

from chunkwise.errors import ModelError, brief, listed, needing
from chunkwise.models.huggingface.source import ADAPTER_CONFIG, ASK_IT, Source, untrained_head

_WHOLE_MODELS = ("model.safetensors*", "pytorch_model.bin*")
_PREFIX = "base_model."
# The last layer of each family's head, whose rows are the labels.
_LAST_LAYERS = (
    "classifier",
    "score",
    "logits_proj",
    "classifier.out_proj",
    "classification_head.out_proj",
)


@dataclass(frozen=True)
class Adapter:
    source: Source
    settings: dict[str, Any]
    shapes: dict[str, list[int]]  # of its weights, by the names that they have in the base

    @classmethod
    def at(cls, source: Source, allow_pickle: bool) -> "Adapter | None":
        """A folder that holds a whole model as well is left to transformers."""
        if any(any(Path(source.path).glob(pattern)) for pattern in _WHOLE_MODELS):
            return None
        if (settings := source.file(ADAPTER_CONFIG)) is None:
            return None
        if weights := source.file("adapter_model.safetensors"):
            with safe_open(weights, "pt") as saved:
                shapes = {key: saved.get_slice(key).get_shape() for key in list(saved.keys())}
        elif (weights := source.file("adapter_model.bin")) and allow_pickle:
            tensors = torch.load(weights, "cpu", weights_only=True)
            shapes = {key: list(tensor.shape) for key, tensor in tensors.items()}
        elif weights:
            raise ModelError(
                f"The adapter {source.name} has pickled weights. If you trust them, pass "
                "--allow-pickle (allow_pickle=True)."
            )
        else:
            raise ModelError(f"{source.name} has no adapter_model.safetensors; copy it again.")
        own = {key.removeprefix(_PREFIX).removeprefix("model."): it for key, it in shapes.items()}
        return cls(source, json.loads(settings.read_bytes()), own)

    @property
    def has_tokenizer(self) -> bool:
        return self.source.file("tokenizer_config.json") is not None

    def has(self, weight: str) -> bool:
        return weight in self.shapes

    def base(self, generative: bool) -> Source:
        task, name = self.settings.get("task_type"), self.settings.get("base_model_name_or_path")
        tasks = ("CAUSAL_LM", "SEQ_2_SEQ_LM") if generative else ("SEQ_CLS",)
        if task not in (None, *tasks):
            if generative:
                raise ModelError(
                    f"{self.source.name} is an adapter for {task}, so it cannot answer a prompt; "
                    "leave the prompt out."
                )
            raise untrained_head(self.source.name, ASK_IT if str(task).endswith("_LM") else "")
        try:
            base = Source.of(name, self.settings.get("revision")) if name else None
        except ModelError:
            base = None
        if base is None or base.file("config.json") is None:
            raise ModelError(
                f"{self.source.name} is an adapter of {brief(name, 200)}, which is not to be "
                f"found. Set base_model_name_or_path in its {ADAPTER_CONFIG} to the base model's "
                "name or folder."
            )
        return base

    def config_for(self, base: Source, generative: bool) -> Any:
        """PEFT saves neither the number of labels nor their names, though users may."""
        config = (self.source if self.source.file("config.json") else base).load(AutoConfig)
        rows = [self.shapes[key][0] for it in _LAST_LAYERS if self.has(key := f"{it}.weight")]
        if rows and rows[0] != config.num_labels and not generative:
            config.id2label = {at: f"LABEL_{at}" for at in range(rows[0])}
            config.label2id = {name: at for at, name in config.id2label.items()}
        return config

    def without(self, missing: list[str]) -> ModelError:
        return untrained_head(
            self.source.name,
            f" Neither the adapter nor its base has {listed(sorted(missing), 3)}; train it with "
            'task_type="SEQ_CLS", and with any other new layer in modules_to_save.',
        )

    def applied(self, module: Any, tokenizer: Any) -> Any:
        with needing("A PEFT adapter", "peft"):
            from peft import PeftModel

        if self.has_tokenizer and len(tokenizer) > len(module.get_input_embeddings().weight):
            module.resize_token_embeddings(len(tokenizer))  # as PEFT's own Auto classes do
        folder = os.path.dirname(self.source.file(ADAPTER_CONFIG) or "")
        with warnings.catch_warnings():
            # Otherwise an adapter of another base is passed over, and the base answers alone.
            warnings.filterwarnings("error", ".*missing adapter keys")
            return PeftModel.from_pretrained(module, folder, torch_device="cpu")
