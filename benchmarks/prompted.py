"""Prompted language models. On two cores the first part takes 1 minute, the others about 4 each.

calls   Calls to an error of 0.1, beside Captum and llmSHAP, on the games in tests/golden/prompted.
        It installs llmSHAP under .bench.
time    An explanation with no drafts, beside the same calls made plainly: in the rounds in which
        the estimator asks for them, and all batched together as if they were known ahead.
golden  Does the real model, enumerated, reproduce those games? Only if asked for.
"""

import argparse
import json
import time
from collections import Counter
from unittest.mock import patch

import numpy as np
from common import ROOT, error, machine, reviews
from peers.plain import plainly
from peers.prompted import LADDERS, with_chunkwise
from transformers import AutoModelForCausalLM, AutoTokenizer

import chunkwise as cw
from chunkwise.models.huggingface import label_tokens

GAMES = [json.loads(it.read_text()) for it in sorted(ROOT.glob("tests/golden/prompted/*.json"))]
PROMPT, LABELS = GAMES[0]["prompt"], ["No", "Yes"]
SEEDS, TARGET = 10, 0.1


def calls():
    def measured(method, *setting):
        """Return the mean number of distinct coalitions asked about, and the mean error."""
        found = []
        for game in GAMES:
            for seed in range(SEEDS):
                asked = set()

                def score(index, asked=asked, game=game):
                    asked.add(index)
                    return game["scores"][index]

                values = method(score, len(game["spans"]), seed, *setting)
                found.append((len(asked), error(values, game["shapley"])))
        return np.mean(found, axis=0)

    print(f"{'':40} {'calls':>6} {'error':>6}")
    print("{:40} {:6.0f} {:6.3f}".format("chunkwise, defaults", *measured(with_chunkwise)))
    for name, (method, settings) in LADDERS.items():
        rungs = []
        for setting in settings:
            rungs.append(measured(method, setting))
            if rungs[-1][1] <= TARGET:
                break
        count, miss = min(rungs, key=lambda rung: rung[1])
        never = "" if miss <= TARGET else "  (its best)"
        print(f"{name:40} {count:6.0f} {miss:6.3f}{never}", flush=True)


def with_examples(tokenizer, texts, tokens=500):
    """Return the prompt after answered examples, as many as make it so many tokens long."""
    examples = ""
    for name, text in texts.items():
        example = PROMPT.replace("{text}", text) + f"\n{LABELS['/pos/' in name]}\n\n"
        if len(text) < 400 and len(tokenizer.encode(examples + example + PROMPT)) <= tokens:
            examples += example
    return examples + PROMPT


def timing(name, clock):
    texts = reviews()
    network = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name)
    plainly(network, tokenizer, PROMPT, ["This warms the network up."] * 4)
    examples = with_examples(tokenizer, texts.drop([game["review"] for game in GAMES]))
    print(f"\n{name}")
    # Plain calls of the long prompt are slow. With fewer, our fixed costs weigh more, not less.
    for prompt, games, budget in ((PROMPT, GAMES, None), (examples, GAMES[1:2], 32)):
        model = cw.load_model((network, tokenizer), prompt=prompt, labels=LABELS)
        seconds, count, worst = Counter(), 0, 0

        def timed(what, function, *arguments, seconds=seconds, **keywords):
            started = clock()
            result = function(*arguments, **keywords)
            seconds[what] += clock() - started
            return result

        for game in games:
            batches = []

            def score(inputs, counter, batches=batches, own=model.score):
                batches.append((inputs, outputs := own(inputs, counter)))
                return outputs

            # Our time includes the estimator, the checks and the first pass of the instructions.
            with patch.object(model, "score", score):
                settings = {"by": game["spans"], "budget": budget, "progress": False}
                timed(
                    "chunkwise", cw.explain, model, texts[game["review"]], draft=False, **settings
                )
            for inputs, outputs in batches:
                plain = timed("plainly, as asked", plainly, network, tokenizer, prompt, inputs)
                count += len(inputs)
                worst = max(worst, abs(plain - outputs.on("log-odds")[:, 1]).max())
            if prompt == PROMPT:  # no two of the long prompts fit in a batch anyway
                every = list({text for inputs, _ in batches for text in inputs})
                timed("plainly, all known ahead", plainly, network, tokenizer, prompt, every)
        print(
            f"A prompt of {len(tokenizer.encode(prompt))} tokens, {count} calls. The other "
            f"spellings, which the plain calls leave out, move a score by at most {worst:.2g}."
        )
        for what, spent in seconds.items():
            print(f"  {what:26} {spent:6.1f} s {spent / seconds['chunkwise']:6.2f}×", flush=True)


def golden():
    texts = reviews()
    with patch.object(label_tokens, "spellings", lambda label: [label]):  # the games have no others
        model = cw.load_model(GAMES[0]["model"], prompt=PROMPT, labels=LABELS)
    for game in GAMES:
        settings = {"by": game["spans"], "label": game["label"], "progress": False}
        e = cw.explain(model, texts[game["review"]], estimator="exact", **settings)
        ends = [e.base - game["scores"][0], e.score - game["scores"][-1]]
        miss = max(map(abs, [*(e.values - game["shapley"]), *ends]))
        print(f"{game['review']:20} {e.calls} calls, largest difference {miss:.1e}", flush=True)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("parts", nargs="*", default=["calls", "time"])
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="to time")
parser.add_argument("--processor-time", action="store_true", help="for a busy machine")
given = parser.parse_args()
clock = time.process_time if given.processor_time else time.perf_counter
for part in given.parts:
    {"calls": calls, "time": lambda: timing(given.model, clock), "golden": golden}[part]()
print(machine())
