"""``chunkwise explain``."""

import os
import sys
from pathlib import Path
from typing import Any

from chunkwise.cli import options
from chunkwise.cli.messages import results_only, say
from chunkwise.cli.options import names
from chunkwise.errors import InputError, check_choice, check_whole
from chunkwise.explanation.settings import Settings
from chunkwise.explanation.text import explain as explain_text
from chunkwise.files.text import check_writable, read_file, read_stream, write_file
from chunkwise.models.load import load_model
from chunkwise.text.document import Document
from chunkwise.text.splitting import GRANULARITIES

DEMO_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def explain(
    text: options.Text = None,
    file: options.File = None,
    encoding: options.Encoding = None,
    pair: options.Pair = None,
    model: options.Model = None,
    as_json: options.Json = False,
    html: options.Html = None,
    top: options.Top = 5,
    quiet: options.Quiet = False,
    by: options.By = "sentence",
    language: options.Language = "en",
    label: options.Label = None,
    method: options.Method = "shap",
    estimator: options.Estimator = "auto",
    removal: options.Removal = None,
    scale: options.Scale = None,
    tolerance: options.Tolerance = 0.1,
    budget: options.Budget = None,
    steps: options.Steps = None,
    long: options.Long = "truncate",
    fixed: options.Fixed = None,
    refine: options.Refine = 0,
    refine_by: options.RefineBy = None,
    seed: options.Seed = 0,
    outputs: options.Outputs = None,
    labels: options.Labels = None,
    multi_label: options.MultiLabel = False,
    candidate_labels: options.CandidateLabels = None,
    hypothesis_template: options.HypothesisTemplate = None,
    window: options.Window = None,
    batch_size: options.BatchSize = None,
    device: options.Device = None,
    revision: options.Revision = None,
    protocol: options.Protocol = None,
    timeout: options.Timeout = None,
    allow_pickle: options.AllowPickle = False,
) -> None:
    """Show which parts of a text made a model give its label."""
    choices: dict[str, Any] = {
        "by": by,
        "language": language,
        "method": method,
        "estimator": estimator,
        "removal": removal,
        "scale": scale,
        "tolerance": tolerance,
        "budget": budget,
        "steps": steps,
        "long": long,
        "fixed": fixed,
        "refine": refine,
        "refine_by": refine_by,
        "seed": seed,
    }
    # Whatever can be refused is refused before a model takes seconds to load.
    check_choice("granularity", by, GRANULARITIES)
    Settings(**choices)
    check_whole("top", top, 1)
    first = _text(text, file, encoding)
    given = first if pair is None else (first, pair)
    Document.of(given)
    if html is not None:
        check_writable(html, file)

    with results_only():
        loaded = load_model(
            DEMO_MODEL if model is None else model,
            outputs=outputs,
            labels=names(labels),
            multi_label=multi_label or None,
            window=window,
            batch_size=batch_size,
            device=device,
            revision=revision,
            candidate_labels=names(candidate_labels),
            hypothesis_template=hypothesis_template,
            protocol=protocol,
            timeout=timeout,
            allow_pickle=allow_pickle,
        )
        if model is None:
            say(f"No --model given, so this is the demo model, {DEMO_MODEL}.")
        explanation = explain_text(loaded, given, label=label, progress=not quiet, **choices)

    if as_json:
        print(explanation.to_json(indent=2))
        for note in explanation.notes:
            say(f"Note: {note}")
    else:
        from rich.console import Console

        from chunkwise.views.terminal import show

        show(explanation, Console(), top)
    if html is not None:
        write_file(html, explanation.to_html())
        say(f"Wrote {html}")


def _text(text: str | None, file: Path | None, encoding: str | None) -> str:
    if text is not None and file is not None:
        raise InputError("Give the text or --file, not both.")
    if file is not None and str(file) != "-":
        text, notice = read_file(file, encoding)
    elif text == "-" or file is not None or (text is None and not sys.stdin.isatty()):
        text, notice = read_stream(sys.stdin.buffer, "Standard input", encoding)
    elif text is None:
        raise InputError('Give a text: chunkwise explain "Some text", or --file FILE.')
    else:
        notice = None
        if Path(text[-10:]).suffix and os.path.isfile(text):
            raise InputError(f"{text} is a file; to explain what is in it, use --file {text}.")
    if notice:
        say(notice)
    return text
