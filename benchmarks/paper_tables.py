"""The tables of docs/benchmarks.md, from the folder that paper.py wrote. It calls no model."""

import json
import sys
from pathlib import Path

import numpy as np
from common import markdown, per_cent

from chunkwise.auditing.summary import measures_of
from chunkwise.runs.jobs.store import reading

TESTS = {
    "twin": "Different initialisations",
    "untrained": "Untrained",
    "stability": "Overlap",
    "untrained_stability": "Overlap, untrained",
}
TOKENS_OF = {
    "sentence SHAP": "token SHAP",
    "indirect SHAP": "token SHAP",
    "sentence IG": "token IG",
}


def rounded_up(chunks):
    return -(-chunks // 4)


def rounded_down(chunks):
    """The paper does not say how it takes a quarter of, say, nine sentences."""
    return np.maximum(chunks // 4, 1)


def measured(folder, top=rounded_up):
    """By text, so that copies count once, then explainer, then measure."""

    def measures(result, name):
        chunks = len(result["explainers"][name]["spans"])
        return measures_of(result, name, float(top(chunks) / chunks))

    with reading(folder, "audit") as store:
        results = [json.loads(it.json) for it in store.entries(["explained"])]
    return {it["text"]: {name: measures(it, name) for name in it["explainers"]} for it in results}


def leads(documents, explainer, test):
    pairs = ((each[explainer], each[TOKENS_OF[explainer]]) for each in documents.values())
    return [own[test] - tokens[test] for own, tokens in pairs if test in own and test in tokens]


def of(documents, explainer, measure):
    return [each[explainer][measure] for each in documents.values() if measure in each[explainer]]


def median_lead_by_chance(documents, top_of=rounded_up):
    """The paper's statistic for random rankings of the same chunks, and its middle 95%."""
    rng, jaccards = np.random.default_rng(0), []
    documents = {name: it for name, it in documents.items() if "untrained" in it["sentence SHAP"]}
    for name in ("sentence SHAP", "token SHAP"):
        chunks = np.array(of(documents, name, "chunks"), int)
        top = top_of(chunks)
        shared = rng.hypergeometric(top, chunks - top, top, size=(2000, len(top)))
        jaccards.append(shared / (2 * top - shared))
    medians = np.median(jaccards[0] - jaccards[1], axis=1)
    middle, low, high = (round(100 * it) for it in np.quantile(medians, [0.5, 0.025, 0.975]))
    return f"{middle:+} ({low} to {high})".replace("-", "−")


def as_the_paper_has_them(folder):
    training = json.loads((folder / "models" / "training.json").read_text())
    kernel = measured(folder / "kernel")
    sizes = (np.mean(of(kernel, name, "chunks")) for name in ("token SHAP", "sentence SHAP"))
    column = {
        "Trained on, tested, audited": "{train:,}, {test:,}, ".format(**training["documents"])
        + str(len(kernel)),
        "Tokens, sentences": "{:.0f}, {:.1f}".format(*sizes),
        "Accuracy": ", ".join(f"{100 * it:.0f}" for it in training["accuracy"].values()),
        "Same label": ", ".join(f"{100 * it:.0f}" for it in training["agreement"].values()),
    }
    column["Random rankings"] = median_lead_by_chance(kernel)
    for name in TOKENS_OF:
        for test, title in TESTS.items():
            column[f"{name}: {title}"] = per_cent(leads(kernel, name, test), np.median, "+")
    down = measured(folder / "kernel", rounded_down)
    column["Rounded down: random rankings"] = median_lead_by_chance(down, rounded_down)
    for test, title in TESTS.items():
        found = leads(down, "sentence SHAP", test)
        column[f"Rounded down: {title}"] = per_cent(found, np.median, "+")
    for name in ("token SHAP", "token IG", *TOKENS_OF):
        column[f"Infidelity, {name}"] = per_cent(of(kernel, name, "infidelity"))
        column[f"At random, {name}"] = per_cent(of(kernel, name, "infidelity_random"))
        column[f"Never changed, {name}"] = f"{sum(of(kernel, name, 'never_changed')):.0f}"
    return column


def less_noise_and_chance(folder):
    """Means, on the documents that both estimators have been through."""
    kernel, default = measured(folder / "kernel"), measured(folder / "default")
    both = sorted(kernel.keys() & default.keys())
    kernel, default = ({name: each[name] for name in both} for each in (kernel, default))
    column = {"Documents": str(len(both))}
    for test, title in TESTS.items():
        for arm, documents in {"KernelSHAP": kernel, "default": default}.items():
            for name in ("token SHAP", "sentence SHAP"):
                column[f"{title}: {name}, {arm}"] = per_cent(of(documents, name, test))
            for measure, what in {test: "lead", f"{test}_corrected": "beyond chance"}.items():
                found = leads(documents, "sentence SHAP", measure)
                column[f"{title}: {what}, {arm}"] = per_cent(found, sign="+")
    for name in ("token SHAP", "sentence SHAP"):
        column[f"Chance, {name}"] = per_cent(of(default, name, "untrained_chance"))
        column[f"Infidelity, {name}, default"] = per_cent(of(default, name, "infidelity"))
    return column


for table, needed in {as_the_paper_has_them: "kernel", less_noise_and_chance: "default"}.items():
    folders = sorted(it.parents[1] for it in Path(sys.argv[1]).glob(f"*/{needed}/run.sqlite"))
    columns = list(map(table, folders))
    rows = [[name, *(each[name] for each in columns)] for name in columns[0]] if columns else []
    print(markdown([["", *(it.name for it in folders)], *rows]), end="\n\n")
