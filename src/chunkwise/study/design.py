"""A study's design: which texts people see, and what is highlighted."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import zip_longest
from math import floor
from typing import TypeVar

import numpy as np

from chunkwise.errors import InputError, listed
from chunkwise.explanation.record import Explanation
from chunkwise.metrics.agreement import ranked
from chunkwise.models.outputs import label_key, matching_label
from chunkwise.runs.corpus.documents import Item
from chunkwise.runs.results import Result, Run
from chunkwise.text.markup import BLOCK_TAG, blanked, is_html
from chunkwise.text.outline import words
from chunkwise.text.spans import Span, owners

_MOST_LABELS = 30
_Document = TypeVar("_Document", Item, Result)


def sample_documents(documents: Iterable[_Document], count: int, seed: int) -> list[_Document]:
    """Draw different labelled texts at random, as evenly over the labels as they allow.

    A text's lot is a hash of it, so the draw does not depend on the documents' order. Only each
    label's lowest lots are held in memory.
    """
    by_label: dict[object, list[tuple[bytes, _Document]]] = defaultdict(list)
    for document in documents:
        if document.truth and isinstance(document.text, str):
            lot = blake2b(ascii((seed, document.text)).encode(), digest_size=16).digest()
            lowest = by_label[label_key(document.truth)]
            is_low = len(lowest) < count or lot < lowest[-1][0]
            if is_low and all(lot != other for other, _ in lowest):
                insort(lowest, (lot, document))
                del lowest[count:]
        if len(by_label) > _MOST_LABELS:
            break
    if not 2 <= len(by_label) <= _MOST_LABELS:
        raise InputError(
            f"A study needs from 2 to {_MOST_LABELS} true labels, and these documents have "
            f"{'more' if len(by_label) > 1 else len(by_label)}; see `label_column=`."
        )
    # Each round takes one text of each label. A text that has two labels is taken once.
    rounds = zip_longest(*(by_label[label] for label in sorted(by_label, key=str)))
    by_lot = {lot: document for drawn in rounds for lot, document in filter(None, drawn)}
    if len(by_lot) < count:
        raise InputError(
            f"There are only {len(by_lot):,} different labelled texts to ask about; lower "
            f"`questions=` from {count:,}."
        )
    return list(by_lot.values())[:count]


def paired_results(runs: Sequence[Run], count: int, seed: int) -> list[tuple[Result, Result]]:
    """Draw documents that two runs have both explained. Each pair is by token, then by sentence."""
    granularities = list(map(_granularity, runs))
    if sorted(granularities) != ["sentence", "token"]:
        raise InputError(
            f"The runs explain by {listed(granularities)}; give one `run=` made by chunkwise run "
            "--by token (or word), and one made by chunkwise run --by sentence."
        )
    tokens, sentences = runs[granularities.index("token")], runs[granularities.index("sentence")]
    has_tokens = {hash(each.text) for each in tokens if each.explanation}
    in_both = (each for each in sentences if each.explanation and hash(each.text) in has_tokens)
    chosen = {each.text: each for each in sample_documents(in_both, count, seed)}
    partners = {each.text: each for each in tokens if each.text in chosen}
    return [(partners[text], each) for text, each in chosen.items()]


def _granularity(run: Run) -> str:
    """Return what a run explains by. Words stand in for tokens."""
    if run.holds_answers:
        raise InputError(
            f"A study asks people for labels, and the run in {run.folder} explains answers; give "
            "runs of a classifier."
        )
    for result in run:
        if result.explanation and result.explanation.form:
            raise InputError(
                f"A study takes plain texts, and the run in {run.folder} is of fields or chats; "
                "give runs of one column of texts."
            )
        if result.explanation:
            by = result.explanation.settings.by
            return "token" if by == "word" else by
    return "nothing"


def label_names(truths: Sequence[str], labels: tuple[str, ...]) -> dict[str, str]:
    """Map both the corpus's and the model's names of labels to the names that participants see."""
    as_in_corpus = {label_key(truth): truth for truth in reversed(truths)}
    if all(matching_label(truth, labels) for truth in truths):
        return {name: as_in_corpus.get(label_key(name), name) for name in (*labels, *truths)}
    if all(key in range(len(labels)) for key in as_in_corpus):  # indices of the model's labels
        by_index = {truth: labels[int(label_key(truth))] for truth in truths}
        return {label: label for label in labels} | by_index
    raise InputError(
        f"The true labels are {listed(as_in_corpus.values())}, but the model's are "
        f"{listed(labels)}; name its outputs with `labels=`, in their order."
    )


def highlights(tokens: Explanation, sentences: Explanation, share: float) -> dict[str, list[Span]]:
    """Return each condition's spans: equally many words, as in appendix E.1 of Zafar et al.

    Both explanations are of one text and one label.
    """
    text = sentences.text
    whole = [Span(chunk.start, chunk.end) for chunk in sentences.chunks]
    # Participants do not see HTML tags, so those are no words to highlight.
    seen = BLOCK_TAG.sub(lambda tag: " " * len(tag[0]), blanked(text)) if is_html(text) else text
    every_word = [word for span in whole for word in words(seen, span)]
    read = [word for word in every_word if any(map(str.isalnum, word.of(text)))]
    if not read:  # a text of emoji, say
        read = whole
    count = max(floor(round(share * len(read), 9)), 1)

    # A word's value is the mean of its sub-words' values.
    starts, ends = zip(*((chunk.start, chunk.end) for chunk in tokens.chunks), strict=True)
    values = tokens.values
    pieces = [
        values[bisect_right(ends, word.start) : bisect_left(starts, word.end)] for word in read
    ]
    means = np.array([each.mean() if len(each) else 0.0 for each in pieces])
    top_words = [read[at] for at in ranked(means)[:count]]

    # The best sentences are taken until they hold as many words, and the last may be cut short.
    top_sentences, sentence_of, left = [], np.array(owners(read, whole)), count
    for at in ranked(sentences.values):
        if not left:
            break
        inside = np.flatnonzero(sentence_of == at)
        end = whole[at].end if len(inside) <= left else read[inside[left - 1]].end
        top_sentences.append(Span(whole[at].start, end))
        left -= min(len(inside), left)
    return {"control": [], "token": sorted(top_words), "sentence": sorted(top_sentences)}
