"""How soon the workbench shows values, and what a load does to the server's memory.

Both start ``chunkwise serve`` on loopback. The first needs Chromium, and the second Linux's /proc.
"""

import argparse
import asyncio
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
from common import ROOT, machine
from playwright.sync_api import sync_playwright

import chunkwise as cw

VISITS = 3
CLIENTS, TEXTS = 50, 12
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
            resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
            outcomes = ", ".join(f"{count} {name}" for name, count in sorted(found.items()))
            seconds = time.perf_counter() - start
            print(f"| {wave + 1} | {outcomes} | {seconds:.1f} | {int(resident) / 1024:.0f} MB |")
            if found["WRONG"]:
                raise SystemExit("Some answers were neither cw.explain's nor a refusal.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["first", "load"], help="by default, both")
    parser.add_argument("waves", nargs="?", type=int, default=10)
    asked = parser.parse_args()
    print(machine())
    if asked.part != "load":
        first_values()
    if asked.part != "first":
        with served("--model", "workbench:mood") as server:
            asyncio.run(load(*server, asked.waves))
