"""Themes: whether a planted shortcut comes first, whether intervals hold, and what they cost.

The constants were chosen on other plantings and corpora, and the way of measuring on other
passages and draws.
Name the parts to run: planted, intervals, scale.
"""

import re
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import WORK, data_file, in_a_fresh_process, machine, peak_megabytes
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import chunkwise as cw
from chunkwise.runs.jobs.store import Entry, writing
from chunkwise.runs.jobs.tasks import TaskResult
from chunkwise.runs.themes.features import ChunkTerms
from chunkwise.runs.themes.grouping import fit_grouping
from chunkwise.runs.themes.means import Effect

CORPORA = {"hyperpartisan": "hyperpartisan", "review_polarity": "negative"}
PLANTINGS = {
    "paraphrases": """Subscribe to our newsletter. | Sign up for weekly updates by email. | Join the
        mailing list. | Get these stories in your inbox. | Never miss an issue. | Become a member
        for more. | Follow us for daily alerts. | Register to keep reading. | Tap the bell for
        notifications. | Our digest goes out every Friday. | Enter your address to hear from us. |
        Add our feed to your reader. | Subscribers see it first. | Stay in the loop with our
        bulletin. | Create an account for updates. | Want more like this in your mailbox? | Opt in
        to our morning briefing. | Enrol for text alerts. | Thousands already get our emails. | Hit
        subscribe below.""",
    "one word": """Filed through Quillnet. | Quillnet carried this first. | A Quillnet exclusive. |
        Copyright belongs to Quillnet. | Reprinted with leave from Quillnet. | See the Quillnet
        archive. | Quillnet staff contributed. | Edited at the Quillnet desk. | Syndicated by
        Quillnet. | More is on Quillnet. | Our partner Quillnet supplied it. | Quillnet holds the
        rights. | Seen earlier on Quillnet. | From the Quillnet wire. | Ask Quillnet before copying.
        | Quillnet checked the facts. | Pictures are from Quillnet. | Hosted by Quillnet. | Send
        corrections to Quillnet. | This ran in Quillnet last week.""",
    "with slots": """Transcribed by {name} on {day}. | {name} typed this up on {day}. | Scanned on
        {day} by {name}. | Digitised from paper by {name}. | {name} keyed in the text. | Converted
        from a fax on {day}. | Dictated to {name} on {day}. | Copied from microfilm by {name}. |
        {name} proofread the scan. | Retyped on {day} from a printout. | Uploaded by {name} from
        the archive. | Entered into the database on {day}. | {name} transcribed the tape. | A scan
        was cleaned up by {name}. | Recovered from a backup on {day}. | Indexed by {name} on {day}.
        | {name} restored the file. | Imported on {day} from the old system. | Typed from
        handwritten notes by {name}. | Catalogued on {day} by {name}.""",
}
NAMES = "Ada Bo Cyril Dita Emil Fay Goran Hana Ivo Jun Kai Lena Milo Nia Otto Pia".split()  # noqa: SIM905
DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
EXPLAINED, SENTENCES, TRAINED = 200, 7, 600


def sentences_of(text):
    return [each for each in re.split(r"(?<=[.!?])\s+|\n+", text) if each.strip()]


def table(name):
    return pd.read_csv(data_file(f"{name}.csv.gz")).drop_duplicates("text").reset_index()


def planted():
    """A TF-IDF model learns from a planted corpus, and is explained on 200 other documents."""
    print("corpus, planting, share of the class: rank, recall, precision (by documents)")
    for seed, (name, planting, share) in enumerate(product(CORPORA, PLANTINGS, (0.3, 0.8))):
        rng, rows = np.random.default_rng(seed), table(name)
        wordings = [" ".join(each.split()) for each in PLANTINGS[planting].split("|")]
        has = (rows.label == CORPORA[name]) & (rng.random(len(rows)) < share)
        texts = [sentences_of(text)[:SENTENCES] for text in rows.text]
        for at in np.flatnonzero(has):
            wording = rng.choice(wordings).format(name=rng.choice(NAMES), day=rng.choice(DAYS))
            texts[at].insert(rng.integers(len(texts[at]) + 1), wording)
        texts = ["\n\n".join(each) for each in texts]
        model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10, max_iter=300))
        model.fit(texts[EXPLAINED:], rows.label[EXPLAINED:])
        corpus = {str(at): text for at, text in enumerate(texts[:EXPLAINED])}
        themes = cw.explain_corpus(model, corpus, progress=False).themes()
        truth = set(map(str, np.flatnonzero(has[:EXPLAINED])))
        shared = [len(truth & set(it.documents)) for it in themes]
        # The theme that matches the planted documents best, by Jaccard's index.
        at = np.argmax(np.divide(shared, [len(truth | set(it.documents)) for it in themes]))
        print(
            f"{name}, {planting}, {share:.0%}: {at + 1}, {shared[at] / len(truth):.0%}, "
            f"{shared[at] / len(themes[at].documents):.0%}  {themes[at]!r}",
            flush=True,
        )


def additive(documents, labels):
    """A linear model of word counts, whose Shapley values are its sentences' own scores."""
    counts = CountVectorizer(min_df=3)
    features = counts.fit_transform(map(" ".join, documents))
    weights = LogisticRegression(C=0.1, max_iter=300).fit(features, labels).coef_[0]
    return counts.transform([it for each in documents for it in each]) @ weights


def by_word_counts(rows, part):
    """Return each document's sentences, and their values for two labels: (sentences, labels)."""
    documents = [sentences_of(text)[part] for text in rows.text]
    values = additive(documents, rows.label)
    ends = np.cumsum(list(map(len, documents)))[:-1]
    return list(zip(documents, np.split(np.c_[-values, values], ends), strict=True))


def by_tfidf(rows, part):
    """The same for a model that is not additive, really explained. The run is kept."""
    texts = ["\n\n".join(sentences_of(text)[part] or [text]) for text in rows.text]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10, max_iter=300))
    model.fit(texts[-TRAINED:], rows.label[-TRAINED:])
    run = cw.explain_corpus(model, texts[:-TRAINED], WORK / "themes", progress=False)
    explanations = [result.explanation for result in run]
    return [
        ([it.text for it in e.chunks], np.transpose([e.for_label(it).values for it in e.labels]))
        for e in explanations
    ]


def judged(documents, size, rng):
    """Yield each theme of a random draw, with its mean value in all the other documents."""
    order = rng.permutation(len(documents))
    drawn, others = ([documents[at] for at in part] for part in (order[:size], order[size:]))
    grouping = fit_grouping(drawn)
    effects = [Effect(group.sign) for group in grouping.groups]
    for texts, values in drawn:
        for at, members in grouping.members(texts).items():
            effects[at].add(values[:, grouping.groups[at].column], *members)
    group_of = np.array(grouping.assign(text for texts, _ in others for text in texts))
    values = np.concatenate([values for _, values in others])
    for at, (group, effect) in enumerate(zip(grouping.groups, effects, strict=True)):
        elsewhere = values[group_of == at, group.column]
        if effect.is_borne_out and len(elsewhere) >= effect.whole.size:
            yield effect, elsewhere.mean()


def cover(name, documents, seed):
    for size, draws in ((30, 100), (100, 100), (300, 30)):
        rng = np.random.default_rng([seed, size])
        found = [it for _ in range(draws) for it in judged(documents, size, rng)]
        same_way = [effect.sign * truth > 0 for effect, truth in found]
        intervals = [(*effect.interval, truth) for effect, truth in found if effect.measured_on]
        # To an additive model a recurring sentence is always worth the same, and cannot miss.
        intervals = [it for it in intervals if it[1] - it[0] > 1e-6]
        held = [low <= truth <= high for low, high, truth in intervals]
        clear = [low <= truth <= high for low, high, truth in intervals if low * high > 0]
        print(
            f"{name}, {size} documents: {len(found) / draws:.1f} themes a draw, of which "
            f"{np.mean(same_way):.1%} push the same way elsewhere. Of the {len(held)} that have "
            f"an interval ({len(held) / draws:.1f} a draw), {np.mean(held):.1%} cover the mean "
            f"there; of the {len(clear)} that exclude zero, {sum(clear)} do.",
            flush=True,
        )


def intervals():
    """Themes are found in some documents, and their intervals held against all the rest."""
    ChunkTerms.of = cache(ChunkTerms.of)  # every draw reads the same sentences again
    imdb, polarity = table("imdb")[-3000:], table("review_polarity")
    cover("imdb, word counts", by_word_counts(imdb, slice(10)), seed=21)
    cover("review_polarity, word counts", by_word_counts(polarity, slice(-10, None)), seed=22)
    cover("review_polarity, whole reviews", by_word_counts(polarity, slice(None)), seed=24)
    cover("review_polarity, TF-IDF", by_tfidf(polarity, slice(10, 18)), seed=23)


def stored_run(count, folder):
    """Write a run of five real sentences a document, without the time that explaining takes."""
    rows = table("review_polarity")
    documents = [sentences_of(text)[:25] for text in rows.text]
    values = additive(documents, rows.label)
    texts, rng = [it for each in documents for it in each], np.random.default_rng(0)
    model = cw.explain(lambda texts: np.tile([0.3, 0.7], (len(texts), 1)), "One.")
    drawn = rng.integers(len(texts), size=(count, 5))

    def explanation(chosen):
        ends = np.cumsum([len(texts[at]) + 1 for at in chosen]).tolist()
        outcomes = []
        for sign, outcome in zip((-1, 1), model.outcomes, strict=True):
            chunks = [
                cw.Chunk(end - len(texts[at]) - 1, end - 1, texts[at], sign * values[at], 0.0)
                for at, end in zip(chosen, ends, strict=True)
            ]
            outcomes.append(replace(outcome, chunks=tuple(chunks)))
        text = " ".join(texts[at] for at in chosen)
        return replace(model, text=text, outcomes=tuple(outcomes), flip=None).to_json()

    with writing(folder, "explain") as store:
        wholes = (" ".join(texts[at] for at in chosen) for chosen in drawn)
        store.set_entries((Entry(str(at), None, it, None) for at, it in enumerate(wholes)), True)
        for first in range(0, count, 1000):
            some = range(first, first + 1000)
            store.tasks.save([TaskResult(at + 1, 0, explanation(drawn[at])) for at in some])


def timed(count, folder, what):
    run, started = cw.Run(folder), time.process_time()
    run.themes() if what == "themes" else run.export(folder / "report.html")
    seconds = time.process_time() - started
    print(f"{count:,} documents, {what}: {seconds:.0f} s, {peak_megabytes():.0f} MB", flush=True)


def scale():
    with tempfile.TemporaryDirectory() as where:
        stored_run(100_000, Path(where))
        for what in ("themes", "report"):
            in_a_fresh_process(timed, 100_000, Path(where), what)


if __name__ == "__main__":
    for part in (planted, intervals, scale):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
    print(machine())
