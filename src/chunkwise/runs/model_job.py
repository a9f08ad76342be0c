"""What corpus runs and audits share: a job that puts text models through documents."""

import json
from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, check_choice
from chunkwise.explainers.text.holding import Holding
from chunkwise.explanation.recall import probes_of
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.load import is_hub_name, load
from chunkwise.models.options import ModelOptions
from chunkwise.models.verification import JobVerification, Verification
from chunkwise.options import declared, gathered
from chunkwise.runs.corpus.documents import Corpus
from chunkwise.runs.corpus.payloads import packed_input
from chunkwise.runs.jobs.job import Job
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.text.custom_chunks import CustomSplitter
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.structure import KINDS


@dataclass(frozen=True)
class ModelJob(Job):
    """A job that holds its model as the user named it, so that each worker loads its own."""

    noun = "document"
    rechecks_on_resuming = 3
    model: object
    loading: ModelOptions

    def wants_gpu(self) -> bool:
        return is_hub_name(self.model) and self.loading.device != "cpu"


def job_options(arguments: dict[str, Any], loading: ModelOptions) -> JobOptions:
    options = gathered(JobOptions, arguments)
    if loading.max_tokens and options.executor != "local":
        raise InputError("`max_tokens=` is counted in one process; on Ray, cap with `max_calls=`.")
    return options


def check_option_names(options: dict[str, Any], settings: Collection[str]) -> None:
    for name in options:
        check_choice("option", name, [*settings, *declared(ModelOptions)])


def settings_for(corpus: Corpus, settings: Settings) -> Settings:
    """Hold the columns that are passed on, and refuse what would fail on every document."""
    if corpus.fields:
        settings = replace(settings, hold=(*(settings.hold or ()), *corpus.fields.passed_on))
    documents = list(map(Document.of, corpus.examples()))
    names = {name: None for it in documents if it.form for name in it.form.holdable}
    for name in (settings.hold or ()) if names else ():
        check_choice("part to hold", name, names | dict.fromkeys(KINDS))
    _check_some(documents, lambda document: Holding(document, settings_of(document, settings)))
    return settings


def settings_of(document: Document, settings: Settings) -> Settings:
    """Return a job's settings for one document, which may lack a role that others have."""
    if not (document.form and settings.hold):
        return settings
    known = {*document.form.holdable, *KINDS}
    return replace(settings, hold=tuple(name for name in settings.hold if name in known))


def check_model(model: TextModel, examples: Sequence[ModelInput]) -> None:
    """Refuse a model that takes none of a corpus's inputs."""
    try:
        _check_some(list(map(Document.of, examples)), model.check_input)
    except InputError as error:
        raise InputError(
            f"{error} A corpus's fields are the columns named in `text_column=` and "
            "`other_columns=`."
        ) from None


def _check_some(examples: Sequence[Document], check: Callable[[Document], object]) -> None:
    """Raise the first example's error if all have one. Otherwise the faults are their own."""
    errors = []
    for example in examples:
        try:
            check(example)
        except InputError as error:
            errors.append(error)
        else:
            return
    if errors:
        raise errors[0]


def recorded_settings(settings: Settings, splitter: CustomSplitter | None) -> dict[str, Any]:
    """Return how documents are explained, as a job's folder records it."""
    return {**vars(settings), "splitter": splitter.name if splitter else None}


def load_for_job(model: object, options: ModelOptions) -> TextModel:
    """Return a copy of the model whose documents share one record of trusted cached answers."""
    loaded = load(model, options)
    own = copy(loaded)
    own.provenance, own.verification = (
        loaded.provenance,
        Verification(probes_of(own), JobVerification()),
    )
    return own


def fingerprint_of(model: TextModel, given: object) -> dict[str, object]:
    """Where a file or folder lies does not count, so that a run can move to another machine."""
    info = model.info
    is_path = isinstance(given, str | Path) and Path(info.name).exists()
    name = Path(info.name).resolve().name if is_path else info.name
    described = {"model": name, "revision": info.revision, "window": None, **dict(info.details)}
    return {**described, **model.provenance.digests()}


def changed_splitter(splitter: CustomSplitter) -> InputError:
    return InputError(
        f"The splitter {splitter.name} now gives other chunks than it did for this folder's first "
        "documents. Restore it, or choose another folder."
    )


def seed_for(text: ModelInput, settings: Settings) -> int:
    """A seed comes from the text and the settings alone, so order and sharding change nothing."""
    # Named one by one, so that a setting added in a later release leaves these seeds alone.
    chosen = [settings.seed, settings.by, settings.method, settings.estimator, settings.removal]
    written = json.dumps([packed_input(text), chosen])
    return int.from_bytes(blake2b(written.encode(), digest_size=4).digest())
