"""The adaptive rule's time on ten reviews, against Captum at the paper's 300 steps.

Captum's completeness gap is printed, since it too can miss a steep step. About 7 minutes on two
cores.
"""

import time

import numpy as np
import torch
from captum.attr import LayerIntegratedGradients
from common import MODEL, error, machine, reviews
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import chunkwise as cw

network = AutoModelForSequenceClassification.from_pretrained(MODEL).eval().requires_grad_(False)
tokenizer = AutoTokenizer.from_pretrained(MODEL)


def with_captum(e):
    encoded = tokenizer(e.text, return_offsets_mapping=True, return_tensors="pt")
    ids, (starts, ends) = encoded["input_ids"], encoded["offset_mapping"][0].T
    inside = torch.stack([(starts < chunk.end) & (ends > chunk.start) for chunk in e.chunks])
    label = network.config.label2id[e.label]

    def log_odds(batch):
        logits = network(batch).logits
        return logits[:, label] - logits[:, 1 - label]

    tokens = LayerIntegratedGradients(log_odds, network.get_input_embeddings()).attribute(
        ids,
        torch.where(inside.any(dim=0), tokenizer.unk_token_id, ids),
        n_steps=300,
        internal_batch_size=1024 // ids.shape[1],
    )
    return (inside.double() @ tokens.sum(dim=-1)[0].double()).detach().numpy()


def gap(values, e):
    return abs(values.sum() / (e.score - e.base) - 1)


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


texts = reviews()
model = cw.load_model((network, tokenizer))
cw.explain(model, "A warm-up.", method="ig")
rows = []
for name in ["train/neg/1705_1", *texts[texts.str.len().between(200, 300)].index[:9]]:
    e, ours = timed(cw.explain, model, texts[name], method="ig", progress=False)
    found, theirs = timed(with_captum, e)
    rows.append((ours, theirs, e.calls, error(e.values, found), gap(e.values, e), gap(found, e)))
    line = "{:18} {:.1f} s against {:.1f}, {} calls, {:.2%} from Captum, gap {:.2%} against {:.2%}"
    print(line.format(name, *rows[-1]), flush=True)

ours, theirs, calls, errors, gaps, _ = np.transpose(rows)
print(f"\n{ours.mean():.1f} s against {theirs.mean():.1f}: {theirs.sum() / ours.sum():.1f}× less")
print(f"mean calls, checks included: {calls.mean():.0f}")
print(f"largest difference from Captum: {errors.max():.2%}; largest gap: {gaps.max():.2%}")
print(machine())
