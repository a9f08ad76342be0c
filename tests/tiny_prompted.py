"""Tiny random language models that answer with the labels, and a plain way to ask them."""

from functools import cache

import numpy as np
import torch
import transformers as hf

import chunkwise as cw

CHAT, T5, GPT2 = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "openai-community/gpt2",
)
PROMPT = "Review: {text}\n\nGood? Answer Yes or No."
SENTENCES = ["The plot drags.", "I liked the music.", "Never again!", "It is short."]
TEXT = " ".join(SENTENCES)
_SHAPE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_SHAPE |= {"num_key_value_heads": 1, "intermediate_size": 16, "initializer_range": 0.3}
_SHAPE |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


@cache
def tokenizer_of(name):
    return hf.AutoTokenizer.from_pretrained(name)


def language_model(kind="llama", words=CHAT, says=("Yes", "No"), seed=0, **settings):
    """A (model, tokenizer) with a bias that lifts the tokens of ``says``."""
    tokenizer = tokenizer_of(words)
    config = hf.AutoConfig.for_model(kind, **_SHAPE | {"vocab_size": len(tokenizer)} | settings)
    torch.manual_seed(seed)
    auto = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    model = auto.from_config(config).eval()
    lift = torch.zeros(len(tokenizer))
    lift[[it for word in says for it in tokenizer.encode(word, add_special_tokens=False)]] = 20
    model.lm_head.bias = torch.nn.Parameter(lift)
    return model, tokenizer


def prompted(pair, prompt=PROMPT, labels=("No", "Yes"), **options):
    return cw.load_model(pair, prompt=prompt, labels=labels, **options)


def plain_ids(tokenizer, text, prompt=PROMPT):
    message = prompt.replace("{text}", text)
    if not tokenizer.chat_template:
        return tokenizer.encode(message)
    chat = [{"role": "user", "content": message}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


def chances(pair, text, answers, prompt=PROMPT):
    """The probability of each answer: one unbatched pass for each distinct beginning."""
    model, tokenizer = pair
    ids = plain_ids(tokenizer, text, prompt)

    @cache
    def after(begun):
        inputs = {"input_ids": [*ids, *begun]}
        if model.config.is_encoder_decoder:
            inputs = {"input_ids": ids, "decoder_input_ids": [0, *begun]}
        with torch.no_grad():
            inputs = {name: torch.tensor([row]) for name, row in inputs.items()}
            return model(**inputs, use_cache=False).logits[0, -1].double().softmax(-1)

    def chance(answer):
        spelt = tuple(tokenizer.encode(answer, add_special_tokens=False))
        return np.prod([after(spelt[:at])[token].item() for at, token in enumerate(spelt)])

    return np.array(list(map(chance, answers)))


def log_odds_of_yes(pair, text, prompt=PROMPT):
    found = chances(pair, text, ["Yes", "No"], prompt)  # no other spelling is lifted
    return np.log(found[0] / found[1])


def rows_given(model):
    """A list that fills with each row of ids that the network is given."""
    seen = []
    reader = model.get_encoder() if model.config.is_encoder_decoder else model
    reader.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: seen.extend(given[0].tolist())
    )
    return seen
