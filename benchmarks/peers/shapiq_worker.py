"""shapiq in its own Python. It takes jobs, and asks for scores, as lines of JSON."""

import json
import sys
import warnings

import numpy as np
from shapiq.approximator import LeverageSHAP, OddSHAP, RegressionMSR, ShaplEIG

METHODS = {
    "LeverageSHAP": (LeverageSHAP, {"pairing_trick": True}),
    "RegressionMSR": (RegressionMSR, {"index": "SV", "pairing_trick": True}),
    "OddSHAP": (OddSHAP, {}),
    # Its documented settings for speed: by default it refits from scratch after every call.
    "ShaplEIG": (ShaplEIG, {"refit": "decaying", "warmstart": True, "show_progress": False}),
}


def send(**message):
    print(json.dumps(message), file=sys.__stdout__, flush=True)


def game(masks):
    send(masks=np.asarray(masks, dtype=bool).tobytes().hex())
    return np.array(json.loads(input()))


sys.stdout = sys.stderr  # whatever a library prints is no message
warnings.simplefilter("ignore")
send()
for line in sys.stdin:
    name, players, budget, seed = json.loads(line)
    method, options = METHODS[name]
    found = method(players, random_state=seed, **options).approximate(budget, game)
    send(values=[float(found[(player,)]) for player in range(players)])
