"""What the GPU's policy does to passes, rows and tokens, counted on the CPU.

The counts are those that a GPU would see. The seconds are the CPU's processor time: they show
whether the policy would pay here, and say nothing of a GPU. Drafts are off. About 2 minutes.
"""

import re
import tempfile
import time
from dataclasses import replace

import torch
import transformers as hf
from common import machine
from peers.cases import CASES, model_named, texts_of

import chunkwise as cw
from chunkwise.models.huggingface import device

POLICIES = {
    "CPU": device.ON_CPU,
    "CPU, 8 lanes": replace(device.ON_CPU, lanes=8),
    "GPU, 1 lane": replace(device.ON_GPU, lanes=1),
    "GPU": device.ON_GPU,
}


def random_model(kind, tokenizer, **shape):
    sizes = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    layers = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.AutoConfig.for_model(kind, **sizes, **layers, **shape, intermediate_size=32)
    torch.manual_seed(0)
    return hf.AutoModelForSequenceClassification.from_config(config), tokenizer


def count(title, pair, work):
    shapes = []

    def record(_model, _arguments, inputs):
        shapes.append(inputs["input_ids"].shape)

    hook = pair[0].register_forward_pre_hook(record, with_kwargs=True)
    for name, device.ON_CPU in POLICIES.items():
        shapes.clear()
        started = time.process_time()
        calls = work(pair)
        seconds, tokens = time.process_time() - started, sum(it.numel() for it in shapes)
        print(
            f"| {title} | {name} | {calls:,} | {len(shapes):,} | {calls / len(shapes):.1f} "
            f"| {tokens:,} | {seconds:.1f} |",
            flush=True,
        )
    hook.remove()


def in_a_run(texts, **options):
    def work(pair):
        with tempfile.TemporaryDirectory() as folder:
            run = cw.explain_corpus(pair, texts, folder, progress=False, draft=False, **options)
            return sum(result.explanation.calls for result in run)

    return work


def main():
    case = CASES["windows-100"]
    model = model_named(case.model)
    bert = model.network.module, model.tokenizer._tokenizer
    long, reviews = (list(texts_of(it).values()) for it in (case, CASES["distilbert-10"]))
    sentences = [it for text in long for it in re.split(r"(?<=[.?!]) ", text)]
    short = [" ".join(sentences[at : at + 3]) for at in range(0, 120, 3)]
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 32}
    deberta = random_model("deberta-v2", bert[1], **relative, pooler_hidden_size=32)
    print(machine())
    print("| Case | Policy | Calls | Passes | Calls a pass | Tokens | Seconds |")
    print("| --- " * 7 + "|")
    cw.explain(bert, reviews[0], draft=False)  # to warm up
    count("BERT, a text in windows", bert, in_a_run(long[:1], long="windows", window=case.window))
    count("BERT, 40 texts of 3 sentences", bert, in_a_run(short))
    deleting = in_a_run(reviews[:3], removal="delete", budget=80)
    count("DeBERTa, deletion", deberta, deleting)
    count("Llama, deletion", random_model("llama", bert[1]), deleting)


if __name__ == "__main__":
    main()
