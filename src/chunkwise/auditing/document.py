"""One document through every explainer and every model. docs/format.md describes the result."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.estimators import ESTIMATORS
from chunkwise.auditing.cases import Case, ToolAttributions
from chunkwise.auditing.settings import (
    DIRECT,
    EXPLAINERS,
    INDIRECT,
    TRAINED,
    TWIN,
    UNTRAINED,
    AuditSettings,
    ExplainerKind,
)
from chunkwise.errors import InputError, ModelError, brief
from chunkwise.explainers.text.explainer import Explainer
from chunkwise.explainers.text.layout import in_windows
from chunkwise.explainers.text.prepared import PreparedText
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings
from chunkwise.metrics.agreement import ranked, top_count
from chunkwise.metrics.faithfulness import LabelConfidence, faithfulness
from chunkwise.metrics.score import chunks_needed
from chunkwise.models.base import TextModel
from chunkwise.models.load import options_for_another
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import labels_that_apply, matching_label, probabilities_of
from chunkwise.notes import has_code
from chunkwise.runs.corpus.payloads import unpacked_input
from chunkwise.runs.model_job import fingerprint_of, load_for_job, seed_for, settings_of
from chunkwise.runs.rechecks import still_scores, still_scores_windows
from chunkwise.text.document import Document
from chunkwise.text.outline import Outline
from chunkwise.text.spans import Span, clipped, owners

_RANDOM_RANKINGS = 4


class AuditedModels:
    """The models of an audit, by role: the trained one, and any twin and untrained copy."""

    def __init__(self, given: dict[str, object], loading: ModelOptions, seed: int) -> None:
        trained = given[TRAINED]
        self.by_role = {TRAINED: load_for_job(trained, loading)}
        for role, model in given.items():
            if role != TRAINED:
                options = options_for_another(model, trained, loading)
                self.by_role[role] = load_for_job(model, options)
        self.fingerprint = {TWIN: None, UNTRAINED: None, **fingerprint_of(self.trained, trained)}
        for role in sorted(given.keys() - {TRAINED}):
            self.fingerprint[role] = fingerprint_of(self.by_role[role], given[role])["model"]
            self.fingerprint |= self.by_role[role].provenance.digests(f"the {role}'s")
        self._shared_encoders: dict[str, Any] = {}
        if any(hasattr(model, "network") for model in self.by_role.values()):
            self._share_encoders(seed)

    @property
    def trained(self) -> TextModel:
        return self.by_role[TRAINED]

    def map(self, change: Callable[[TextModel], TextModel]) -> "AuditedModels":
        models = copy(self)
        models.by_role = {role: change(model) for role, model in self.by_role.items()}
        return models

    def encoder_of(self, role: str) -> object:
        """Return something that is the same for models that share an encoder."""
        return self._shared_encoders.get(role, role)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Ready every model for one document, and forget the shared encodings afterwards."""
        with ExitStack() as stack:
            for model in self.by_role.values():
                stack.enter_context(model.borrowed())
            for encoder in dict.fromkeys(self._shared_encoders.values()):
                stack.enter_context(encoder.borrowed())
                stack.callback(encoder.forget)
            yield

    def _share_encoders(self, seed: int) -> None:
        from chunkwise.models.huggingface.shared_encoder import sharing_encoders, untrained_copy
        from chunkwise.models.huggingface.transformer import TransformerModel

        if UNTRAINED not in self.by_role and isinstance(self.trained, TransformerModel):
            self.by_role[UNTRAINED] = untrained_copy(self.trained, seed)
            self.fingerprint[UNTRAINED] = "the same encoder under a random head"
        transformers = {
            role: model
            for role, model in self.by_role.items()
            if isinstance(model, TransformerModel)
        }
        for role, (model, encoder) in sharing_encoders(transformers).items():
            self.by_role[role], self._shared_encoders[role] = model, encoder


class DocumentAudit:
    """The audit of one document.

    Making one calls no model. The methods that do need the models to be borrowed meanwhile.
    """

    def __init__(self, models: AuditedModels, settings: AuditSettings, case: Case) -> None:
        given = unpacked_input(case.text)
        self._document, self._seed = Document.of(given), seed_for(given, settings.shap)
        settings = replace(settings, shap=settings_of(self._document, settings.shap))
        self._models, self._settings, self._case = models, settings, case
        # The explainer gives a splitter each text of some fields alone.
        splitter = settings.splitter
        self._own_spans = splitter(given) if splitter and isinstance(given, str) else None
        self._prepared: list[PreparedText] = []  # all that may have called a model
        self._runs: dict[ExplainerKind, dict[str, list[Explanation]]] = {}  # by role
        has_gradients = all(model.traits.has_gradients for model in models.by_role.values())
        self._explainers = settings.explainers(has_gradients)
        traits = models.trained.traits
        removal = traits.resolve_removal(settings.shap.removal)
        self._other_removal = next((it for it in traits.removals if it != removal), None)
        # The tokens are the sentences' own, so that both units have the same baseline.
        self.layout = self._prepare(TRAINED, replace(settings.shap, method=INDIRECT.method))
        tokens = [token for window in self.layout.players for token in window]
        self._spans = {"sentence": self.layout.chunks, "token": tokens}

    def calls_made(self) -> int:
        return sum(prepared.spent.calls for prepared in self._prepared)

    def calls_for_predictions(self) -> int:
        return len(self._models.by_role) * self.layout.calls_to_predict

    def most_calls(self) -> int:
        calls = self.calls_for_predictions()
        for source in {kind.source for kind in self._explainers.values()}:
            calls += self._most_calls_for(source)
        # Faithfulness hides each ranking's chunks one by one, and asks three more questions.
        rankings = [len(self._spans[kind.unit]) for kind in self._explainers.values()]
        rankings += [len(given.spans) for given in self._case.given.values()]
        windows = len(self.layout.players)
        return calls + (1 + _RANDOM_RANKINGS) * (sum(rankings) + 3 * len(rankings) * windows)

    def predictions(self) -> dict[str, Any]:
        """Return what each model says of the whole text."""
        found = {}
        for role in self._models.by_role:
            answer = self._prepare(role, self._settings.shap).predict()
            applying = labels_that_apply(answer.labels, answer.scores, answer.scale)
            if applying is None or answer.outputs.are_targets:
                raise InputError("This model gives a plain score and no label; audit a classifier.")
            label, score = answer.labels[answer.predicted], float(answer.scores.max())
            found[role] = {"label": label, "score": score, "scale": answer.scale}
            if not answer.outputs.exclusive:  # then "label", which is explained, is the likeliest
                found[role]["labels"] = list(applying)
        return found

    def result(self) -> dict[str, Any]:
        predictions = self.predictions()
        found = {name: self._audit_built_in(kind) for name, kind in self._explainers.items()}
        for tool, given in self._case.given.items():
            found[tool] = self._audit_given(given, predictions[TRAINED]["label"])
        made = [e for by_role in self._runs.values() for runs in by_role.values() for e in runs]
        return {
            "text": self._case.text,
            "rationales": self._case.rationales,
            "predictions": predictions,
            "unread": bool(self.layout.unread),
            "noisy": any(has_code(e.notes, "not-deterministic") for e in made),
            "explainers": found,
            "tokens": sum(prepared.spent.tokens for prepared in self._prepared),
        }

    def other_chunks_in(self, result: dict[str, Any]) -> list[Span] | None:
        """Return the chunks that a stored result had for sentences, if they are not today's."""
        stored = {
            EXPLAINERS[name].unit: [Span(*span) for span in found["spans"]]
            for name, found in result["explainers"].items()
            if name in EXPLAINERS
        }
        if "sentence" in stored:
            return None if stored["sentence"] == self._spans["sentence"] else stored["sentence"]
        if "token" in stored and stored["token"] != self._spans["token"]:
            return _sentences_of(stored["token"])
        return None

    def still_predicts(self, predictions: dict[str, Any], sentences: list[Span] | None) -> bool:
        """Say whether the models give stored predictions, given any sentences of older rules."""
        models = self._models.by_role
        if not predictions.keys() <= models.keys():
            return False
        if sentences and len(self.layout.players) > 1:
            # A score is a mean over windows, which an audit does not store. They are packed again.
            outline = _StoredOutline(self._document, sentences)
            return all(
                still_scores_windows(
                    models[role],
                    in_windows(models[role], self._document, self._settings.shap, outline),
                    {then["label"]: then["score"]},
                    then["scale"],
                    self._settings.shap,
                )
                for role, then in predictions.items()
            )
        now, trained = self.predictions(), self._models.trained

        def ask_again(role: str) -> float:
            return float(self.predictions()[role]["score"])

        return all(
            now[role]["label"] == then["label"]
            and still_scores(
                now[role]["score"], partial(ask_again, role), then["score"], then["scale"], trained
            )
            for role, then in predictions.items()
        )

    def _prepare(
        self, role: str, settings: Settings, spans: list[Span] | None = None
    ) -> PreparedText:
        model, splitter = self._models.by_role[role], self._settings.splitter
        prepared = Explainer.from_settings(model, settings, splitter).prepare(
            self._document, spans or self._own_spans, seeks_sufficient=False, finds_labels=False
        )
        self._prepared.append(prepared)
        return prepared

    def _most_calls_for(self, source: ExplainerKind) -> int:
        """Return the most calls that all the runs of one explainer will take."""
        models, settings = self._models, self._settings
        runs = [(role, number) for role in models.by_role for number in settings.runs_of(role)]
        self_checks = 2 * len(runs)
        spans = self._spans[source.unit]
        cost = self._prepare(TRAINED, settings.for_method(source.method), spans).cost()
        if source.uses_gradients:
            return len(models.by_role) * cost.calls + self_checks
        # Runs that draw the same coalitions on a shared encoder are scored only once.
        if all(estimator.has_fixed_draws for estimator in ESTIMATORS[settings.shap.estimator]):
            paid_runs = len({(models.encoder_of(role), number) for role, number in runs})
        else:
            paid_runs = len(runs)
        if source == DIRECT:
            paid_runs += 1  # with the other removal
        return paid_runs * min(cost.calls, cost.distinct_inputs) + self_checks

    def _audit_built_in(self, kind: ExplainerKind) -> dict[str, Any]:
        is_sum = kind.source.unit != kind.unit
        runs, spans = self._runs_of(kind.source), self._spans[kind.unit]

        def values_of(e: Explanation) -> Floats:
            if is_sum:
                return np.bincount(self.layout.chunk_of, e.values, len(spans)).astype(np.float64)
            return e.values

        first = runs[TRAINED][0]
        values = {role: [values_of(e).tolist() for e in own] for role, own in runs.items()}
        score = first.explainability
        if score and is_sum:  # the interaction is that of the sentences' game
            direct = self._runs.get(DIRECT)
            score = direct[TRAINED][0].explainability if direct else None
            if score:
                score = replace(score, outputs=chunks_needed(values_of(first)))
        by_other_removal = None
        if kind == DIRECT and self._other_removal:
            by_other_removal = self._explain(TRAINED, kind, 1, self._other_removal).values.tolist()
        return self._with_faithfulness(spans, values) | {
            "deterministic": _is_deterministic(kind.source, first),
            "converged": first.converged,
            "explainability": score.value if score else None,
            "other_removal": by_other_removal,
        }

    def _audit_given(self, given: ToolAttributions, predicted: str) -> dict[str, Any]:
        if TRAINED not in given.values:
            raise InputError("Its attributions are only of other models; add the trained one's.")
        if given.label is not None and not matching_label(given.label, (predicted,)):
            raise InputError(
                f"Its attributions are about {brief(given.label)}, but the model says "
                f"{brief(predicted)}; explain the predicted label."
            )
        spans = [Span(*span) for span in given.spans]
        read = self._prepare(TRAINED, self._settings.for_method(DIRECT.method), spans).chunks
        kept = owners(read, spans)
        values = {role: np.array(runs)[:, kept].tolist() for role, runs in given.values.items()}
        return self._with_faithfulness(read, values)

    def _runs_of(self, source: ExplainerKind) -> dict[str, list[Explanation]]:
        """Return each model's explanations. One that has no randomness is made only once."""
        if source not in self._runs:
            runs = self._runs[source] = {}
            for role in self._models.by_role:
                first, *later = self._settings.runs_of(role)
                runs[role] = [self._explain(role, source, first)]
                if not _is_deterministic(source, runs[role][0]):
                    runs[role] += [self._explain(role, source, number) for number in later]
        return self._runs[source]

    def _explain(
        self, role: str, source: ExplainerKind, number: int, removal: str | None = None
    ) -> Explanation:
        settings = self._settings.for_method(source.method, self._seed + 2**32 * number)
        if removal:
            settings = replace(settings, removal=removal)
        spans = self._spans[source.unit]
        prepared = self._prepare(role, settings, spans)
        if len(prepared.chunks) != len(spans):
            raise ModelError(f"The {role} model reads less of the text; give all the same window.")
        return prepared.explain(values_only=(role, number) != (TRAINED, 0))

    def _with_faithfulness(
        self, spans: list[Span], values: dict[str, list[list[float]]]
    ) -> dict[str, Any]:
        """Test the trained model's first ranking, and random rankings for comparison."""
        tokens = self._spans["token"]
        owner = np.array(owners(tokens, spans))
        shares = np.bincount(owner[owner >= 0], minlength=len(spans)) / len(tokens)
        judge = _judge(self._prepare(TRAINED, self._settings.for_method(DIRECT.method), spans))
        top, rng = top_count(len(spans), self._settings.top), np.random.default_rng(self._seed)
        orders = [ranked(np.array(values[TRAINED][0]))]
        orders += [rng.permutation(len(spans)) for _ in range(_RANDOM_RANKINGS)]
        own, *random = (asdict(faithfulness(judge, order, shares, top)) for order in orders)
        at_random = {name: float(np.mean([each[name] for each in random])) for name in own}
        return {"spans": spans, "values": values, "faithfulness": own, "random": at_random}


class _StoredOutline(Outline):
    """A document whose sentences are those of a stored result, whatever rules found them."""

    def __init__(self, document: Document, sentences: list[Span]) -> None:
        super().__init__(document.text, document.parts, language="")
        self._stored = sentences

    def split(self, region: Span, by: str) -> list[Span]:
        return clipped(self.text, self._stored, region)


def _sentences_of(tokens: list[Span]) -> list[Span]:
    """Join the tokens that touch. They take in the spaces within a sentence, and no others."""
    found = tokens[:1]
    for token in tokens[1:]:
        found.append(Span(found.pop().start, token.end) if found[-1].end == token.start else token)
    return found


def _is_deterministic(kind: ExplainerKind, e: Explanation) -> bool:
    return kind.uses_gradients or e.exact


def _judge(prepared: PreparedText) -> LabelConfidence:
    """Return the function from masks to the label's confidence, and whether it is still given."""
    whole, scale, original, scores_of = prepared.scorer()
    label = original.argmax()

    def confidence(scores: Floats) -> Floats:
        probabilities = probabilities_of(scores, scale, whole.exclusive)
        return (scores if probabilities is None else probabilities)[..., label]

    def judge(masks: Masks) -> tuple[Floats, Masks]:
        scores = scores_of(masks)
        if whole.exclusive:
            return confidence(scores), scores[:, label] >= scores.max(axis=1)
        threshold = 0.0 if scale == "score" else 0.5
        applied = confidence(original) >= threshold
        return confidence(scores), (confidence(scores) >= threshold) == applied

    return judge
