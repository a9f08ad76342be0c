"""Error against time for chunkwise, Captum, shap and shapiq, on the same games.

Only the first run pays for the truth and the peers' calls: the scores of public models are kept
in benchmarks/recorded, and those of the models that are trained here in .bench.
The tables and the plot cover every case run so far.
"""

import argparse
import json

from common import WORK, machine
from peers.cases import CASES
from peers.methods import PEERS
from peers.race import race
from peers.release import source_of
from peers.report import plot, tables

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="race only these")
parser.add_argument(
    "--release",
    type=source_of,
    help="a checkout or a git revision, whose defaults are timed in turn with ours on DistilBERT",
)
parser.add_argument("--undrafted", action="store_true", help="likewise time draft=False")
asked = parser.parse_args()
if unknown := set(asked.cases) - set(CASES):
    parser.error(f"there is no case {', '.join(unknown)}; choose from {', '.join(CASES)}")

WORK.mkdir(parents=True, exist_ok=True)
for name in asked.cases or CASES:
    print(f"\n== {name}", flush=True)
    peers = [peer for peer in CASES[name].peers or PEERS if peer in asked.peers]
    result = race(CASES[name], peers, asked.release, asked.undrafted)
    (WORK / f"{name}.json").write_text(json.dumps(result, indent=1))

paths = [WORK / f"{name}.json" for name in CASES]
results = [json.loads(path.read_text()) for path in paths if path.exists()]
plot(results, WORK / "peers.png")
print(tables(results), machine(), f"The plot is in {WORK / 'peers.png'}.", sep="\n")
