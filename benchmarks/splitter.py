"""Sentence boundaries against the Universal Dependencies treebanks: ours and bare sentencex's."""

import json

import sentencex
from common import data_file

from chunkwise.text.sentences import sentences
from chunkwise.text.spans import Span, trimmed


def ours(text, language):
    return sentences(text, Span(0, len(text)), language)


def bare(text, language):
    bounds = sentencex.get_sentence_boundaries(language, text)
    return trimmed(text, [(bound["start_index"], bound["end_index"]) for bound in bounds])


def f1(split, documents, language):
    """Over the ends of sentences. A document's last is free, so it does not count."""
    found, true = set(), set()
    for at, document in enumerate(documents):
        found |= {(at, end) for _, end in split(document["text"], language)[:-1]}
        true |= {(at, end) for _, end in document["sentences"][:-1]}
    return 2 * len(found & true) / (len(found) + len(true))


print("treebank  chunkwise  sentencex")
for name in ("en_ewt", "de_gsd", "zh_gsd", "ja_gsd"):
    with data_file(f"ud_{name}.jsonl").open(encoding="utf-8") as lines:
        documents = list(map(json.loads, lines))
    print(f"{name:8} {f1(ours, documents, name[:2]):10.3f} {f1(bare, documents, name[:2]):10.3f}")
