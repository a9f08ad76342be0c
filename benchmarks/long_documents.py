"""Time and memory of long="windows" from 2,600 to 26,000 words, each size in a fresh process.

By default the model is a one-layer random BERT, so that the run takes minutes and chunkwise's
own costs are not hidden behind the network's. Give a model's name to use that instead.
"""

import sys
import time

import pandas as pd
import regex
from common import MODEL, data_file, in_a_fresh_process, machine, peak_megabytes

import chunkwise as cw

SIZES = (2_600, 6_500, 13_000, 26_000)


def small_model():
    import torch
    import transformers as hf

    torch.manual_seed(0)
    shape = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = hf.BertConfig(hidden_size=32, initializer_range=0.2, **shape)
    return hf.BertForSequenceClassification(config), hf.AutoTokenizer.from_pretrained(MODEL)


def measure(text, name):
    model = cw.load_model(name or small_model())
    loaded = peak_megabytes()
    started = time.perf_counter()
    e = cw.explain(model, text, long="windows", progress=False)
    seconds, words = time.perf_counter() - started, len(text.split())
    assert not e.unread
    assert abs(e.base + e.values.sum() - e.score) < 1e-6
    print(
        f"{words:6} {len(e.windows):8} {len(e.chunks):7} {e.calls:6} {e.error:6.3f} {seconds:8.1f} "
        f"{1000 * seconds / words:10.1f} {peak_megabytes():8.0f} {peak_megabytes() - loaded:9.0f}",
        flush=True,
    )


if __name__ == "__main__":
    name, *sizes = sys.argv[1:] or [None]
    articles = "\n\n".join(pd.read_csv(data_file("hyperpartisan.csv.gz"), nrows=100).text)
    ends = [word.end() for word in regex.finditer(r"\S+", articles)]
    print(
        " words  windows  chunks  calls  error  seconds  ms a word  peak MB  MB added", flush=True
    )
    for size in map(int, sizes or SIZES):
        in_a_fresh_process(measure, articles[: ends[size - 1]], name)
    print(machine())
