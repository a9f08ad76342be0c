"""The command line's options, each described once for every command that takes it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from chunkwise.errors import InputError, brief, check_whole

if TYPE_CHECKING:
    from chunkwise.corpus import documents

_Number = TypeVar("_Number", int, float)


def option(help_text: str, metavar: str | None = None) -> Any:
    return Option(help=help_text, metavar=metavar)


def flag(name: str, help_text: str) -> Any:
    return Option(name, help=help_text)


def names(listed: str | None) -> list[str] | None:
    return None if listed is None else [name.strip() for name in listed.split(",") if name.strip()]


def numbers(name: str, listed: str, kind: type[_Number]) -> tuple[_Number, ...]:
    try:
        return tuple(map(kind, listed.split(",")))
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{name} takes {what} with commas between, not {brief(listed)}.") from None


# What to read and what to write.
Text = Annotated[str | None, Argument(help="The text, or - for standard input.", metavar="TEXT")]
File = Annotated[Path | None, option("Read the text from a file.", "FILE")]
Encoding = Annotated[str | None, option("The file's encoding, if it is not recognised.", "NAME")]
Sheet = Annotated[str | None, option("The workbook's sheet; by default the largest.", "NAME")]
Pair = Annotated[str | None, option("The second text, for a model of pairs.", "TEXT")]
MODEL_HELP = "A Hugging Face name or folder, a .skops file, package.module:object or a URL."
Model = Annotated[
    str | None, option(f"{MODEL_HELP} By default, a demo model of English sentiment.", "NAME")
]
Limit = Annotated[int | None, option("Take only the first so many documents.", "N")]
Json = Annotated[bool, flag("--json", "Print only JSON.")]
Html = Annotated[Path | None, option("Also write a self-contained page.", "FILE")]
Top = Annotated[int, option("How many chunks to list.", "N")]
Quiet = Annotated[bool, flag("--quiet", "Show no progress or cost estimate.")]

# A corpus, and how a job runs through it.
CORPUS_HELP = "A table file, or a folder of .txt files."
Corpus = Annotated[Path, Argument(help=CORPUS_HELP, metavar="CORPUS")]
Out = Annotated[Path, option("The folder for the results; the same one again resumes.", "DIR")]
TextColumn = Annotated[str | None, option("The column of texts, if it is not clear.", "NAME")]
IdColumn = Annotated[str | None, option("The column of ids.", "NAME")]
LabelColumn = Annotated[str | None, option("The column of true labels.", "NAME")]
MaxCalls = Annotated[
    int | None, option("Stop within this many model calls; 0 only estimates.", "N")
]
Retry = Annotated[bool, flag("--retry-failed", "Try the documents that failed again.")]
Executor = Annotated[str, option("local or ray.", "NAME")]
Address = Annotated[str | None, option("A Ray cluster to join; by default a local one.", "HOST")]
Workers = Annotated[int | None, option("Ray workers; by default as many as fit.", "N")]
Cpus = Annotated[float | None, option("CPUs for each Ray worker; by default 1.", "N")]
Gpus = Annotated[float | None, option("GPUs for each Ray worker; may be a fraction.", "N")]

# The arguments of cw.explain.
By = Annotated[str, option("paragraph, sentence, phrase, word or token.", "CHUNK")]
Language = Annotated[str, option("The ISO 639-1 code for finding sentences.", "CODE")]
Label = Annotated[str | None, option("The label to explain; by default the predicted one.", "NAME")]
Method = Annotated[str, option("shap, shap-indirect or ig.", "NAME")]
Estimator = Annotated[str, option("auto, exact or kernel.", "NAME")]
Removal = Annotated[
    str | None, option("unk (the default where there is such a token), mask or delete.", "RULE")
]
Scale = Annotated[str | None, option("log-odds (the default), probability or logit.", "NAME")]
Tolerance = Annotated[float, option("Stop at this relative error; 0 spends the whole budget.", "X")]
Budget = Annotated[int | None, option("The most model calls; by default about 16 a chunk.", "N")]
Steps = Annotated[int | None, option("For ig: a fixed number of steps.", "N")]
Long = Annotated[str, option("Past the model's window: truncate or windows.", "RULE")]
Fixed = Annotated[str | None, option("Hold the first or second text of a pair still.", "SIDE")]
Refine = Annotated[int, option("Open this many top chunks into finer ones.", "N")]
RefineBy = Annotated[str | None, option("Their granularity; by default the next finer.", "CHUNK")]
Seed = Annotated[int, option("The same seed gives the same result.", "N")]

# The arguments of cw.load_model.
Outputs = Annotated[
    str | None, option("What the model returns: probabilities, logits or scores.", "KIND")
]
Labels = Annotated[str | None, option("Names for the model's outputs, in order.", "A,B")]
MultiLabel = Annotated[bool, flag("--multi-label", "Labels stand alone rather than compete.")]
CandidateLabels = Annotated[
    str | None, option("Classify zero-shot into these, with an entailment model.", "A,B")
]
HypothesisTemplate = Annotated[
    str | None, option("The zero-shot hypothesis, with {} for the label.", "TEXT")
]
Window = Annotated[
    int | None, option("The most tokens (words, without a tokenizer) read at once.", "N")
]
BatchSize = Annotated[int | None, option("The most texts in one call of the model.", "N")]
Device = Annotated[
    str | None, option("cpu, cuda, cuda:1 or mps; by default a GPU if there is one.", "NAME")
]
Dtype = Annotated[
    str | None,
    option("float32, bfloat16 or float16: the last two are less exact, and may be faster.", "NAME"),
]
Revision = Annotated[str | None, option("The branch, tag or commit of a hub model.", "NAME")]
Protocol = Annotated[str | None, option("An endpoint's protocol: huggingface or tei.", "NAME")]
Timeout = Annotated[float | None, option("How long to wait for an endpoint.", "SECONDS")]
AllowPickle = Annotated[
    bool, flag("--allow-pickle", "Load a pickled model, which can run any code.")
]


@dataclass(frozen=True)
class Reading:
    text_column: TextColumn = None
    id_column: IdColumn = None
    label_column: LabelColumn = None
    encoding: Encoding = None
    sheet: Sheet = None
    limit: Limit = None

    def labelled(self, corpus: Path) -> "documents.Corpus":
        from chunkwise.corpus import columns, documents

        stated = columns.Columns(self.text_column, self.id_column, self.label_column)
        opened = documents.Corpus.open(corpus, stated, self.encoding, self.sheet)
        if opened.columns.label is None:
            raise InputError(
                f"It is not clear which column of {corpus} holds the true labels; name it with "
                "--label-column (for subfolders of texts, folder)."
            )
        return opened

    def first_of(self, corpus: "documents.Corpus") -> Iterator["documents.Item"]:
        limit = None if self.limit is None else check_whole("limit", self.limit, 1, 2**62)
        return islice(corpus, limit)


@dataclass(frozen=True)
class Running:
    max_calls: MaxCalls = None
    retry_failed: Retry = False
    executor: Executor = "local"
    address: Address = None
    workers: Workers = None
    cpus_per_worker: Cpus = None
    gpus_per_worker: Gpus = None


@dataclass(frozen=True)
class Explaining:
    by: By = "sentence"
    language: Language = "en"
    method: Method = "shap"
    estimator: Estimator = "auto"
    removal: Removal = None
    scale: Scale = None
    tolerance: Tolerance = 0.1
    budget: Budget = None
    steps: Steps = None
    long: Long = "truncate"
    fixed: Fixed = None
    refine: Refine = 0
    refine_by: RefineBy = None
    seed: Seed = 0


@dataclass(frozen=True)
class Loading:
    outputs: Outputs = None
    labels: Labels = None
    multi_label: MultiLabel = False
    candidate_labels: CandidateLabels = None
    hypothesis_template: HypothesisTemplate = None
    window: Window = None
    batch_size: BatchSize = None
    device: Device = None
    dtype: Dtype = None
    revision: Revision = None
    protocol: Protocol = None
    timeout: Timeout = None
    allow_pickle: AllowPickle = False

    def arguments(self) -> dict[str, Any]:
        lists = {name: names(getattr(self, name)) for name in ("labels", "candidate_labels")}
        return {**vars(self), **lists, "multi_label": self.multi_label or None}


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer a flag for each field of a keyword-only argument's class, and gathers them."""
    parameters = signature(command).parameters.values()
    groups = {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}
    members = {name: signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def gathered(**flags: Any) -> None:
        for name, group in groups.items():
            flags[name] = group(**{member: flags.pop(member) for member in members[name]})
        command(**flags)

    flat = [each for each in parameters if each.name not in groups]
    flat += [member for group in members.values() for member in group.values()]
    gathered.__signature__ = signature(command).replace(parameters=flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in flat}
    return gathered
