"""Fetching a classifier, a language model or a PEFT adapter from the hub or from a folder."""

import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
)

from chunkwise.errors import ModelError, brief, listed, needing
from chunkwise.models.huggingface.folders import ADAPTER_CONFIG, check_transformers_folder
from chunkwise.models.huggingface.pooled import PooledClassifier, is_pooled
from chunkwise.models.huggingface.source import (
    ASK_IT,
    GIVE_IT_A_HEAD,
    Source,
    is_language_model,
    loading,
    untrained_head,
)
from chunkwise.models.options import ModelOptions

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


def fetch(
    name: str, options: ModelOptions, encoder_only: bool = False, generative: bool = False
) -> tuple[Any, Any, str | None]:
    """Return the model, its tokenizer and its commit."""
    check_transformers_folder(name)
    source = Source.of(name, options.revision)
    with loading(name):
        adapter = None if encoder_only else Adapter.at(source, options.allow_pickle)
        base = adapter.base(generative) if adapter else source
        config = adapter.config_for(base, generative) if adapter else base.load(AutoConfig)
        is_bare = not generative and (encoder_only or is_pooled(config))
        is_misused = not (is_bare or generative) and is_language_model(config.architectures)
        if is_misused and not (adapter or source.is_offline):
            raise untrained_head(name, ASK_IT)  # before gigabytes are fetched
        module, missing = _network(base, config, options, is_bare, generative)
        if is_bare and not encoder_only:
            module = PooledClassifier.load(module, base.path, base.revision, base.is_offline)
        if missing := [key for key in missing if not (adapter and adapter.has(key))]:
            if is_bare:
                raise ModelError(
                    f"{name} lacks weights such as {min(missing)}; use another encoder."
                )
            if adapter and not generative:
                raise adapter.lacking(missing)
            if generative:
                raise _cannot_answer(name)
            raise untrained_head(name, ASK_IT if is_misused else _advice(source))
        tokenizer = (source if not adapter or adapter.has_tokenizer else base).tokenizer()
        if adapter:
            module = adapter.applied(module, tokenizer)
        module.config.name_or_path = source.path  # which transformers sets to an adapter's base
    return module, tokenizer, source.commit(ADAPTER_CONFIG if adapter else "config.json")


def _network(
    source: Source, config: Any, options: ModelOptions, is_bare: bool, generative: bool
) -> tuple[Any, list[str]]:
    """Return the network, and the weights that transformers has filled with random numbers."""
    if generative:
        kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    elif not is_bare and "TokenClassification" in str(config.architectures):
        raise untrained_head(source.name)
    else:
        kind = AutoModel if is_bare else AutoModelForSequenceClassification
    try:
        module, report = source.load(
            kind,
            config=config,
            use_safetensors=None if options.allow_pickle else True,
            dtype=options.dtype or "auto",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except (OSError, ValueError) as error:
        if generative and "Unrecognized configuration class" in str(error):
            raise _cannot_answer(source.name) from error
        if _is_only_onnx(source):
            raise ModelError(f"{source.name} is in ONNX, so {_download(source)}") from error
        raise
    missing = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    # Mean pooling has no use for a pooler.
    return module, [key for key in missing if not (is_bare and "pooler" in key)]


def _advice(source: Source) -> str:
    if source.file("config_setfit.json"):
        return f" It is a SetFit model, so {_download(source)}"
    return GIVE_IT_A_HEAD if source.file("modules.json") else ""


def _is_only_onnx(source: Source) -> bool:
    """Ask the hub. A folder that has only ONNX is loaded as ONNX, and never comes this far."""
    has_graph = not source.is_offline and any(map(source.lists, ["onnx/model.onnx", "model.onnx"]))
    return has_graph and not source.lists("model.safetensors")


def _download(source: Source) -> str:
    return f"fetch it with `hf download {source.name} --local-dir FOLDER`, and give that folder."


def _cannot_answer(name: str) -> ModelError:
    return ModelError(
        f"{name} is not a language model with a trained head, so it cannot answer a prompt; leave "
        "`prompt=` out, or use an instruction-tuned model."
    )


@dataclass(frozen=True)
class Adapter:
    """A PEFT adapter as it was saved: its settings, and the shapes of its weights."""

    source: Source
    settings: dict[str, Any]
    shapes: dict[str, list[int]]  # of its weights, by the names that they have in the base

    @classmethod
    def at(cls, source: Source, allow_pickle: bool) -> "Adapter | None":
        """Return the adapter in a source, or None if it has none or has a whole model as well."""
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
                "`allow_pickle=True`."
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
                    "leave `prompt=` out."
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
        """Return the configuration, with as many labels as the adapter's head has rows.

        PEFT saves neither the number of labels nor their names, though users may.
        """
        config = (self.source if self.source.file("config.json") else base).load(AutoConfig)
        rows = [self.shapes[key][0] for it in _LAST_LAYERS if self.has(key := f"{it}.weight")]
        if rows and rows[0] != config.num_labels and not generative:
            config.id2label = {at: f"LABEL_{at}" for at in range(rows[0])}
            config.label2id = {name: at for at, name in config.id2label.items()}
        return config

    def lacking(self, missing: list[str]) -> ModelError:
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
