"""How many steps the adaptive rule takes on ten reviews, against the paper's fixed 300.

The reference for each review is Captum at those 300 Gauss-Legendre steps. Its own completeness
gap is printed, since it too can miss a steep step. About 5 minutes on two cores.
"""

import numpy as np
import torch
from captum.attr import LayerIntegratedGradients
from common import MODEL, error, golden_games, machine, reviews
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
        internal_batch_size=5,
    )
    return (inside.double() @ tokens.sum(dim=-1)[0].double()).detach().numpy()


def gap(values, e):
    return abs(values.sum() / (e.score - e.base) - 1)


texts = reviews()
[golden] = [game for game in golden_games().values() if "integrated_gradients" in game]
short = texts[texts.str.len().between(200, 300)].index[:9]
rows = []
for name in [golden["review"], *short]:
    by = golden["spans"] if name == golden["review"] else "sentence"
    e = cw.explain((network, tokenizer), texts[name], by=by, method="ig", progress=False)
    reference = np.array(golden["integrated_gradients"]) if by != "sentence" else with_captum(e)
    rows.append((e.calls, error(e.values, reference), gap(e.values, e), gap(reference, e)))
    print(
        "{:18} {:3} calls, {:.2%} from Captum, gap {:.2%} (Captum's {:.2%})".format(
            name, *rows[-1]
        ),
        flush=True,
    )

calls, errors, gaps, _ = np.transpose(rows)
print(f"\nmean calls, checks included: {calls.mean():.0f} ({300 / calls.mean():.1f}× fewer)")
print(f"largest difference from Captum: {errors.max():.2%}; largest gap: {gaps.max():.2%}")
print(machine())
