"""Chunks against treebanks, against a corpus with a sentence on each line, wrapped, and at size.

The rules were written with the first 200 texts of each corpus and the even documents of each
treebank in view, so those are left out of "unseen".
"""

import json
import textwrap
from collections import Counter
from time import process_time

import pandas as pd
from common import data_file

from chunkwise.text.document import MOST_CHARACTERS
from chunkwise.text.outline import Outline
from chunkwise.text.separators import Separators
from chunkwise.text.spans import Span
from chunkwise.text.structure import blocks

SEEN = 200
ODD_SHAPES = {
    "prose": "The cast is superb, Dr. Wu says. ",
    "one word": "a",
    "full stops": ". ",
    "initials": "A. ",
    "marks": "(\"'[“",
    "spaces": " " * 999 + "x",
    "line ends": "\n",
    "short lines": "a\n",
    "bullets": "- a\n",
    "chat": "[09:14] Agent: Hello. Yes.\n",
    "quote marks": ">",
    "quoted lines": "On 3 May, A wrote:\n> > a\nb\n",
    "comparisons": "> 5\n",
    "sign-offs": "Thanks,\n",
    "fences": "```a\n",
    "tags": "<p><b>a. B",
    "open tags": "<a b=c ",
    "quotes in quotes": "<blockquote>a",
    "Chinese": "我被多扣款了。「",
}


def split(text, language="en"):
    whole = Span(0, len(text))
    return Outline(text, [whole], language).split(whole, "sentence")


def pieces(text):
    return [" ".join(span.of(text).split()) for span in split(text)]


def f1(documents, language):
    """Over the ends of sentences. A document's last is free, so it does not count."""
    found, true = set(), set()
    for at, document in enumerate(documents):
        found |= {(at, end) for _, end in split(document["text"], language)[:-1]}
        true |= {(at, end) for _, end in document["sentences"][:-1]}
    return 2 * len(found & true) / (len(found) + len(true))


def share_found(pairs):
    """Of each pair's first list, the share that is in its second."""
    hits = [each in found for wanted, got in pairs for found in [set(got)] for each in wanted]
    return sum(hits) / len(hits)


def wrapped(text, width):
    options = {"break_long_words": False, "break_on_hyphens": False}
    return "\n\n".join(textwrap.fill(each, width, **options) for each in text.split("\n\n"))


def seconds(text):
    started, whole = process_time(), Span(0, len(text))
    outline = Outline(text, [whole], "en")
    Separators(outline, outline.split(whole, "sentence"), line_ends=True)
    return process_time() - started


print("Boundary F1    all  unseen")
for name in ("en_ewt", "de_gsd", "zh_gsd", "ja_gsd"):
    with data_file(f"ud_{name}.jsonl").open(encoding="utf-8") as lines:
        every = list(map(json.loads, lines))
    print(f"{name:10}", *(f"{f1(documents, name[:2]):7.3f}" for documents in (every, every[1::2])))

reviews = pd.read_csv(data_file("review_polarity.csv.gz")).text[SEEN:]
by_line = [
    [" ".join(line.split()) for line in text.splitlines() if line.strip()] for text in reviews
]
share = share_found(zip(by_line, map(pieces, reviews), strict=True))
print(f"Lines that are one chunk: {share:.1%}")

for name in ("imdb", "medical", "hyperpartisan"):
    texts = pd.read_csv(data_file(f"{name}.csv.gz")).text[SEEN : SEEN + 500]
    plain = list(map(pieces, texts))
    for width in (60, 72, 80):
        pairs = list(zip(plain, (pieces(wrapped(text, width)) for text in texts), strict=True))
        same = sum(before == after for before, after in pairs) / len(pairs)
        print(f"{name} at {width}: {share_found(pairs):.2%} of sentences, {same:.1%} of texts")

# The signs of mail and chats were chosen with the even texts in view.
texts, taken = 0, Counter()
for name in ("imdb", "medical", "hyperpartisan", "review_polarity"):
    for text in pd.read_csv(data_file(f"{name}.csv.gz")).text[1::2]:
        texts += 1
        taken.update({block.kind for block in blocks(text, Span(0, len(text)))})
counts = (f"{kind} {taken[kind]}" for kind in ("quoted", "signature", "turn"))
print(f"Of {texts} texts of prose, those with a block that is", ", ".join(counts))

print("Seconds at a tenth of the size limit, and at the limit")
for name, unit in ODD_SHAPES.items():
    sizes = MOST_CHARACTERS // 10, MOST_CHARACTERS
    print(f"{name:17}", *(f"{seconds(unit * (size // len(unit))):6.2f}" for size in sizes))
