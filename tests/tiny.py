"""Real tokenizers on tiny, randomly initialised networks of each architecture."""

from functools import cache

import numpy as np
import torch
import transformers as hf

_BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_BERT |= {"intermediate_size": 32}
_BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.3}
_BART |= {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
_BART |= {f"{side}_ffn_dim": 32 for side in ("encoder", "decoder")}
_ROBERTA = {**_BERT, "max_position_embeddings": 514}
_MODERN = {**_BERT, "cls_token_id": 0, "sep_token_id": 2, "bos_token_id": 0, "eos_token_id": 2}
_MODERN |= {"classifier_pooling": "mean"}
_BERT_WORDS, _ROBERTA_WORDS = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"

_RECIPES = {
    "bert": ("bert", _BERT_WORDS, _BERT),
    "distilbert": (
        "distilbert",
        "distilbert/distilbert-base-uncased",
        {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32},
    ),
    "roberta": ("roberta", _ROBERTA_WORDS, _ROBERTA),
    "distilroberta": ("roberta", _ROBERTA_WORDS, {**_ROBERTA, "num_hidden_layers": 1}),
    "xlm-roberta": ("xlm-roberta", "FacebookAI/xlm-roberta-base", _ROBERTA),
    "modernbert": ("modernbert", _ROBERTA_WORDS, _MODERN),
    "gpt2": ("gpt2", "openai-community/gpt2", {"n_embd": 16, "n_layer": 2, "n_head": 2}),
    "bart": ("bart", _ROBERTA_WORDS, _BART),
    "albert": ("albert", _BERT_WORDS, {**_BERT, "embedding_size": 8}),
    "electra": ("electra", _BERT_WORDS, {**_BERT, "embedding_size": 8}),
}
ARCHITECTURES = list(_RECIPES)
# These are built only by the tests of their own peculiarities.
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
_RECIPES |= {
    "t5": ("t5", "google-t5/t5-small", {**_T5, "decoder_start_token_id": 0}),
    "llama": ("llama", _BERT_WORDS, _BERT),
    "deberta": ("deberta-v2", _BERT_WORDS, {**_BERT, "pooler_hidden_size": 16}),
    "longformer": ("longformer", _ROBERTA_WORDS, {**_ROBERTA, "attention_window": 8}),
    "xlnet": ("xlnet", _BERT_WORDS, {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 32}),
}


@cache
def _tokenizer(name):
    return hf.AutoTokenizer.from_pretrained(name)


def tiny(architecture="bert", **settings):
    """A new (model, tokenizer), with weights large enough for the text to matter."""
    kind, tokenizer_name, shape = _RECIPES[architecture]
    tokenizer = _tokenizer(tokenizer_name)
    usual = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    config = hf.AutoConfig.for_model(kind, **{"initializer_range": 0.3} | usual | shape | settings)
    torch.manual_seed(0)
    model = hf.AutoModelForSequenceClassification.from_config(config).eval()
    # Biases of exactly zero would mark the head as untrained. These change no score.
    encoder = set(model.base_model.parameters())
    for name, weight in model.named_parameters():
        if name.endswith(".bias") and weight not in encoder:
            torch.nn.init.constant_(weight, 1e-9)
    return model, tokenizer


def logits(model, **inputs):
    with torch.no_grad():
        inputs = {name: torch.tensor([list(row)]) for name, row in inputs.items()}
        return model(**inputs).logits[0].double().numpy()


def plain_logits(pair, *texts, **options):
    model, tokenizer = pair
    return logits(model, **tokenizer(*texts, **options))


def log_odds(row, label):
    return row[label] - np.logaddexp.reduce(np.delete(row, label))


def record_ids(model):
    """A list that fills with the unpadded ids of every sequence that the model is given."""
    seen = []

    def record(_model, _arguments, inputs):
        rows = zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
        seen.extend(ids[mask.bool()].tolist() for ids, mask in rows)

    model.register_forward_pre_hook(record, with_kwargs=True)
    return seen
