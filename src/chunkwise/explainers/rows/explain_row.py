"""TRANSITION"""

from typing import Any


def explained(explainer: Any, row: object, label: Any, warn: bool) -> Any:
    return explainer.explain(row, label=label, progress=False)
