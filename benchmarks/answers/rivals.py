"""ContextCite and Captum, by their own classes: on the real model, or reading recorded scores."""

import sys
import time
import warnings
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache
from io import StringIO
from itertools import compress
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch
from captum.attr import FeatureAblation, KernelShap, LLMAttribution, TextTemplateInput
from common import WORK, error

from answers import plain
from answers.recordings import chats, kernel

CONTEXT_CITE = WORK / "context-cite"
ABLATIONS = 64  # ContextCite's default
_UNUSED = torch.nn.Linear(1, 1)  # in the network's place, when scores are looked up
_RESAMPLES = 12


@dataclass(frozen=True)
class Attributed:
    values: np.ndarray  # (statements, passages)
    masks: np.ndarray  # the coalitions that it asked about


@cache
def _context_cite():
    """Import it without the libraries that split sentences and hold its rows, which are large.

    Our passages are its sources, so it splits nothing; and a list of rows serves as a data set.
    """
    if not CONTEXT_CITE.is_dir():
        raise SystemExit(f"Run: pip install --no-deps --target {CONTEXT_CITE} context-cite==0.0.4")

    def rows(columns):
        return [dict(zip(columns, it, strict=True)) for it in zip(*columns.values(), strict=True)]

    datasets = SimpleNamespace(Dataset=SimpleNamespace(from_dict=rows))
    absent = dict.fromkeys(("nltk", "spacy.lang.en"), MagicMock()) | {"datasets": datasets}
    from transformers import DataCollatorForSeq2Seq  # noqa: F401 (before it could see those)

    sys.path.append(str(CONTEXT_CITE))
    sys.modules.update(absent)
    try:
        import context_cite
    finally:
        for name in absent:
            del sys.modules[name]
    return context_cite


def _citer(asked, network, ablations=ABLATIONS):
    def get_context(mask=None):
        return plain.BETWEEN.join(
            asked.passages if mask is None else compress(asked.passages, mask)
        )

    citer = _context_cite().ContextCiter(
        network,
        plain.tokenizer(),
        get_context(),
        asked.question,
        num_ablations=ablations,
        prompt_template=plain.PROMPT.format(passages="{context}", question="{query}"),
        partitioner=SimpleNamespace(
            context=get_context(), num_sources=len(asked.passages), get_context=get_context
        ),
    )
    # It has no argument for a given answer.
    citer._cache["output"] = plain.chat(asked.passages, asked.question) + asked.answer
    return citer


def _ablations(asked):
    create = _context_cite().utils._create_mask
    return np.array([create(len(asked.passages), 0.5, seed) for seed in range(ABLATIONS)])


def context_cite(game, network=None):
    """Its seeds are fixed."""
    citer = _citer(game.asked, network)
    if network is None:
        scores = game(masks := _ablations(game.asked))
        with np.errstate(divide="ignore"):
            logits = scores - np.log(-np.expm1(scores))
        citer._cache.update(reg_masks=masks, reg_logit_probs=logits.astype(np.float32))
    with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        values = [citer.get_attributions(*span, verbose=False) for span in game.asked.spans]
    return Attributed(np.array(values), citer._masks)


def seconds_of_context_cite(asked, passes):
    """Time the first of its passes as its own code runs them, and scale by tokens."""
    citer, masks = _citer(asked, plain.network(), passes), _ablations(asked)
    with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
        started = time.perf_counter()
        citer._compute_masks_and_logit_probs()
        seconds = time.perf_counter() - started
    return seconds * tokens_read(asked, masks) / tokens_read(asked, masks[:passes])


def _captum(method, game, network, columns=slice(None), **options):
    asked, masks = game.asked, []

    class Attribution(LLMAttribution):
        def _forward_func(self, kept, *others):
            masks.append(kept[0].numpy() > 0)
            if network is not None:
                return super()._forward_func(kept, *others)
            scores = torch.tensor(game(masks[-1])[columns], dtype=torch.float32)
            total = scores.sum()
            return torch.cat([total[None], scores])[None] if self.include_per_token_attr else total

    def template(*passages):
        return plain.chat(filter(None, passages), asked.question)

    with warnings.catch_warnings(action="ignore"):
        found = Attribution(method(network or _UNUSED), plain.tokenizer()).attribute(
            TextTemplateInput(template, list(asked.passages)),
            target=asked.answer,
            forward_in_tokens=False,  # one pass a call, which is its quicker way
            **options,
        )
    return found, np.array(masks)


def feature_ablation(game, network=None):
    found, masks = _captum(FeatureAblation, game, network)
    values = [found.token_attr.numpy()[game.columns(*it)].sum(axis=0) for it in game.asked.spans]
    return Attributed(np.array(values), masks)


def kernel_shap(game, calls, seed, network=None):
    """It scores only a whole target, so it runs for each statement; it is charged for one run."""
    values = []
    for span in game.asked.spans:
        torch.manual_seed(seed)
        found, masks = _captum(KernelShap, game, network, game.columns(*span), n_samples=calls)
        values.append(found.seq_attr.numpy())
    return Attributed(np.array(values), masks)


def calls_of_kernel_shap(game, wanted):
    """Return the calls that it needs for an error, by the bootstrap, and the tokens of a call.

    It draws from the recorded coalitions, each size as often as it would, and is compared with the
    values that endless such draws would give. Those fit the recording a little better than the
    true values do, which favours it.
    """
    masks, scores = game.masks, game.scores.sum(axis=1)
    players, sizes = masks.shape[1], masks[2:].sum(axis=1)
    shares = kernel(players)[sizes - 1] / np.bincount(sizes)[sizes]
    shares /= shares.sum()
    roots = np.sqrt(np.r_[1e6, 1e6, shares])
    limit = np.linalg.lstsq(roots[:, None] * np.c_[masks, np.ones(len(masks))], roots * scores)[0]
    score_of = dict(zip(map(bytes, masks), scores, strict=True))
    rng = np.random.default_rng(0)

    def draws(*_, **__):
        for row in (1, 0, *2 + rng.choice(len(shares), calls - 2, p=shares)):
            yield torch.tensor(masks[None, row]).long()

    def resampled():
        method = KernelShap(
            lambda kept: torch.tensor([score_of[bytes(it > 0)] for it in kept.numpy()])
        )
        method.perturb_func = draws
        found = method.attribute(
            torch.ones(1, players), n_samples=calls, perturbations_per_eval=512
        )
        return error(found[0].numpy(), limit[:-1])

    calls, last = 32, None
    while (seen := np.exp(np.mean(np.log([resampled() for _ in range(_RESAMPLES)])))) > wanted:
        calls, last = 2 * calls, seen
    if last:
        calls /= 2 ** (np.log(wanted / seen) / np.log(last / seen))
    return float(calls), float(shares @ [tokens_read(game.asked, [mask]) for mask in masks[2:]])


def tokens_read(asked, masks):
    return sum(len(plain.tokens(text + asked.answer)) for text in chats(asked, masks))


@torch.inference_mode()
def seconds_a_token(asked, batch):
    """Time a plain float32 batch of half the passages, with no padding and only needed logits."""
    ids = plain.tokens(plain.chat(asked.passages[::2], asked.question) + asked.answer)
    network, scored = plain.network(), len(plain.tokens(asked.answer))
    started = time.perf_counter()
    network(torch.tensor([ids] * batch), logits_to_keep=scored, use_cache=False).logits.log_softmax(
        2
    )
    return (time.perf_counter() - started) / (batch * len(ids))
