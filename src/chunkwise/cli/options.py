"""Flags: those that several commands share, and those made from the library's declared options."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import Field, dataclass
from functools import partial, wraps
from inspect import Parameter, signature
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Exit, Option
from typer.models import OptionInfo

from chunkwise.errors import ChunkwiseError, InputError, brief
from chunkwise.explanation.settings import Settings
from chunkwise.models.options import ModelOptions
from chunkwise.options import declared, naming_flags
from chunkwise.progress import say
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.web.options import AddressOptions

Chosen = dict[str, Any]  # some declared options, as keyword arguments


def argument(default: Any, help_text: str, metavar: str) -> Any:
    return Argument(default, help=help_text, metavar=metavar)


def option(default: Any, help_text: str, metavar: str) -> Any:
    return Option(default, help=help_text, metavar=metavar)


def flag(name: str, help_text: str, default: bool = False) -> Any:
    return Option(default, name, help=help_text)


@dataclass(frozen=True, eq=False)
class Flags:
    """The mark of an argument that stands for a group's flags: all, or ``only`` those named."""

    group: type
    only: Sequence[str] = ()


MODEL_HELP = (
    "The model: a Hugging Face name or folder, a .skops file, package.module:object or a URL."
)
CORPUS_HELP = (
    "The texts: a table, or a folder of .txt, .eml, .msg, .docx, .pdf, .md or .html files."
)
CORPUS = argument(..., CORPUS_HELP, "CORPUS")
OUT = option(..., "The folder for the results. Give the same one again to resume.", "DIR")
LABEL = option(None, "The label to explain; by default the predicted one.", "NAME")
JSON = flag("--json", "Print the result as JSON.")
DETAILS = flag("--details", "Also print the method, and the figures behind the answer.")
HTML = option(None, "Also write the result as a self-contained web page.", "FILE")
OVERWRITE = flag("--overwrite", "Replace a file even if it is not an earlier output of this kind.")
QUIET = flag("--quiet", "Show no progress or cost estimate.")
Explaining = Annotated[Chosen, Flags(Settings)]
Loading = Annotated[Chosen, Flags(ModelOptions)]
OfCorpus = Annotated[Chosen, Flags(CorpusOptions)]
OfTable = Annotated[Chosen, Flags(CorpusOptions, ["encoding", "sheet"])]
Address = Annotated[Chosen, Flags(AddressOptions)]
Running = Annotated[Chosen, Flags(JobOptions)]


def command(function: Callable[..., None], *also: type) -> Callable[..., None]:
    """Make a function into what Typer runs as a command.

    Each keyword-only argument is spread into the ``Flags`` that it stands for, and gathered again.
    Every path has ~ expanded, which a shell does not do after ``--out=``. While the command runs,
    messages show its flags in place of Python's arguments. A command that prints the notes of an
    earlier one names that one's groups of options in ``also``.
    """
    own, groups = [], {}
    for each in signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY:
            [flags] = each.annotation.__metadata__
            every = declared(flags.group)
            groups[each.name] = [_as_flag(every[name]) for name in flags.only or every]
        else:
            own.append(each)
    flat = [*own, *(each for members in groups.values() for each, _ in members)]
    spellings = {name: flag_for(name) for group in also for name in declared(group)}
    spellings |= {each.name: _spelling(each) for each in flat}

    @wraps(function)
    def run(**given: Any) -> None:
        with naming_flags(spellings):
            try:
                given = {name: _expand_home(value) for name, value in given.items()}
                for name, members in groups.items():
                    given[name] = {each.name: read(given.pop(each.name)) for each, read in members}
                function(**given)
            except ChunkwiseError as error:
                say(f"Error: {error}")
                raise Exit(1) from None

    run.__signature__ = signature(function).replace(parameters=flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def flag_for(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _spelling(parameter: Parameter) -> str:
    """Return a parameter as --help shows it: a flag, or a positional argument's placeholder."""
    declaration = parameter.default
    if not isinstance(declaration, OptionInfo):
        return str(declaration.metavar)
    if declaration.param_decls:
        return declaration.param_decls[0].partition("/")[0]  # of --draft/--no-draft
    return flag_for(parameter.name)


def _as_flag(declaration: Field[Any]) -> tuple[Parameter, Callable[[Any], Any]]:
    """Return an option's flag, and the function from what Typer parses to the option's value."""
    name, about = declaration.name, declaration.metadata
    default: Any = declaration.default
    kind: Any = declaration.type
    if kind is Any:  # what may be any object in Python is a path or a name on the command line
        kind = Path | None if about["metavar"] == "FILE" else str | None
    kinds = get_args(kind) if isinstance(kind, UnionType) else [kind]

    def parameter(annotation: object, typer_option: object) -> Parameter:
        return Parameter(name, Parameter.KEYWORD_ONLY, default=typer_option, annotation=annotation)

    if bool in kinds:
        spelling = flag_for(name)
        if default:
            spelling += f"/{flag_for(f'no_{name}')}"
        when_off = None if default is None else False
        switch = parameter(bool, flag(spelling, about["meaning"], bool(default)))
        return switch, lambda is_on: True if is_on else when_off

    if about.get("repeats"):
        repeated = parameter(list[str] | None, option(None, about["meaning"], "A,B"))
        # A column's name may hold a comma, so only the reader of its table can split those.
        read = str if declaration.type is Any else _names
        return repeated, lambda given: read(",".join(given)) if given else None

    if items := [get_args(each)[0] for each in kinds if get_origin(each) is tuple]:
        split: Callable[[str], Any]
        split = _names if items[0] is str else partial(_numbers, flag_for(name), kind=items[0])
        split = _labels if name == "labels" else split
        with_commas = ",".join(map(str, default)) if default else None
        listed = option(with_commas, about["meaning"], about["metavar"] or "A,B")
        with_list = parameter(str | None, listed)
        return with_list, lambda given: default if given is None else split(given)

    metavar = about["metavar"] or ("NAME" if str in kinds else "N")
    return parameter(kind, option(default, about["meaning"], metavar)), lambda given: given


def _names(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def _labels(listed: str) -> list[str] | dict[str, float]:
    """Read a list of names, or ratings such as poor=1,good=2."""
    names = _names(listed)
    with suppress(ValueError):
        ratings = {name.strip(): float(it) for name, it in (each.rsplit("=", 1) for each in names)}
        if len(ratings) == len(names):  # y=0,y=1 are names
            return ratings
    return names


def _numbers(name: str, listed: str, kind: type[float]) -> tuple[float, ...]:
    try:
        return tuple(map(kind, listed.split(",")))
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{name} takes {what} with commas between, not {brief(listed)}.") from None


def _expand_home(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_expand_home, value))
    return Path(os.path.expanduser(value)) if isinstance(value, Path) else value
