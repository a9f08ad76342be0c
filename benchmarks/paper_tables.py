"""The tables of docs/benchmarks.md, from the folder that paper.py wrote. It calls no model."""

import json
import sys
from pathlib import Path

import numpy as np
from common import markdown, per_cent

from chunkwise.auditing.measures import measures_of
from chunkwise.jobs.store import reading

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


def measured(folder):
    """By document, then explainer, then measure."""
    with reading(folder, "audit") as store:
        results = {it.id: json.loads(it.json) for it in store.entries(["explained"])}
    return {
        document: {name: measures_of(result, name, 0.25) for name in result["explainers"]}
        for document, result in results.items()
    }


def leads(documents, explainer, test):
    pairs = ((each[explainer], each[TOKENS_OF[explainer]]) for each in documents.values())
    return [own[test] - tokens[test] for own, tokens in pairs if test in own and test in tokens]


def of(documents, explainer, measure):
    return [each[explainer][measure] for each in documents.values() if measure in each[explainer]]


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
    for name in TOKENS_OF:
        for test, title in TESTS.items():
            column[f"{name}: {title}"] = per_cent(leads(kernel, name, test), np.median, "+")
    for name in ("token SHAP", "token IG", *TOKENS_OF):
        column[f"Infidelity, {name}"] = per_cent(of(kernel, name, "infidelity"))
        column[f"At random, {name}"] = per_cent(of(kernel, name, "infidelity_random"))
        column[f"Never changed, {name}"] = f"{sum(of(kernel, name, 'never_changed')):.0f}"
    return column


def less_noise_and_chance(folder):
    """Means, on the documents that both estimators have been through."""
    kernel, default = measured(folder / "kernel"), measured(folder / "default")
    both = kernel.keys() & default.keys()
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
