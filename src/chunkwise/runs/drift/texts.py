"""The drift between two runs of texts, by theme."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from chunkwise.errors import InputError, brief, counted, listed
from chunkwise.explainers.rows.tally import Cases
from chunkwise.explanation.parts import Outcome
from chunkwise.explanation.record import Explanation
from chunkwise.models.outputs import matching_label
from chunkwise.notes import Note
from chunkwise.runs.compare.texts import MEANING
from chunkwise.runs.drift.measuring import measure
from chunkwise.runs.drift.record import BASELINE, LEFT_OUT, OTHER_TEXT, Drift, refusal
from chunkwise.runs.jobs.runner import differing, is_digest
from chunkwise.runs.jobs.store import reading
from chunkwise.runs.results import Run
from chunkwise.runs.themes.by_field import FieldGroupings, Placed, fit_by_field
from chunkwise.runs.themes.grouping import sampled
from chunkwise.runs.themes.measuring import HeldParts
from chunkwise.runs.themes.places import places_of
from chunkwise.version import __version__

_DOCUMENTS_AT_ONCE = 1000


class _Period:
    """One run: what it was made with, and its explanations."""

    def __init__(self, run: Run, which: str) -> None:
        self.run, self.which, self.counts = run, which, run.counts
        with reading(run.folder) as store:
            self.model, self.settings = store.fact("model") or {}, store.fact("settings") or {}
            self.corpus = str(store.fact("corpus") or run.folder.name)
        if self.counts["waiting"]:  # its first documents may be unlike the rest
            raise refusal(f"the run in {run.folder} is not complete. Resume it first.")
        if (first := next(self.stored(), None)) is None:
            raise refusal(f"the run in {run.folder} has no explained document.")
        self.example = Explanation.from_json(first)
        self.meaning = {name: getattr(self.example.settings, name) for name in MEANING} | {
            name: self.settings.get(name) or None for name in ("hold", "versus", "splitter")
        }

    def stored(self) -> Iterator[str]:
        with reading(self.run.folder) as store:
            yield from (it.json for it in store.entries(["explained"]) if it.json is not None)


class _Sorter:
    """A sorter of documents' chunks into themes, which keeps each theme's strongest chunk."""

    def __init__(self, themes: FieldGroupings, label: str) -> None:
        self._themes, self._label = themes, label
        self.examples: dict[int, tuple[float, str]] = {}

    def cases(self, period: _Period, held: HeldParts | None = None) -> Iterator[Cases]:
        explanations = map(Explanation.from_json, period.stored())
        while batch := [self._case(e, held) for e in islice(explanations, _DOCUMENTS_AT_ONCE)]:
            yield Cases(*map(np.array, zip(*batch, strict=True)))

    def _case(self, e: Explanation, held: HeldParts | None) -> tuple[object, ...]:
        if held:
            held.add(e)
        outcome, count = _outcome(e, self._label), len(self._themes.groups)
        own, texts = np.array([it.value for it in outcome.chunks]), [it.text for it in e.chunks]
        values, has = np.zeros(count + 2), np.zeros(count + 2, bool)
        for theme, (chunks, _) in self._themes.members(texts, places_of(e)).items():
            values[theme], has[theme] = own[chunks].sum(), True
            sign = self._themes.groups[theme].sign
            best = max((sign * float(own[at]), texts[at]) for at in chunks)
            self.examples[theme] = max(self.examples.get(theme, best), best)
        values[-2:] = outcome.score - outcome.base - values.sum(), outcome.base
        labels = e.predicted_labels
        flag = np.nan if labels is None else float(self._label in labels)
        probability = np.nan if outcome.probability is None else outcome.probability
        return values, outcome.score, probability, flag, True, has, has


def drift_of_texts(first: Run, second: Run, label: object) -> Drift:
    """Themes are found in both runs pooled, blind to the period, so they favour neither."""
    old, new = periods = _Period(first, "earlier"), _Period(second, "later")
    _check_alike(old, new)
    chosen = _chosen_label(old, label)

    def placed(stored: str) -> Placed:
        e = Explanation.from_json(stored)
        values = np.array([[chunk.value] for chunk in _outcome(e, chosen).chunks])
        return [chunk.text for chunk in e.chunks], values, places_of(e)

    count = sum(period.counts["explained"] for period in periods)
    sample = sampled(chain(old.stored(), new.stored()), count)
    distinct = {tuple(each[0]): each for each in map(placed, sample)}
    themes = fit_by_field(distinct.values(), str(old.example.settings.language))
    names, sorter, held = _names(themes), _Sorter(themes, chosen), HeldParts()
    found = measure(
        lambda: sorter.cases(old),
        lambda: sorter.cases(new, held),
        [*names, OTHER_TEXT, BASELINE],
        "document",
    )
    table = found.groups.drop(columns=["first_before", "first_after"]).rename_axis("theme")
    table.loc[[OTHER_TEXT, BASELINE], ["rate_before", "rate_after"]] = np.nan
    settings = ", ".join(f"{name}={it!r}" for name, it in old.meaning.items() if it is not None)
    digests = [f"{kind} {it}" for kind, it in old.model.items() if is_digest(kind) and it]
    notes = (*found.notes, *_notes(old, new), *held.notes())
    return Drift(
        **found._replace(groups=table, notes=notes)._asdict(),
        unit="document",
        names=(None, None) if old.corpus == new.corpus else (old.corpus, new.corpus),
        model=old.example.model.name,
        label=chosen,
        scale=str(old.example.settings.scale),
        declines=False,
        top=None,
        descriptions={names[theme]: text for theme, (_, text) in sorter.examples.items()},
        made_with={
            "Model": old.example.model.name,
            **({"Model's digest": ", ".join(digests)} if digests else {}),
            "Settings": settings,
            "Made with": f"chunkwise {__version__}",
        },
    )


def _check_alike(old: _Period, new: _Period) -> None:
    if unlike := differing(old.model, new.model):
        was, now = old.model.get(unlike[0]), new.model.get(unlike[0])
        raise refusal(
            f"their models differ ({unlike[0]} was {brief(was)}, and is {brief(now)}). For two "
            "models on the same texts, use compare."
        )
    for name, was in old.meaning.items():
        if was != (now := new.meaning[name]):
            raise refusal(
                f"{name} is {brief(was)} in the first and {brief(now)} in the second. Make both "
                f"with the same `{name}=`."
            )


def _chosen_label(period: _Period, asked: object) -> str:
    """Take the label that was asked for, now or of the run; or else the second of two rivals."""
    e = period.example
    if asked is not None:
        if (label := matching_label(str(asked), e.labels)) is None:
            raise InputError(f"These runs explain {listed(e.labels)}, not {brief(asked)}.")
        return label
    if period.settings.get("label") is not None:
        return e.label
    if len(e.labels) == 1 or (len(e.labels) == 2 and e.exclusive):
        return e.labels[-1]
    raise InputError(f"Drift is about one label; give `label=`, as one of {listed(e.labels)}.")


def _outcome(e: Explanation, label: str) -> Outcome:
    if label not in e.labels:
        raise refusal(
            f"some documents are explained only for {listed(e.labels)}, and others for "
            f"{brief(label)}. Make both runs with the same `label=`."
        )
    return e.outcomes[e.labels.index(label)]


def _names(themes: FieldGroupings) -> list[str]:
    """Name each theme, with its field if it has one, and with a number if the name is taken."""
    names: list[str] = []
    for group, place in zip(themes.groups, themes.places, strict=True):
        name = f"{place.name}: {group.name}" if place.name else group.name
        is_taken = name in (*names, OTHER_TEXT, BASELINE)
        names.append(f"{name} ({len(names) + 1})" if is_taken else name)
    return names


def _notes(old: _Period, new: _Period) -> Iterator[Note]:
    for period in (old, new):
        if left := period.counts["failed"] + period.counts["skipped"]:
            documents = counted(sum(period.counts.values()), "document")
            yield Note(
                LEFT_OUT,
                f"Failed or skipped, and so left out: {left:,} of the {period.which} {documents}. "
                "If they are unlike the rest, the drift is wrong by that much.",
            )
    if not any(
        it and new.model.get(kind)
        for kind, it in old.model.items()
        if is_digest(kind) or kind == "revision"
    ):
        yield Note(
            "model-by-name",
            "The model is known only by its name, as a function or an endpoint is. If it changed "
            "between the runs, that shows here as drift; to rule it out, explain some of the "
            "earlier documents again and compare the two runs.",
        )
