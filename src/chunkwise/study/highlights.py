"""The same number of words highlighted in two ways (appendix E.1 of Zafar et al.)."""

from bisect import bisect_left, bisect_right
from math import floor

import numpy as np

from chunkwise.explanation.record import Explanation
from chunkwise.metrics.agreement import ranked
from chunkwise.text.spans import Span, owners
from chunkwise.text.splitting import words


def highlights(tokens: Explanation, sentences: Explanation, share: float) -> dict[str, list[Span]]:
    """Return each condition's spans. Both explanations are of one text and one label."""
    text = sentences.text
    whole = [Span(chunk.start, chunk.end) for chunk in sentences.chunks]
    read = [w for span in whole for w in words(text, span) if any(map(str.isalnum, w.of(text)))]
    read = read or whole  # a text of emoji, say
    left = count = max(floor(round(share * len(read), 9)), 1)

    # A word's value is the mean of its sub-words' values.
    starts, ends = zip(*((chunk.start, chunk.end) for chunk in tokens.chunks), strict=True)
    values = tokens.values
    pieces = [
        values[bisect_right(ends, word.start) : bisect_left(starts, word.end)] for word in read
    ]
    means = np.array([each.mean() if len(each) else 0.0 for each in pieces])
    of_words = [read[at] for at in ranked(means)[:count]]

    of_sentences, sentence_of = [], np.array(owners(read, whole))
    for at in ranked(sentences.values):
        if not left:
            break
        inside = np.flatnonzero(sentence_of == at)
        end = whole[at].end if len(inside) <= left else read[inside[left - 1]].end
        of_sentences.append(Span(whole[at].start, end))
        left -= min(len(inside), left)
    return {"control": [], "token": sorted(of_words), "sentence": sorted(of_sentences)}
