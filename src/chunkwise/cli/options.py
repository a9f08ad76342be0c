"""Flags: those that several commands share, and those made from the library's declared options."""

import os
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from typer import Argument, Option

from chunkwise.corpus.options import CorpusOptions
from chunkwise.errors import InputError, brief
from chunkwise.explanation.settings import Settings
from chunkwise.jobs.options import JobOptions
from chunkwise.models.options import ModelOptions
from chunkwise.options import declared

_Number = TypeVar("_Number", int, float)
Chosen = dict[str, Any]  # some declared options, as keyword arguments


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


@dataclass(frozen=True, eq=False)
class Flags:
    """This marks an argument as a flag for each of a group's options, or for those named."""

    group: type
    only: Sequence[str] = ()


MODEL_HELP = "A Hugging Face name or folder, a .skops file, package.module:object or a URL."
CORPUS_HELP = "A table file, or a folder of .txt files."
Corpus = Annotated[Path, Argument(help=CORPUS_HELP, metavar="CORPUS")]
Out = Annotated[Path, option("The folder for the results; the same one again resumes.", "DIR")]
Label = Annotated[str | None, option("The label to explain; by default the predicted one.", "NAME")]
Seed = Annotated[int, option("The same seed gives the same result.", "N")]
Json = Annotated[bool, flag("--json", "Print only JSON.")]
Html = Annotated[Path | None, option("Also write a self-contained page.", "FILE")]
Quiet = Annotated[bool, flag("--quiet", "Show no progress or cost estimate.")]
Explaining = Annotated[Chosen, Flags(Settings)]
Loading = Annotated[Chosen, Flags(ModelOptions)]
OfCorpus = Annotated[Chosen, Flags(CorpusOptions)]
OfTable = Annotated[Chosen, Flags(CorpusOptions, ["encoding", "sheet"])]
Running = Annotated[Chosen, Flags(JobOptions)]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each keyword-only argument as the ``Flags`` that it stands for, and gather them.

    Every path has ~ expanded too, which a shell does not do after ``--out=``.
    """
    own, groups = [], {}
    for each in signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY:
            [flags] = each.annotation.__metadata__
            every = declared(flags.group)
            groups[each.name] = [_as_flag(every[name]) for name in flags.only or every]
        else:
            own.append(each)

    @wraps(function)
    def gathered(**given: Any) -> None:
        given = {name: _at_home(value) for name, value in given.items()}
        for name, members in groups.items():
            given[name] = {each.name: read(given.pop(each.name)) for each, read in members}
        function(**given)

    flat = [*own, *(each for members in groups.values() for each, _ in members)]
    gathered.__signature__ = signature(function).replace(parameters=flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in flat}
    return gathered


def _as_flag(declaration: Field[Any]) -> tuple[Parameter, Callable[[Any], Any]]:
    """Return an option's flag, and the function from what Typer parses to the option's value."""
    name, default, meaning = declaration.name, declaration.default, declaration.metadata["meaning"]
    kinds = get_args(declaration.type) or [declaration.type]

    def parameter(kind: Any, info: Any, default: Any) -> Parameter:
        annotation = Annotated[kind, info]
        return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

    if bool in kinds:
        on_or_off = f"--{name}/--no-{name}" if default else f"--{name}"
        info = flag(on_or_off.replace("_", "-"), meaning)
        return parameter(bool, info, bool(default)), lambda on: on or (default and False)
    if tuple[str, ...] in kinds:
        return parameter(str | None, option(meaning, "A,B"), None), names
    metavar = declaration.metadata["metavar"] or ("NAME" if str in kinds else "N")
    return parameter(declaration.type, option(meaning, metavar), default), lambda value: value


def _at_home(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_at_home, value))
    return Path(os.path.expanduser(value)) if isinstance(value, Path) else value
