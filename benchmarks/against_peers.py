"""Error against time for chunkwise, Captum, shap and shapiq, on the same games.

Only the first run pays for the truth and the peers' calls: the scores of public models are kept
in benchmarks/recorded, and those of the models that are trained here in .bench.
Name some cases to run only those. The table and the plot cover every case run so far.
"""

import json
import sys

from common import WORK, machine
from peers.cases import CASES
from peers.methods import PEERS
from peers.race import OUR_DEFAULTS, OURS, race
from peers.report import plot, tables

if unknown := set(sys.argv[1:]) - set(CASES):
    raise SystemExit(f"There is no case {', '.join(unknown)}; choose from {', '.join(CASES)}.")
for name in sys.argv[1:] or CASES:
    print(f"\n== {name}", flush=True)
    result = race(CASES[name], [OURS, OUR_DEFAULTS, *(CASES[name].peers or PEERS)])
    (WORK / f"{name}.json").write_text(json.dumps(result, indent=1))

paths = [WORK / f"{name}.json" for name in CASES]
results = [json.loads(path.read_text()) for path in paths if path.exists()]
plot(results, WORK / "peers.png")
print(tables(results), machine(), f"The plot is in {WORK / 'peers.png'}.", sep="\n")
