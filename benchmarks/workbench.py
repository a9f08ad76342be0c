"""How soon the workbench shows values, and what a load of texts or of rows does to the server.

Each starts ``chunkwise serve`` on loopback. The first needs Chromium, and the loads Linux's /proc.
"""

import argparse
import asyncio
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import pandas as pd
from common import ROOT, data_file, machine
from playwright.sync_api import sync_playwright

import chunkwise as cw

VISITS = 3
CLIENTS, TEXTS = 50, 12
ROWS = 1000  # in each wave, and in the long list
WORDS = {"superb": 3.0, "good": 1.0, "dull": -0.5, "awful": -2.0}
# It notes when each thing first appears, in seconds from the press of Explain.
WATCH = """() => {
  const start = performance.now(), seen = (window.seen = {});
  const things = { prediction: "#verdict", values: ".cw-value", all: "[data-state=done]" };
  new MutationObserver(() => {
    for (const [name, selector] of Object.entries(things))
      if (document.querySelector(selector)) seen[name] ??= (performance.now() - start) / 1000;
  }).observe(document.body, { subtree: true, childList: true, attributes: true });
  document.getElementById("explain").click();
}"""


def mood(texts):
    logits = [sum(w * it.count(word) for word, w in WORDS.items()) + len(it) / 997 for it in texts]
    return 1 / (1 + np.exp(-4 * np.tanh(np.array(logits) / 4)))


@contextmanager
def served(*flags):
    command = [sys.executable, "-m", "chunkwise", "serve", "--port", "0", *flags]
    environment = os.environ | {"CHUNKWISE_TOKEN": ""}
    here = Path(__file__).parent
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, cwd=here, env=environment
    ) as server:
        try:
            said = (re.match(r"Serving at (\S+)", line) for line in server.stderr)
            yield next(filter(None, said))[1], server.pid
        finally:
            server.terminate()


def megabytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def first_values():
    text, ratios = (ROOT / "examples" / "review.txt").read_text().strip(), []
    print("\nThe demo model on examples/review.txt, in Chromium; each visit has no scores kept.\n")
    print(
        "| Visit | Prediction | First values | Full result | First ÷ full |\n" + "| --- " * 5 + "|"
    )
    with served() as (url, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for visit in range(VISITS):
            page = browser.new_page()
            page.goto(url)
            page.fill("#text", text)
            page.evaluate(WATCH)
            page.wait_for_function("() => window.seen.all", polling=500, timeout=120_000)
            seen = page.evaluate("window.seen")
            ratios.append(seen["values"] / seen["all"])
            times = " | ".join(f"{seen[it]:.2f} s" for it in ("prediction", "values", "all"))
            print(f"| {visit + 1} | {times} | {ratios[-1]:.2f} |")
    print(f"\nMedian ratio {statistics.median(ratios):.2f}, worst {max(ratios):.2f}.")


def review(sentences, seed):
    words = np.random.default_rng(seed).choice([*WORDS, "long", "loud"], sentences)
    return " ".join(f"Part {seed}-{'x' * at} is {word}." for at, word in enumerate(words))


async def load(link, pid, waves):
    """In each wave every client asks once. Every fifth asks a long question, and leaves."""
    texts = [review(3 + at % 6, at) for at in range(TEXTS)]
    model = cw.load_model(mood, name="workbench:mood")
    expected = {text: cw.explain(model, text, progress=False).to_json() for text in texts}

    async def client(http, at, wave):
        if at % 5 == 0:
            try:
                reply = await http.post("explain", json={"text": review(30, wave)}, timeout=0.4)
            except httpx.TimeoutException:
                return "left"
            return "refused" if reply.status_code in (429, 503) else "not left in time"
        reply = await http.post("explain", json={"text": (text := texts[(at + wave) % TEXTS])})
        if reply.status_code in (429, 503) and reply.json()["detail"]:
            return "refused"
        return "equal" if reply.text == expected[text] else "WRONG"

    print(f"\n{CLIENTS} clients at once, before a Python function.\n")
    print("| Wave | Outcomes | Seconds | Server's memory |\n" + "| --- " * 4 + "|")
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    url, token = link.split("?token=")
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(
        base_url=url, headers=headers, trust_env=False, timeout=60, limits=limits
    ) as http:
        for wave in range(waves):
            start = time.perf_counter()
            found = Counter(
                await asyncio.gather(*(client(http, it, wave) for it in range(CLIENTS)))
            )
            while (await http.get("health")).json()["jobs"]:
                await asyncio.sleep(0.05)
            outcomes = ", ".join(f"{count} {name}" for name, count in sorted(found.items()))
            seconds = time.perf_counter() - start
            print(f"| {wave + 1} | {outcomes} | {seconds:.1f} | {megabytes(pid):.0f} MB |")
            if found["WRONG"]:
                raise SystemExit("Some answers were neither cw.explain's nor a refusal.")


def ask(link, bodies):
    """Send bodies in turn on one connection. Return each reply, and the seconds that it took."""
    address, replies = urlsplit(link), []
    headers = {
        "Authorization": f"Bearer {link.partition('token=')[2]}",
        "Content-Type": "application/json",
    }
    with closing(HTTPConnection(address.hostname, address.port, timeout=600)) as connection:
        for body in bodies:
            start = time.perf_counter()
            connection.request("POST", "/reasons", json.dumps(body).encode(), headers)
            replies.append((connection.getresponse().read(), time.perf_counter() - start))
    return replies


def waits(replies):
    middle, worst = 1000 * np.quantile([seconds for _, seconds in replies], [0.5, 0.99])
    return f"{middle:.1f} ms | {worst:.1f} ms"


def check_same(answers, wanted):
    """Stop unless two texts of JSON differ by no more than rounding."""
    ours, theirs = [], []
    if json.loads(answers, parse_float=ours.append) != json.loads(
        wanted, parse_float=theirs.append
    ):
        raise SystemExit("An answer was not the one that a lone client got.")
    np.testing.assert_allclose(np.array(ours, float), np.array(theirs, float), 0, 1e-9)


def rows(folder, waves):
    from lightgbm import LGBMClassifier

    X = pd.read_csv(data_file("hmeq.csv"), dtype={"REASON": "category", "JOB": "category"})
    bad, file = X.pop("BAD"), f"{folder}/hmeq.txt"
    LGBMClassifier(n_jobs=1, verbose=-1).fit(X, bad).booster_.save_model(file)
    applicants = json.loads(X.sample(ROWS, random_state=0).to_json(orient="records"))
    explainer = cw.RowExplainer(file, X, "hmeq", adverse=1, cutoff=0.2).warm_up()
    start = time.process_time()
    expected = [explainer.reasons(row).values for row in applicants]
    in_python = (time.process_time() - start) / ROWS

    flags = ["--model", file, "--background", data_file("hmeq.csv"), "--groups", "hmeq"]
    with served(*flags, "--adverse", "1", "--cutoff", "0.2") as (link, pid):
        start, serial = processor_seconds(pid), ask(link, applicants)
        in_server = (processor_seconds(pid) - start) / ROWS
        for (reply, _), values in zip(serial, expected, strict=True):
            np.testing.assert_allclose([*json.loads(reply)["values"].values()], [*values.values()])
        print(
            f"\nPOST /reasons, for LightGBM on HMEQ. A row takes {1000 * in_python:.1f} ms of "
            f"processor time in Python, and {1000 * in_server:.1f} ms in the server. Every "
            "answer is checked to 1e-9 against the one that a lone client got.\n"
        )
        print(
            "| Load | Equal to the bit | Rows a second | Median | 99th centile | Server's memory |"
        )
        print("| --- " * 6 + "|")

        def report(load, replies, wanted, seconds):
            pairs = [(one, other) for (one, _), (other, _) in zip(replies, wanted, strict=True)]
            for pair in pairs:
                check_same(*pair)
            equal = sum(one == other for one, other in pairs)
            share, rate = f"{equal:,} of {len(replies):,}", len(replies) / seconds
            print(f"| {load} | {share} | {rate:.0f} | {waits(replies)} | {megabytes(pid):.0f} MB |")

        again = ask(link, applicants)
        report("One client", again, serial, sum(seconds for _, seconds in again))
        with ThreadPoolExecutor(CLIENTS) as pool:
            long, beside = pool.submit(ask, link, [applicants]), []
            while not long.done():
                beside += ask(link, [applicants[len(beside) % ROWS]])
            [(listed, seconds)] = long.result()
            check_same(listed, b"[" + b",".join(reply for reply, _ in serial) + b"]")
            wanted = [serial[at % ROWS] for at in range(len(beside))]
            report(f"One, beside a list of {ROWS:,} ({seconds:.1f} s)", beside, wanted, seconds)
            shares = [
                applicants[at : at + ROWS // CLIENTS] for at in range(0, ROWS, ROWS // CLIENTS)
            ]
            for wave in range(waves):
                start = time.perf_counter()
                replies = [it for own in pool.map(ask, [link] * CLIENTS, shares) for it in own]
                seconds = time.perf_counter() - start
                report(f"{CLIENTS} clients, wave {wave + 1}", replies, serial, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", nargs="?", choices=["first", "load", "rows"], help="by default, all"
    )
    parser.add_argument("waves", nargs="?", type=int, default=10)
    asked = parser.parse_args()
    print(machine())
    if asked.part in (None, "first"):
        first_values()
    if asked.part in (None, "load"):
        with served("--model", "workbench:mood") as server:
            asyncio.run(load(*server, asked.waves))
    if asked.part in (None, "rows"):
        with tempfile.TemporaryDirectory() as scratch:
            rows(scratch, asked.waves)
