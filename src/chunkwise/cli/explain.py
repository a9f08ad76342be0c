"""The command for one text or one answer at a time: ``chunkwise explain``."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer.core import TyperCommand

from chunkwise.cli import options
from chunkwise.cli.messages import Files, results_only, say_notes, write_and_show
from chunkwise.cli.options import Chosen, Flags, argument, option
from chunkwise.errors import InputError, ModelError, brief, check_whole
from chunkwise.explainers.answers.explainer import explain_answer
from chunkwise.explainers.text.explainer import explain as explain_text
from chunkwise.explainers.text.holding import Holding
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import named_settings
from chunkwise.files.documents.extracted import ExtractedText
from chunkwise.files.documents.reading import extract_text, read_document
from chunkwise.files.fields import input_in
from chunkwise.files.output import Work, output_files
from chunkwise.files.source import read_file, read_stream
from chunkwise.importing import IMPORT_PATH, imported
from chunkwise.models.base import TextModel
from chunkwise.models.generative import GenerativeModel
from chunkwise.models.load import files_of, inputs_of, load_model, names_an_object
from chunkwise.models.options import ModelOptions
from chunkwise.notes import Note
from chunkwise.progress import say
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import is_blank
from chunkwise.views import render

DEMO_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DEMO_OF_ANSWERS = "HuggingFaceTB/SmolLM2-135M-Instruct"
_ITS_OWN = "\0"  # the value of a bare --answer, which no command line can hold
_FLAG = re.compile(r"--[a-z][a-z-]*(=.*)?", re.DOTALL)
_MISSING_CHARACTERS = (
    "The picture's font lacks some of the characters, which are drawn as boxes; use --svg."
)
MODEL_OR_DEMO = option(
    None,
    f"{options.MODEL_HELP} By default, a demo model of English sentiment, or of answers.",
    "NAME",
)


class ExplainCommand(TyperCommand):
    """Lets --answer stand alone. Typer would take the next flag for the answer."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        for at, word in enumerate(args[: args.index("--")] if "--" in args else args):
            following = args[at + 1] if at + 1 < len(args) else "--"
            if word == "--answer" and (following == "--" or _FLAG.fullmatch(following)):
                given[at] = f"--answer={_ITS_OWN}"
        return super().parse_args(ctx, given)


def explain(
    text: str | None = argument(None, "The text to explain, or - for standard input.", "TEXT"),
    file: Path | None = option(
        None,
        "Read the text from a file: plain text, .eml, .msg, .docx, .pdf, .md or .html.",
        "FILE",
    ),
    pair: str | None = option(None, "For a model of pairs: the second text.", "TEXT"),
    input: Path | None = option(
        None,
        "Read an object of fields, or a list of messages, from a JSON file; - is standard input.",
        "FILE",
    ),
    field: list[str] | None = option(
        None, "One of the input's fields. A name that is repeated makes a list.", "NAME=TEXT"
    ),
    answer: str | None = option(
        None,
        "Explain a language model's answer, statement by statement: this text or, with none, what "
        "the model writes. A --prompt with no --labels does so too.",
        "[TEXT]",
    ),
    answer_file: Path | None = option(
        None, "Read the answer to explain from a plain text file; - is standard input.", "FILE"
    ),
    model: str | None = MODEL_OR_DEMO,
    as_json: bool = options.JSON,
    details: bool = options.DETAILS,
    html: Path | None = options.HTML,
    png: Path | None = option(None, "Also draw the top chunks as a PNG picture.", "FILE"),
    svg: Path | None = option(None, "Also draw the top chunks as an SVG picture.", "FILE"),
    overwrite: bool = options.OVERWRITE,
    top: int = option(
        5, "How many chunks to list or draw; of an answer, to list for each statement.", "N"
    ),
    quiet: bool = options.QUIET,
    label: str | None = options.LABEL,
    *,
    of_file: Annotated[Chosen, Flags(CorpusOptions, ["encoding"])],
    explaining: options.Explaining,
    loading: options.Loading,
) -> None:
    """Show which parts of a text, some fields or a chat made a model give its label or answer."""
    # Whatever can be refused is refused before a model takes seconds to load.
    settings = named_settings(explaining)
    check_whole("top", top, 1)
    wants_answer = answer is not None or answer_file is not None
    if wants_answer and loading["labels"] is not None:
        raise InputError(
            "--labels makes the model pick one, and it then has no --answer; give one."
        )
    is_piped = "-" in (text, str(file), str(input)) or not (text or file or input or field)
    logged = _read_answer(answer, answer_file, is_piped, **of_file)
    given: ModelInput
    notes: tuple[Note, ...]
    if input or field:
        if (text, file, pair) != (None, None, None) or (input and field):
            raise InputError("Give only one of a text, --input and --field.")
        given = input_in(*_read_plain(input, **of_file)) if input else _fields_in(field or ())
        notes = ()
    else:
        extracted = _read_text(text, file, None if answer_file else logged, **of_file)
        given, notes = extracted.text if pair is None else (extracted.text, pair), extracted.notes
        if pair is None and _could_be_fields(extracted.text):
            say("This JSON is read as one text. To read it as fields or a chat, use --input.")
    Holding(Document.of(given), settings)
    page, bitmap, drawing = output_files(
        Work.EXPLANATION,
        (html, "html"),
        (png, "png"),
        (svg, "svg"),
        inputs=[
            file,
            input,
            answer_file,
            Path("/dev/stdin"),
            *inputs_of(model, loading),
            *files_of(explaining["by"]),
        ],
        overwrite=overwrite,
    )
    if png or svg:
        render.check_picture(top)

    with results_only():
        loaded = load_or_demo(model, _for_answers(model, loading) if wants_answer else loading)
        chosen = {"label": label, "progress": not quiet, **explaining}
        explanation: Explanation
        if wants_answer or isinstance(loaded, GenerativeModel):
            explanation = explain_answer(loaded, given, answer=logged, **chosen)
        else:
            explanation = explain_text(loaded, given, **chosen)
    title = next((path.name for path in (file, input) if path and str(path) != "-"), None)
    explanation = replace(explanation, notes=(*explanation.notes, *notes), title=title)

    picture_notes = []

    def picture(explanation: Explanation, format: str) -> bytes:
        drawn, lacks_characters = render.picture(explanation, top, format)
        if lacks_characters:
            picture_notes.append(_MISSING_CHARACTERS)
        return drawn

    files: Files = {
        page: render.to_html,
        bitmap: partial(picture, format="png"),
        drawing: partial(picture, format="svg"),
    }
    write_and_show(explanation, as_json, files, top, details)
    say_notes(picture_notes)


def load_or_demo(model: str | None, loading: Chosen) -> TextModel:
    if model is not None:
        return load_model(model, **loading)
    demo = DEMO_OF_ANSWERS if ModelOptions(**loading).writes_answers else DEMO_MODEL
    loaded = load_model(demo, **loading)
    say(f"No --model given, so this is the demo model, {demo}.")
    return loaded


def _for_answers(model: str | None, loading: Chosen) -> Chosen:
    """Return the options that make a model write answers. One that is loaded takes none."""
    is_imported = model and IMPORT_PATH.fullmatch(model) and names_an_object(model)
    if is_imported and isinstance(imported(str(model), ModelError), TextModel):
        return loading
    return loading | {"outputs": loading["outputs"] or "answers"}


def _read_answer(
    answer: str | None, file: Path | None, is_input_piped: bool, encoding: str | None
) -> str | None:
    """Return the answer to explain, or None if the model is to write it."""
    answer = None if answer == _ITS_OWN else answer
    if answer is not None and file is not None:
        raise InputError("Give --answer or --answer-file, not both.")
    if answer == "-" or str(file) == "-":
        if is_input_piped:
            raise InputError("Standard input can hold the context or the answer, but not both.")
        file = Path("-")
    if file is not None:
        written, name = _read_plain(file, encoding)
        if is_blank(written):
            raise InputError(f"{name} is empty; put the answer's text in it.")
        return written.strip()  # an editor's last line end is not the model's
    if answer is not None and is_blank(answer):
        raise InputError("The answer is empty; give its text, or give --answer by itself.")
    if answer is not None and _names_a_file(answer):
        raise InputError(f"{answer} is a file; to explain what is in it, use --answer-file.")
    return answer


def _names_a_file(text: str) -> bool:
    return bool(Path(text[-10:]).suffix) and os.path.isfile(text)


def _read_plain(path: Path, encoding: str | None) -> tuple[str, str]:
    """Return the text of a file or of standard input, and what to call that."""
    if str(path) == "-":
        name = "Standard input"
        written, notice = read_stream(sys.stdin.buffer, name, encoding)
    else:
        name = str(path)
        written, notice = read_file(path, encoding)
    if notice:
        say(notice)
    return written, name


def _fields_in(flags: Sequence[str]) -> ModelInput:
    texts: dict[str, list[str]] = {}
    for each in flags:
        name, has_sign, text = each.partition("=")
        if not (name and has_sign):
            raise InputError(f"--field takes NAME=TEXT, such as body=Hello, not {brief(each)}.")
        texts.setdefault(name, []).append(text)
    return {name: own if len(own) > 1 else own[0] for name, own in texts.items()}


def _could_be_fields(text: str) -> bool:
    try:
        Document.of(input_in(text, ""))
    except InputError:
        return False
    return True


def _read_text(
    text: str | None, file: Path | None, answer: str | None, encoding: str | None
) -> ExtractedText:
    """``answer`` is what followed --answer, which may have been meant as the text."""
    advice = 'Give a text: chunkwise explain "Some text", or --file FILE.'
    if answer is not None:
        advice += f" {brief(answer, 40)} follows --answer, so it is the answer; put the text first."
    if text is not None and file is not None:
        raise InputError("Give the text or --file, not both.")
    if file is not None and str(file) != "-":
        extracted, notice = read_document(file, encoding)
    elif text == "-" or file is not None or (text is None and not sys.stdin.isatty()):
        extracted, notice = extract_text(sys.stdin.buffer, "Standard input", encoding)
        if answer is not None and (text, file) == (None, None) and is_blank(extracted.text):
            raise InputError(advice)
    elif text is None:
        raise InputError(advice)
    else:
        extracted, notice = ExtractedText(text), None
        if _names_a_file(text):
            raise InputError(f"{text} is a file; to explain what is in it, use --file {text}.")
    if notice:
        say(notice)
    return extracted
