"""``cw.explain``: a model and a text in, an Explanation out."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from chunkwise.errors import ChunkwiseWarning, InputError, check_choice
from chunkwise.explanation import local_score, notes
from chunkwise.explanation.budget import share_budget
from chunkwise.explanation.flip import find_flip
from chunkwise.explanation.layout import Layout, lay_out
from chunkwise.explanation.methods import Target, attribute, need_of
from chunkwise.explanation.outcomes import summarise, with_children
from chunkwise.explanation.progress import Meter
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.refine import Refiner
from chunkwise.explanation.selfcheck import self_check
from chunkwise.explanation.settings import OWN_SPANS, Settings
from chunkwise.models.base import TextModel, check_same_labels
from chunkwise.models.load import load_model
from chunkwise.models.outputs import Outputs, index_of_label
from chunkwise.text.document import Document
from chunkwise.text.spans import Span
from chunkwise.text.splitting import GRANULARITIES, Splitter, checked_spans


def explain(
    model: object,
    text: str | tuple[str, str],
    *,
    by: str | Iterable[tuple[int, int]] | Splitter = "sentence",
    method: str = "shap",
    estimator: str = "auto",
    removal: str | None = None,
    scale: str | None = None,
    label: str | int | None = None,
    tolerance: float = 0.1,
    budget: int | None = None,
    long: str = "truncate",
    seed: int = 0,
    language: str = "en",
    steps: int | None = None,
    fixed: str | None = None,
    refine: int = 0,
    refine_by: str | None = None,
    progress: bool | None = None,
) -> Explanation:
    """Share a model's score for a text among the text's chunks.

    Args:
        model: Anything that ``cw.load_model`` takes or returns.
        text: A string, or a tuple of two for a model of pairs.
        by: ``"paragraph"``, ``"sentence"``, ``"phrase"``, ``"word"``, ``"token"``, a list of
            (start, end), or a function from the text to one. Text outside the chunks stays.
        method: ``"shap"`` plays the chunks themselves; ``"shap-indirect"`` and ``"ig"``
            (Integrated Gradients) find the tokens' values and add them up.
        estimator: ``"auto"``, ``"exact"``, or ``"kernel"`` for sampled KernelSHAP.
        removal: A removed chunk's tokens become ``"unk"`` (the default where the tokenizer has
            such a token) or ``"mask"``, or are cut out with ``"delete"``.
        scale: ``"log-odds"`` (the default), ``"probability"`` or ``"logit"``. A model that
            gives plain scores has the one scale ``"score"``.
        label: The label to explain, by name or index; by default the predicted one.
        tolerance: Stop at this estimated relative error; 0 spends the whole budget.
        budget: The most model calls in all; by default about 16 a chunk.
        long: ``"truncate"`` reports text past the model's window as unread; ``"windows"``
            explains the mean score over windows of whole sentences.
        seed: The same seed gives the same result.
        language: The ISO 639-1 code for finding sentences.
        steps: For ``"ig"``, this many Gauss-Legendre steps instead of the adaptive rule.
        fixed: ``"first"`` or ``"second"`` holds that side of a pair still.
        refine: How many of the top chunks to open into finer ones.
        refine_by: Their granularity; by default the next finer one.
        progress: Whether to report on standard error; by default only for a long job.
    """
    if isinstance(by, str):
        check_choice("granularity", by, GRANULARITIES)
    settings = Settings(
        by=by if isinstance(by, str) else OWN_SPANS,
        language=language,
        method=method,
        estimator=estimator,
        removal=removal,
        scale=scale,
        tolerance=tolerance,
        budget=budget,
        steps=steps,
        long=long,
        fixed=fixed,
        refine=refine,
        refine_by=refine_by,
        seed=seed,
    )
    document = Document.of(text)
    own = None
    if not isinstance(by, str):
        own = checked_spans(document.text, by(document.text) if callable(by) else by)
    loaded = load_model(model)
    check_method(loaded, settings)
    with Meter(progress) as meter:
        explanation, cautions = explain_document(loaded, document, own, settings, label, meter)
    for caution in cautions:
        warnings.warn(caution, ChunkwiseWarning, stacklevel=2)
    return explanation


def check_method(model: TextModel, settings: Settings) -> None:
    if settings.method != "ig":
        model.resolve_removal(settings.removal)
    elif not model.has_gradients:
        raise InputError(
            "Integrated Gradients needs the gradients of a Hugging Face encoder or decoder, and "
            'this model has none to give; use SHAP (method "shap"), which works with any model.'
        )


def explain_document(
    model: TextModel,
    document: Document,
    own: list[Span] | None,
    settings: Settings,
    label: str | int | None,
    meter: Meter,
    values_only: bool = False,
) -> tuple[Explanation, list[str]]:
    """The explanation, and those of its notes that deserve a warning too.

    ``values_only`` gives the same values, and spends no calls on local E or the flip.
    """
    with model.borrowed():
        layout = lay_out(model, document, own, settings, meter.tally)
        return _explain(model, layout, settings, label, meter, values_only)


def plan_budget(layout: Layout, settings: Settings, refiner: Refiner) -> tuple[list[int], int]:
    """The calls for each window, for refining and for local E; and the most in all."""
    needs = [need_of(window, settings) for window in layout.windows]
    needs += [refiner.need(), local_score.need(layout, settings)]
    return share_budget(needs, settings.budget)


def _explain(
    model: TextModel,
    layout: Layout,
    settings: Settings,
    label: str | int | None,
    meter: Meter,
    values_only: bool,
) -> tuple[Explanation, list[str]]:
    is_ig = settings.method == "ig"  # which removes nothing, and only starts from this token
    removal = (settings.removal or "unk") if is_ig else model.resolve_removal(settings.removal)
    refiner = Refiner(layout, settings)
    (*for_windows, for_refining, for_score), budget = plan_budget(layout, settings, refiner)
    meter.expect(notes.job(layout, settings), budget)

    first = layout.windows[0].reading.whole()
    scale = first.resolve_scale(settings.scale)
    asked = None if label is None else index_of_label(label, first.labels)
    # A second plain call comes out of the flip's share.
    spare = budget - sum(for_windows) - for_refining - for_score - 1
    noise = self_check(layout.windows[0].reading, may_call_again=spare > 0)
    wholes = [window.reading.whole() for window in layout.windows]
    for whole in wholes:
        check_same_labels(first, whole)
    scores = np.mean([whole.on(scale)[0] for whole in wholes], axis=0)
    predicted = int(scores.argmax())
    focus = predicted if asked is None else asked
    settings = replace(settings, removal=removal, scale=scale)
    target = Target(scale, removal, focus, _labels_served(first, settings, focus))

    shares = [
        attribute(window, target, settings, calls, settings.seed + at)
        for at, (window, calls) in enumerate(zip(layout.windows, for_windows, strict=True))
    ]
    outcomes = summarise(layout, shares, target, first, scores)
    if not (is_ig or values_only):
        outcomes = local_score.with_scores(outcomes, layout, shares, target, settings, for_score)
    if settings.refine:
        strongest = outcomes[focus].ranking()[: settings.refine]
        children = refiner.refine(strongest, shares, target, for_refining)
        outcomes = with_children(outcomes, children, layout.document.text)
    flip = None
    if predicted in outcomes and not values_only:
        chunks = outcomes[predicted].chunks
        supporters = [at for at in outcomes[predicted].ranking() if chunks[at].value > 0]
        flip = find_flip(layout, supporters, scale, predicted, budget - meter.calls)

    shortfall = notes.shortfall(outcomes[focus], shares, settings, budget)
    too_many = notes.too_many_chunks(outcomes[focus], settings.by)
    cautions = [note for note in (noise, notes.unread(layout, settings)) if note]
    explanation = Explanation(
        text=layout.document.text,
        label=first.labels[focus],
        predicted=first.labels[predicted],
        outcomes=tuple(outcomes.values()),
        exclusive=first.exclusive,
        calls=meter.calls,
        exact=all(share.exact for share in shares),
        converged=notes.converged(outcomes[focus], shares, settings),
        flip=flip,
        parts=layout.document.parts,
        unread=tuple(layout.unread),
        windows=tuple(window.span for window in layout.windows) if len(shares) > 1 else (),
        notes=(*cautions, *filter(None, [shortfall, too_many]), *notes.remarks(layout, settings)),
        model=model.info,
        settings=settings,
    )
    return explanation, cautions


def _labels_served(outputs: Outputs, settings: Settings, focus: int) -> list[int]:
    """SHAP's calls serve every label. A gradient serves one, and of two rivals, both."""
    mirrored = outputs.kind == "logits" and len(outputs.labels) == 2 and settings.scale != "logit"
    return list(range(len(outputs.labels))) if settings.method != "ig" or mirrored else [focus]
