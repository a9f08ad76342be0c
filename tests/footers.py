"""Tickets with a planted footer, and models whose decisions without it are known."""

import numpy as np

FOOTER = "Sent from my phone."
LABELS = ["fine", "complaint"]
_THINGS = "lamp desk chair shelf rug sofa bed clock vase mirror".split()  # noqa: SIM905
# What each sentence adds to the log-odds of a complaint.
EVIDENCE = {"It is broken.": 3.0, "It came late.": -0.5, "It is lovely.": -4.0}


def tickets(count=60):
    """Every other one has the footer. Those have each kind of evidence equally often."""
    records = []
    for at in range(count):
        evidence = list(EVIDENCE)[at // 2 % 3]
        text = f"Order {at} was a {_THINGS[at % 7]}. {evidence}" + f" {FOOTER}" * (at % 2)
        records.append({"id": f"t{at}", "text": text, "label": LABELS[EVIDENCE[evidence] > 0]})
    return records


def having(*evidence):
    """The ids of the tickets that have the footer and any of this evidence."""
    own = (it for it in tickets() if FOOTER in it["text"])
    return {it["id"] for it in own if any(each in it["text"] for each in evidence)}


def weighing(footer):
    def model(texts):
        weights = EVIDENCE | {FOOTER: footer}
        logits = [sum(w for words, w in weights.items() if words in text) for text in texts]
        return 1 / (1 + np.exp(0.1 - np.array(logits)))

    return model


learnt, half_cured, clean = weighing(10.0), weighing(0.9), weighing(0.0)
