"""A log of questions, and a pipeline that answers them. Other processes import this by name."""

from answering import PASSAGES, Copier, words_of

import chunkwise as cw

OWN_FACT = "Paris is in France."
LOG = [
    {"id": name, "passages": PASSAGES[1:4], "question": question, "answer": answer}
    for name, question, answer in [
        ("sourced", "Denton?", "Denton opens on Sundays."),
        ("mixed", "Which fees?", f"Late fees were dropped. {OWN_FACT}"),
        ("own", "Where?", OWN_FACT),
    ]
]
OPTIONS = {"text_column": "passages,question", "by": "item", "hold": ["question"]}
FLAGS = ["--text-column", "passages,question", "--by", "item", "--hold", "question"]
copier = Copier()


def pipeline(inputs):
    """It quotes each passage that shares a word with the question, and adds a fact of its own."""
    quoted = (
        [it for it in each["passages"] if set(words_of(it)) & set(words_of(each["question"]))]
        for each in inputs
    )
    return [" ".join([*passages, OWN_FACT]) for passages in quoted]


def explain_log(model, log=LOG, out=None, **options):
    chosen = {"answer_column": "answer", "progress": False}
    return cw.explain_corpus(model, log, out, **OPTIONS | chosen | options)
