"""From labelled documents and a pretrained encoder to a folder of three classifiers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from hashlib import blake2b
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError

from chunkwise import formats
from chunkwise.auditing.training.checkpoints import check_free, checkpoints_in
from chunkwise.auditing.training.examples import Examples
from chunkwise.auditing.training.fitting import Fit, Fitter
from chunkwise.auditing.training.frozen import Frozen
from chunkwise.auditing.training.recipe import FOLDERS, RECORD_FILE, TEST_FILE, Recipe, Training
from chunkwise.errors import InputError, ModelError, blaming_the_device, counted, describe
from chunkwise.models.huggingface.device import choose_device, is_out_of_memory
from chunkwise.models.huggingface.hub import fetch
from chunkwise.models.huggingface.network import Network, window_of
from chunkwise.models.huggingface.pooled import PooledClassifier, new_head
from chunkwise.models.huggingface.source import quietly
from chunkwise.models.huggingface.tokenization import Filled, Tokenizer, Tokens
from chunkwise.models.options import ModelOptions
from chunkwise.notes import Note
from chunkwise.progress import mention, progress_bar

_NO_BETTER_THAN_CHANCE = Note(
    "no-better-than-chance",
    "The model does no better on the test documents than always giving their most common label. "
    "Give it more documents, or tune more layers, before an audit.",
)


def train_models(
    corpus: str,
    examples: Examples,
    name: str,
    options: ModelOptions,
    recipe: Recipe,
    out: Path,
    shows_progress: bool,
) -> Training:
    check_free(out)
    device = choose_device(options.device)
    encoder, tokenizer, revision = fetch(name, options, encoder_only=True)
    if getattr(encoder.config, "is_encoder_decoder", False):
        raise ModelError(f"{name} is an encoder-decoder; give an encoder, such as BERT.")
    with _or_advising("to hold the encoder", 'use `device="cpu"`'):
        encoder = encoder.to(device, torch.float32).eval().requires_grad_(False)
    encoder.config.id2label = dict(enumerate(examples.labels))
    encoder.config.label2id = {label: at for at, label in enumerate(examples.labels)}
    encoder.config.problem_type = "single_label_classification"
    window = window_of(encoder, tokenizer, options.window)
    tokenizer.model_max_length = window or tokenizer.model_max_length  # saved with the models
    notes = list(examples.notes)
    texts = _tokenized(examples, tokenizer, window, notes)

    def head(number: int) -> torch.nn.Module:
        seed = 3 * recipe.seed + number
        return new_head(encoder.config.hidden_size, len(examples.labels), seed).to(device)

    network = Network(PooledClassifier(encoder, head(0)), None, None)
    frozen = Frozen(network, texts, recipe.tuned_layers)
    plan = {"window": window, **formats.dump(recipe), "encoder": _digest_of_weights(encoder)}
    plan["documents"] = _digest_of_examples(texts, examples)

    def fit(number: int, rate: float, tuned: int) -> Fit:
        job = f"Init#{number + 1}, rate {rate:g}, {counted(tuned, 'layer')} tuned"
        with progress_bar(job, shows_progress) as progress:
            checkpoint = f"fit-{number + 1}-{rate!r}-{tuned}"
            found = fitter.fit(checkpoint, head(number), rate, tuned, progress)
        best = found.candidate
        accuracy = best.validation_accuracy
        mention(f"{job}: validation accuracy {accuracy:.3f}, epoch {best.best_epoch}.")
        return found

    try:
        with (
            checkpoints_in(out, plan) as checkpoints,
            _or_advising("to fit", "lower `batch_size=`"),
        ):
            fitter, scratch = Fitter(frozen, examples, recipe, checkpoints), checkpoints.folder
            size = f"{counted(len(texts), 'document')}, {frozen.lengths.sum():,} tokens"
            mention(
                f"Resuming from {scratch}." if checkpoints.has_work() else f"Encoding {size}, once."
            )
            with (
                _or_advising("to encode a single text", "lower `window=`"),
                progress_bar("Encoding", shows_progress) as progress,
            ):
                notes += frozen.encode(checkpoints, progress)
            candidates, first = [], None  # only the best fit's weights are held
            for tuned, rate in product(recipe.tuned_layers, recipe.learning_rates):
                found = fit(0, rate, tuned)
                candidates.append(found.candidate)
                accuracy = found.candidate.validation_accuracy
                if first is None or accuracy > first.candidate.validation_accuracy:
                    first = found
            assert first is not None
            twin = fit(1, first.candidate.learning_rate, first.candidate.tuned_layers)
            fits = zip(FOLDERS.values(), [first, twin, replace(first, head=head(2))], strict=True)
            predicted = {}
            for folder, found in fits:
                predicted[folder] = fitter.test_predictions(found)
                with fitter.in_place(found), quietly():
                    PooledClassifier(encoder, found.head).save(scratch / folder)
                    tokenizer.save_pretrained(scratch / folder)
            truth, (own, *others) = examples.targets[examples.test], predicted
            if (predicted[own] == truth).sum() <= np.bincount(truth).max():
                notes.append(_NO_BETTER_THAN_CHANCE)
            splits = ("train", "validation", "test")
            record = Training(
                corpus=corpus,
                encoder=name,
                revision=revision,
                window=window,
                labels=examples.labels,
                documents={split: len(getattr(examples, split)) for split in splits},
                candidates=candidates,
                chosen=first.candidate,
                accuracy={it: float(np.mean(predicted[it] == truth)) for it in predicted},
                agreement={it: float(np.mean(predicted[it] == predicted[own])) for it in others},
                notes=notes,
                recipe=recipe,
            )
            lines = "".join(_json_line(examples, row) for row in examples.test)
            checkpoints.write_file(TEST_FILE, lines.encode())
            (scratch / RECORD_FILE).write_text(record.to_json())
            checkpoints.deliver()
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Could not write in {out} ({describe(error)}); make room, or choose another folder."
        ) from error
    return record


@contextmanager
def _or_advising(purpose: str, remedy: str) -> Iterator[None]:
    """Turn a device's failure, or its lack of memory, into an error with the right remedy."""
    try:
        with blaming_the_device():
            yield
    except (ModelError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        # With no cause, so that an outer block does not put its own remedy in this one's place.
        raise ModelError(
            f"The device has too little memory {purpose}; free some, or {remedy}."
        ) from None


def _tokenized(
    examples: Examples, tokenizer: Any, window: int | None, notes: list[str]
) -> list[Tokens]:
    """Tokenize each document, and add a note if some are cut off at the window."""
    windowed = Tokenizer(tokenizer, window, None)
    filled = [Filled((str(item.text),)) for item in examples.items]
    texts = [windowed.plain(each) for each in filled]
    pairs = zip(filled, texts, strict=True)
    if cut := sum(len(tokens.ids) == window and not windowed.fits(each) for each, tokens in pairs):
        text = f"Read only as far as {window} tokens: {counted(cut, 'document')}."
        notes.append(Note("documents-truncated", text))
    return texts


def _digest_of_weights(encoder: Any) -> str:
    """Identify an encoder by its weights, since one in a folder has no revision and may move."""
    digest = blake2b(digest_size=8)
    for weight in encoder.parameters():
        digest.update(weight.cpu().contiguous().numpy())
    return digest.hexdigest()


def _digest_of_examples(texts: list[Tokens], examples: Examples) -> str:
    digest = blake2b(digest_size=8)
    for part in (examples.targets, examples.train, examples.validation, *(it.ids for it in texts)):
        digest.update(np.asarray([len(part), *part], "<i8").data)
    return digest.hexdigest()


def _json_line(examples: Examples, row: int) -> str:
    item, label = examples.items[row], examples.labels[examples.targets[row]]
    marked = {} if item.rationales is None else {"rationales": item.rationales}
    return json.dumps({"id": item.id, "text": item.text, "label": label, **marked}) + "\n"
