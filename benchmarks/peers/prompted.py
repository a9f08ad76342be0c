"""Explainers of language models, each run as it is against a model that replays a recorded game.

A method takes a function from a coalition's index to its score, the number of players, a seed and
one setting. Player i is the word i, so a text says which players it holds.
"""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from captum.attr import KernelShap, LLMAttribution, ShapleyValueSampling, TextTemplateInput
from common import WORK

import chunkwise as cw

LLMSHAP = "llmshap==1.5.2"
_SHIFT = 5  # makes a log-probability of a score, and changes no Shapley value


def index_of(text):
    return sum(1 << int(word) for word in text.split())


def with_chunkwise(score, players, seed, budget=None):
    def function(texts):
        return np.array([[0, score(index_of(text))] for text in texts])

    model, text = cw.load_model(function, outputs="logits"), " ".join(map(str, range(players)))
    model.traits = replace(model.traits, is_smooth=True)  # the scores are a language model's
    settings = {"budget": budget, "tolerance": 0} if budget else {}
    return cw.explain(model, text, by="word", label=1, seed=seed, progress=False, **settings).values


class _Replay(torch.nn.Module):
    """To this language model a prompt is one token, its coalition's index."""

    device = torch.device("cpu")

    def __init__(self, score):
        super().__init__()
        self.score = score

    def forward(self, input_ids, **_):
        chance = np.exp(self.score(int(input_ids[0, 0])) - _SHIFT)
        return SimpleNamespace(logits=torch.tensor([[[chance, 1 - chance]]]).log().float())


class _Words:
    def __call__(self, text, return_tensors=None, **_):
        if not return_tensors:  # the answer, to be shown
            return {"input_ids": [0], "offset_mapping": [(0, len(text))]}
        return {"input_ids": torch.tensor([[index_of(text)]])}

    def encode(self, text, return_tensors=None, **_):
        return self(text, return_tensors)["input_ids"]

    def decode(self, ids, **_):
        return "Yes"

    def convert_ids_to_tokens(self, ids):
        return ["Yes"]


def with_captum(kind, score, players, seed, samples):
    torch.manual_seed(seed)
    text = TextTemplateInput(" ".join(["{}"] * players), list(map(str, range(players))))
    explainer = LLMAttribution(kind(_Replay(score)), _Words())
    found = explainer.attribute(
        text, target=torch.tensor([0]), use_cached_outputs=False, n_samples=samples
    )
    return found.seq_attr.numpy()


def with_llmshap(sampler_name, score, players, seed, setting):
    if not (folder := WORK / LLMSHAP).is_dir():
        install = ["pip", "install", "--quiet", "--no-deps", "--target", folder, LLMSHAP]
        subprocess.run([sys.executable, "-m", *install], check=True)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    from llmSHAP import BasicPromptCodec, DataHandler, ShapleyAttribution
    from llmSHAP.attribution_methods import RandomSampler, SlidingWindowSampler

    if sampler_name == "random":
        sampler = RandomSampler(setting, seed)
    else:
        sampler = SlidingWindowSampler(list(range(players)), setting)
    found = ShapleyAttribution(
        SimpleNamespace(generate=lambda prompt, **_: score(index_of(prompt[-1]["content"]))),
        DataHandler(" ".join(map(str, range(players)))),
        BasicPromptCodec(),
        sampler,
        use_cache=True,
        verbose=False,
        value_function=lambda _, generation: generation.output,
    ).attribution()
    return [each["score"] for each in found.attribution.values()]


# Each method's settings, from the cheapest up.
LADDERS = {
    "chunkwise, fixed budget": (with_chunkwise, range(16, 129, 4)),
    "Captum LLMAttribution, KernelShap": (
        partial(with_captum, KernelShap),
        (32, 48, 64, 96, 128, 160, 200, 256, 320, 400, 512, 768, 1024),
    ),
    "Captum LLMAttribution, Shapley sampling": (
        partial(with_captum, ShapleyValueSampling),
        (4, 8, 12, 16, 20, 25, 32, 40, 50, 64, 96, 128),
    ),
    "llmSHAP, RandomSampler": (partial(with_llmshap, "random"), (0.05, 0.1, 0.25, 0.5, 0.99)),
    "llmSHAP, SlidingWindowSampler": (partial(with_llmshap, "sliding"), range(2, 9)),
}
