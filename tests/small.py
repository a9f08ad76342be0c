"""Networks with a vocabulary of a few words, which are saved and loaded in no time."""

import torch
import transformers as hf

SENTENCES = ["The cast is superb.", "The plot is dull.", "It ends.", "Why not?"]
TEXT = " ".join(SENTENCES)
_WORDS = (
    "[PAD] [UNK] [CLS] [SEP] [MASK] . ? : the cast is superb plot dull it end ##s why not query"
)


def words(**settings):
    return hf.BertTokenizer({word: at for at, word in enumerate(_WORDS.split())}, **settings)


def network(kind="bert", auto=hf.AutoModelForSequenceClassification, **settings):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    shape |= {"intermediate_size": 16, "vocab_size": len(_WORDS.split()), "pad_token_id": 0}
    shape |= {"initializer_range": 0.5, "max_position_embeddings": 64}
    torch.manual_seed(0)
    return auto.from_config(hf.AutoConfig.for_model(kind, **shape | settings)).eval()


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder
