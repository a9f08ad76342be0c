"""The true scores of an answer, from transformers alone: nothing here comes from chunkwise."""

from functools import cache

import numpy as np
import torch
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer, DynamicCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Context:\n{passages}\n\nQuestion: {question}"
BETWEEN = "\n\n"
_BLOCK = 256  # tokens a pass


@cache
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL, padding_side="left")


@cache
def network(products=None):
    """In float32. With ``products``, oneDNN does the matrix products in that type."""
    found = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    if products:
        AttentionInterface.register("onednn", _attention)
        found.set_attn_implementation("onednn")
        for name, module in list(found.named_modules()):
            if isinstance(module, torch.nn.Linear):
                # Logits are large, and would lose most by rounding.
                dtype = torch.float32 if module is found.lm_head else getattr(torch, products)
                found.set_submodule(name, _Packed(module.weight.detach().to(dtype)))
    return found


class _Packed(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.dtype = weight.dtype
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, _BLOCK)

    def forward(self, given):
        return _product(given.to(self.dtype), self.packed).float()


def _product(left, right):
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")


def _attention(module, query, key, value, attention_mask, scaling, **_):
    """For one sequence, in float32. Each is (1, heads, tokens, width); queries share heads."""
    groups = (query * scaling).reshape(key.shape[1], -1, *query.shape[2:])
    mixed = [
        _product(_product(group, keys).add_(attention_mask[0]).softmax(-1), values.T.contiguous())
        for group, keys, values in zip(groups, key[0].contiguous(), value[0], strict=True)
    ]
    return torch.cat(mixed).transpose(0, 1)[None].contiguous(), None


def chat(passages, question):
    content = PROMPT.format(passages=BETWEEN.join(passages), question=question)
    messages = [{"role": "user", "content": content}]
    return tokenizer().apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def tokens(text):
    return tokenizer().encode(text, add_special_tokens=False)


def token_spans(text):
    return tokenizer()(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping


@torch.inference_mode()
def greedy(chats, most_tokens):
    batch = tokenizer()(chats, add_special_tokens=False, padding=True, return_tensors="pt")
    written = network().generate(**batch, max_new_tokens=most_tokens, do_sample=False)
    return tokenizer().batch_decode(
        written[:, batch.input_ids.shape[1] :], skip_special_tokens=True
    )


@torch.inference_mode()
def one_by_one(chats, answer):
    """Each answer token's log-probability, (chats, tokens), by a whole pass for each chat."""
    target, rows = tokens(answer), []
    for text in chats:
        ids = torch.tensor([tokens(text) + target[:-1]])
        logits = network()(ids, logits_to_keep=len(target), use_cache=False).logits[0]
        rows.append(logits.log_softmax(-1)[range(len(target)), target])
    return torch.stack(rows).numpy()


@torch.inference_mode()
def sharing_prefixes(chats, answer, products):
    """The same for distinct chats, reading once whatever they begin with in common.

    The chats form a tree of tokens, which is read depth first, a block at a time. A token attends
    to its ancestors, and the cache keeps only those of the next block.
    """
    model, target = network(products), tokens(answer)
    ids, depths, ends = _tree([tokens(text) + target[:-1] for text in chats])
    scored = ends[:, None] + np.arange(-len(target), 0)
    wanted, found = torch.full((len(ids),), -1), torch.zeros(len(ids))
    wanted[scored] = torch.tensor(target)
    past = DynamicCache()
    for start in range(0, len(ids), _BLOCK):
        block = slice(start, start + _BLOCK)
        depth = torch.cat([torch.arange(past.get_seq_length()), depths[block]])
        sees = _ancestors(depth, len(ids[block]))
        states = model.model(
            ids[None, block],
            position_ids=depths[None, block],
            attention_mask=torch.where(sees, 0.0, -torch.inf)[None, None],
            cache=past,
        ).last_hidden_state[0]
        if (asked := wanted[block] >= 0).any():
            logits = model.lm_head(states[asked]).log_softmax(-1)
            found[block][asked] = logits.gather(1, wanted[block][asked, None])[:, 0]
        for layer in past.layers:
            layer.keys, layer.values = layer.keys[:, :, sees[-1]], layer.values[:, :, sees[-1]]
    return found[scored].numpy()


def _tree(sequences):
    """Return the tokens depth first, their positions, and where each sequence ends among them."""
    ids, depths, ends, last = [], [], np.zeros(len(sequences), int), []
    for at in sorted(range(len(sequences)), key=sequences.__getitem__):
        same = [one == other for one, other in zip(last, sequences[at], strict=False)]
        shared, last = [*same, False].index(False), sequences[at]
        ids += last[shared:]
        depths += range(shared, len(last))
        ends[at] = len(ids)
    return torch.tensor(ids), torch.tensor(depths), ends


def _ancestors(depth, count):
    """For the last tokens: an earlier one is an ancestor if all since then lie deeper than it."""
    order = torch.arange(len(depth))
    is_later = order > order[-count:, None]
    since = depth.expand(count, -1).masked_fill(is_later, depth.max() + 1).roll(-1, 1)
    since[:, -1] = depth.max() + 1
    return ~is_later & (depth < since.flip(1).cummin(1).values.flip(1))
