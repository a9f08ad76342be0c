"""Time Woodelf on the model and rows in a folder. This runs in Woodelf's own environment."""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from woodelf import WoodelfExplainer

folder = Path(sys.argv[1])
model, count = pickle.loads((folder / "model.pickle").read_bytes()), int(sys.argv[2])
table = pd.DataFrame(np.load(folder / "table.npy")).add_prefix("x")
started = time.process_time()
values = WoodelfExplainer(model, table).shap_values(table.head(count), verbose=False)
np.savez(folder / "woodelf.npz", values=values, seconds=time.process_time() - started)
