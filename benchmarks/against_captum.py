"""Time and error beside the paper's recipe in Captum, on the same model, text and removal rule.

The recipe is KernelShap with a sentence mask, an unknown-token baseline and 2n + 2048 samples.
Captum gets the batch size that is fastest for us. About 15 minutes on two cores.
"""

import time
from collections import defaultdict

import numpy as np
import torch
from captum.attr import KernelShap
from common import MODEL, error, geometric_mean, golden_games, machine, reviews, table_game
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import chunkwise as cw

OURS = {"chunkwise, defaults": {}, "chunkwise, budget 72": {"budget": 72, "tolerance": 0}}
OUR_SEEDS, REPLAYED_SEEDS = 3, 8
CAPTUM = "Captum KernelShap"

network = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = cw.load_model((network, tokenizer))


def with_captum(text, game):
    encoded = tokenizer(text, return_offsets_mapping=True, return_tensors="pt")
    ids, starts = encoded["input_ids"], encoded["offset_mapping"][:, 1:-1, 0].contiguous()
    sentence = torch.searchsorted(
        torch.tensor(game["spans"])[:, 1].contiguous(), starts, right=True
    )
    label = network.config.label2id[game["label"]]

    def log_odds(body):
        marks = ids[:, [0, -1]].expand(len(body), 2)
        with torch.no_grad():
            logits = network(torch.cat([marks[:, :1], body, marks[:, 1:]], dim=1)).logits
        return logits[:, label] - logits[:, 1 - label]

    torch.manual_seed(0)
    return KernelShap(log_odds).attribute(
        ids[:, 1:-1],
        baselines=tokenizer.unk_token_id,
        feature_mask=sentence,
        n_samples=2 * len(game["spans"]) + 2048,
        perturbations_per_eval=1024 // ids.shape[1],
        return_input_shape=False,
    )[0]


def replayed(game, seed):
    """The same recipe on the game's stored scores: its error at other seeds, at no cost."""
    score, n = table_game(game["scores"]), len(game["spans"])
    torch.manual_seed(seed)
    return KernelShap(lambda kept: torch.tensor(score(kept.numpy() > 0))).attribute(
        torch.ones(1, n), n_samples=2 * n + 2048, perturbations_per_eval=512
    )[0]


def with_chunkwise(text, game, **options):
    return cw.explain(model, text, by=game["spans"], progress=False, **options).values


def measure(method, function, text, game, **options):
    started = time.perf_counter()
    values = function(text, game, **options)
    seconds[method].append(time.perf_counter() - started)
    errors[method].append(error(np.asarray(values), game["shapley"]))
    print(
        f"{game['review']:18} {method:22} {seconds[method][-1]:6.1f} s  {errors[method][-1]:.3f}",
        flush=True,
    )


texts = reviews()
games = [game for game in golden_games().values() if game["removal"] == "unk"]
seconds, errors = defaultdict(list), defaultdict(list)
with_chunkwise(texts[games[0]["review"]], games[0])  # warms the network up for both
for game in games:
    text = texts[game["review"]]
    measure(CAPTUM, with_captum, text, game)
    for method, options in OURS.items():
        for seed in range(OUR_SEEDS):
            measure(method, with_chunkwise, text, game, seed=seed, **options)

print(f"\n{'':22} {'seconds':>8} {'error':>7} {'speed-up':>9}")
for method, times in seconds.items():
    ratio = np.mean(seconds[CAPTUM]) / np.mean(times)
    print(f"{method:22} {np.mean(times):8.1f} {geometric_mean(errors[method]):7.3f} {ratio:8.1f}×")
replays = [
    error(replayed(game, seed).numpy(), game["shapley"])
    for game in games
    for seed in range(REPLAYED_SEEDS)
]
print(f"Captum's error on stored scores, {REPLAYED_SEEDS} seeds: {geometric_mean(replays):.3f}")
print(machine())
