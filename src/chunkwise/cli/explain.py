"""The command for one text at a time: ``chunkwise explain``."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from chunkwise.cli import options
from chunkwise.cli.messages import Files, results_only, say_notes, write_and_show
from chunkwise.cli.options import Chosen, Flags, argument, option
from chunkwise.errors import InputError, brief, check_whole
from chunkwise.explainers.text.explainer import explain as explain_text
from chunkwise.explainers.text.holding import Holding
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import named_settings
from chunkwise.files.documents.extracted import ExtractedText
from chunkwise.files.documents.reading import extract_text, read_document
from chunkwise.files.fields import input_in
from chunkwise.files.output import Work, output_files
from chunkwise.files.source import read_file, read_stream
from chunkwise.models.base import TextModel
from chunkwise.models.load import files_of, inputs_of, load_model
from chunkwise.notes import Note
from chunkwise.progress import say
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.text.document import Document, ModelInput
from chunkwise.views import render

DEMO_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_MISSING_CHARACTERS = (
    "The picture's font lacks some of the characters, which are drawn as boxes; use --svg."
)
MODEL_OR_DEMO = option(
    None, f"{options.MODEL_HELP} By default, a demo model of English sentiment.", "NAME"
)


def explain(
    text: str | None = argument(None, "The text to explain, or - for standard input.", "TEXT"),
    file: Path | None = option(
        None, "Read the text from a file: plain text, .eml, .docx, .pdf, .md or .html.", "FILE"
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
    model: str | None = MODEL_OR_DEMO,
    as_json: bool = options.JSON,
    html: Path | None = options.HTML,
    png: Path | None = option(None, "Also draw the top chunks as a PNG picture.", "FILE"),
    svg: Path | None = option(None, "Also draw the top chunks as an SVG picture.", "FILE"),
    overwrite: bool = options.OVERWRITE,
    top: int = option(5, "How many chunks to list or draw.", "N"),
    quiet: bool = options.QUIET,
    label: str | None = options.LABEL,
    *,
    of_file: Annotated[Chosen, Flags(CorpusOptions, ["encoding"])],
    explaining: options.Explaining,
    loading: options.Loading,
) -> None:
    """Show which parts of a text, some fields or a chat made a model give its label."""
    # Whatever can be refused is refused before a model takes seconds to load.
    settings = named_settings(explaining)
    check_whole("top", top, 1)
    given: ModelInput
    notes: tuple[Note, ...]
    if input or field:
        if (text, file, pair) != (None, None, None) or (input and field):
            raise InputError("Give only one of a text, --input and --field.")
        given, notes = _read_input(input, **of_file) if input else _fields_in(field or ()), ()
    else:
        extracted = _read_text(text, file, **of_file)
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
            Path("/dev/stdin"),
            *inputs_of(model, loading),
            *files_of(explaining["by"]),
        ],
        overwrite=overwrite,
    )
    if png or svg:
        render.check_picture(top)

    with results_only():
        loaded = load_or_demo(model, loading)
        explanation = explain_text(loaded, given, label=label, progress=not quiet, **explaining)
    explanation = replace(explanation, notes=(*explanation.notes, *notes))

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
    write_and_show(explanation, as_json, files, top)
    say_notes(picture_notes)


def load_or_demo(model: str | None, loading: Chosen) -> TextModel:
    loaded = load_model(DEMO_MODEL if model is None else model, **loading)
    if model is None:
        say(f"No --model given, so this is the demo model, {DEMO_MODEL}.")
    return loaded


def _read_input(path: Path, encoding: str | None) -> ModelInput:
    if str(path) == "-":
        name = "Standard input"
        written, notice = read_stream(sys.stdin.buffer, name, encoding)
    else:
        name = str(path)
        written, notice = read_file(path, encoding)
    if notice:
        say(notice)
    return input_in(written, name)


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


def _read_text(text: str | None, file: Path | None, encoding: str | None) -> ExtractedText:
    if text is not None and file is not None:
        raise InputError("Give the text or --file, not both.")
    if file is not None and str(file) != "-":
        extracted, notice = read_document(file, encoding)
    elif text == "-" or file is not None or (text is None and not sys.stdin.isatty()):
        extracted, notice = extract_text(sys.stdin.buffer, "Standard input", encoding)
    elif text is None:
        raise InputError('Give a text: chunkwise explain "Some text", or --file FILE.')
    else:
        extracted, notice = ExtractedText(text), None
        if Path(text[-10:]).suffix and os.path.isfile(text):
            raise InputError(f"{text} is a file; to explain what is in it, use --file {text}.")
    if notice:
        say(notice)
    return extracted
