"""``cw.train``: trains a classifier on labelled documents, with a twin and an untrained copy."""

import os
from collections.abc import Iterable
from pathlib import Path

from chunkwise.auditing.training.examples import split_examples
from chunkwise.auditing.training.recipe import ENCODER, Recipe, Training
from chunkwise.errors import needing
from chunkwise.models.options import ModelOptions
from chunkwise.options import documenting, gathered
from chunkwise.progress import mention, quiet_if
from chunkwise.runs.corpus.documents import Corpus
from chunkwise.runs.corpus.options import CorpusOptions


@documenting(CorpusOptions, ModelOptions, Recipe)
def train(
    corpus: object,
    out: str | os.PathLike[str],
    *,
    encoder: str | os.PathLike[str] = ENCODER,
    learning_rates: float | Iterable[float] = Recipe.learning_rates,
    tuned_layers: int | Iterable[int] = Recipe.tuned_layers,
    epochs: int = Recipe.epochs,
    patience: int = Recipe.patience,
    batch_size: int = Recipe.batch_size,
    seed: int = Recipe.seed,
    text_column: str | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    limit: int | None = None,
    window: int | None = None,
    device: str | None = None,
    revision: str | None = None,
    allow_pickle: bool = False,
    progress: bool = True,
) -> Training:
    """Train a classifier, its twin and an untrained copy. The same call again resumes.

    Args:
        corpus: As for ``cw.explain_corpus``, with true labels.
        out: The folder for the three models, which ``cw.audit`` takes as its model.
        encoder: A pretrained encoder's Hugging Face name or folder.
        progress: Whether to report on standard error.
    """
    reading, recipe = gathered(CorpusOptions, locals()), gathered(Recipe, locals())
    loading = ModelOptions(
        window=window, device=device, revision=revision, allow_pickle=allow_pickle
    )
    documents = Corpus.open(corpus, reading)
    examples = split_examples(documents.labelled("Training"), recipe.seed)
    examples.notes[:0] = documents.table.notes.values()
    with quiet_if(not progress):
        mention(documents.columns.described())
        with needing("Training", "torch", "transformers"):
            from chunkwise.auditing.training.models import train_models

        name = str(documents.files[0]) if documents.files else documents.table.name
        folder = Path(out).expanduser()
        return train_models(name, examples, os.fspath(encoder), loading, recipe, folder, progress)
