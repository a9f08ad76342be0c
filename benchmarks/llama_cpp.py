"""Compare a served model's values with brute force on plain calls to a real llama.cpp server.

    llama-server -m SmolLM2-135M-Instruct-f32.gguf --port 8080
    python benchmarks/llama_cpp.py --url http://127.0.0.1:8080/v1

The plain calls share no code with chunkwise: they write their own messages, list 1,000 tokens, and
weigh every coalition by the definition.
"""

import argparse
from functools import cache, partial
from itertools import combinations
from math import comb, exp, log

import httpx

import chunkwise as cw

YES_NO, RATINGS = ["No", "Yes"], {str(number): number for number in range(1, 6)}
ASK_OF_A_TICKET = "Subject: {subject}\nBody: {body}\nIs this a complaint? Answer Yes or No."
ASK_FOR_A_RATING = "Review: {text}\nRate the film from 1 to 5."
ASK_FOR_JSON = 'Review: {text}\nDid the reviewer like it? Answer in JSON: {"label": "Yes" or "No"}'
UNCACHED = {"cache_prompt": False}  # or each answer depends a little on the request before it
REVIEW = ["The cast is superb.", "The plot is dull.", "I loved the music."]


def user(content):
    return {"role": "user", "content": content}


def ticket(subject, *body):
    return {"subject": subject, "body": joined(body)}


def chat(*lines):
    question = user("Is Casablanca a good film? Answer Yes or No.")
    return [{"role": "system", "content": joined(lines)}, question]


def joined(sentences):
    return " ".join(filter(None, sentences))


def steps(url, messages, most=1, **fields):
    request = {"messages": messages, "max_tokens": most, "temperature": 0, **fields}
    request |= {"logprobs": True, "top_logprobs": 1000} | UNCACHED
    reply = httpx.post(f"{url}/chat/completions", json=request, timeout=300)
    return reply.raise_for_status().json()["choices"][0]["logprobs"]["content"]


def mass(step, label):
    listed = step["top_logprobs"]
    return sum(exp(it["logprob"]) for it in listed if it["token"].strip().lower() == label.lower())


def log_odds(step):
    return log(mass(step, "Yes") / mass(step, "No"))


def rating(step):
    masses = {label: mass(step, label) for label in RATINGS}
    return sum(RATINGS[label] * it for label, it in masses.items()) / sum(masses.values())


def brute_force(score, sentences):
    @cache
    def value(kept):
        return score(*(it if at in kept else "" for at, it in enumerate(sentences)))

    count = len(sentences)
    return [
        sum(
            (value(frozenset({*others, at})) - value(frozenset(others))) / comb(count - 1, size)
            for size in range(count)
            for others in combinations(set(range(count)) - {at}, size)
        )
        / count
        for at in range(count)
    ]


def cases(url):
    """Yield a name, the model's options, its input from sentences, the sentences, and the score."""
    ask = partial(steps, url)
    yield (
        "fields",
        {"prompt": ASK_OF_A_TICKET, "labels": YES_NO},
        ticket,
        ["My order is late.", "Nobody answers my calls.", "The box looked nice."],
        lambda it: log_odds(ask([user(ASK_OF_A_TICKET.format(**it))])[0]),
    )
    yield (
        "chat",
        {"labels": YES_NO},
        chat,
        ["You are a critic.", "You hate all films.", "Be brief."],
        lambda it: log_odds(ask(it)[0]),
    )
    begun = {"role": "assistant", "content": "Rating:"}
    whole = {"grammar": 'root ::= " " [1-5]'}  # or it would answer 4.5
    yield (
        "rating",
        {"prompt": [user(ASK_FOR_A_RATING), begun], "labels": RATINGS, "request": whole},
        lambda *sentences: joined(sentences),
        REVIEW,
        # Its tokenizer writes a space, and then the digit.
        lambda it: rating(ask([user(ASK_FOR_A_RATING.format(text=it)), begun], 2, **whole)[1]),
    )
    grammar = {"grammar": r'root ::= "{\"label\": \"" ("Yes" | "No") "\"}"'}

    def in_json(text):
        said = ask([user(ASK_FOR_JSON.replace("{text}", text))], 20, **grammar)
        return log_odds(next(it for it in said if it["token"][:1] in ("Y", "N")))

    yield (
        "JSON",
        {"prompt": ASK_FOR_JSON, "labels": YES_NO, "request": grammar},
        lambda *sentences: joined(sentences),
        REVIEW,
        in_json,
    )


def regenerated(url):
    """Print an answer's values by regeneration, and by brute force on whether it comes verbatim."""
    passages = [
        "The Harlow library closes at 7 pm.",
        "Denton has a market on Sundays.",
        "It rained.",
    ]
    prompt = "Context:\n{passages}\n\nWhen does the Harlow library close? Answer in one sentence."
    options = {"prompt": prompt, "answer_tokens": 30, "request": UNCACHED}
    model = cw.load_model(url, served_model="any", concurrency=1, timeout=300, **options)
    e = cw.explain_answer(model, {"passages": passages}, by="item", refine=0, progress=False)

    def is_made(*kept):
        asked = prompt.format(passages="\n\n".join(filter(None, kept)))
        return e.statements[0].text in "".join(it["token"] for it in steps(url, [user(asked)], 30))

    print(f"{e.answer!r}, in {e.scale}: {e.statements[0].values.round(3)}")
    print(f"By brute force: {[round(it, 3) for it in brute_force(is_made, passages)]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--url", default="http://127.0.0.1:8080/v1")
    url = parser.parse_args().url
    print(f"{'Input':8}{'Largest value':>15}{'Largest error':>15}{'Widest interval':>17}")
    for name, options, build, sentences, score in cases(url):
        options["request"] = options.get("request", {}) | UNCACHED
        model = cw.load_model(url, served_model="any", concurrency=1, timeout=300, **options)
        label = "Yes" if options["labels"] is YES_NO else None
        hold = ["user"] if build is chat else None
        e = cw.explain(model, build(*sentences), label=label, hold=hold, progress=False)
        truth = brute_force(lambda *kept, build=build, score=score: score(build(*kept)), sentences)
        error, half = abs(e.values - truth).max(), 1.96 * e.stderr.max()
        print(f"{name:8}{max(map(abs, truth)):15.3f}{error:15.4f}{half:17.4f}", flush=True)
        for note in e.notes:
            print(f"    {note}")
    regenerated(url)


if __name__ == "__main__":
    main()
