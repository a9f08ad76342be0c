"""A group's dependence on its columns, as a figure. Users' text is never read as mathematics."""

from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import counted
from chunkwise.explainers.rows.dependence import Dependence, banded, holds_numbers
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import sentences
from chunkwise.views.palette import COLOURS, INK, SOFT
from chunkwise.views.plot import NotebookFigure, drawing
from chunkwise.views.portfolio_wording import quantity

_MOST_PANELS, _PANELS_ACROSS = 12, 3
_MOST_DOTS = 3000
_FEWEST_ON_AN_AXIS = 11  # different numbers; fewer are drawn as categories are
_LONGEST_NAME, _LONGEST_TICK = 40, 16


def plot(it: Dependence) -> NotebookFigure:
    # The columns whose bands differ most come first.
    between = (it.bands["rows"] * it.bands["mean"] ** 2).groupby(level=0, sort=False).sum()
    columns = list(between.sort_values(ascending=False, kind="stable").index[:_MOST_PANELS])
    rng = np.random.default_rng(0)
    dots = rng.permutation(len(it.values))[:_MOST_DOTS]
    across, down = min(len(columns), _PANELS_ACROSS), ceil(len(columns) / _PANELS_ACROSS)
    width, hidden = max(4.2 * across, 7), len(between) - len(columns)
    footnote = sentences(
        "A dot is a row"
        + (f", of {_MOST_DOTS:,} drawn at random." if len(dots) < len(it.values) else "."),
        "Black marks are the means of bands of rows, with 95% intervals.",
        "Every panel shows the whole group's effect." if len(between) > 1 else None,
        f"Not shown: {counted(hidden, 'column')}, in whose bands it varies less."
        if hidden
        else None,
    )
    with drawing(font_size=11):
        figure = NotebookFigure(figsize=(width, 1.3 + 3.3 * down), dpi=100, layout="constrained")
        panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
        for axes, name in zip(panels, columns, strict=False):
            _panel(axes, it.cells[name], it.values.to_numpy(), it.bands.loc[name], dots)
        for axes in panels[len(columns) :]:
            axes.remove()
        for axes in panels[::across]:
            axes.set_ylabel(f"Effect on the {it.scale}", color=SOFT)
        title = f"How {one_line(it.group, _LONGEST_NAME)} moves {quantity(it.label, it.scale)}"
        figure.suptitle(fill(title, int(8 * width)), x=0.013, ha="left", fontsize=15)
        figure.supxlabel(fill(footnote, int(13 * width)), x=0.013, ha="left", color=SOFT, size=9)
    return figure


def _panel(axes: Any, cells: pd.Series, values: Any, bands: pd.DataFrame, dots: Any) -> None:
    """Numbers lie along the axis, with any missing cells in a strip of their own to the right."""
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(cells))
    if holds_numbers(cells) and cells.nunique() >= _FEWEST_ON_AN_AXIS:
        numbers = cells.to_numpy(float, na_value=np.nan)
        finite = numbers[np.isfinite(numbers)]
        low, high = finite.min(), finite.max()
        step = (high - low) / 8
        places = np.where(np.isnan(numbers), high + step * (1.5 + jitter), numbers)
        centres = bands["cell"].fillna(high + 1.5 * step).to_numpy()
        axes.plot(bands["cell"], bands["mean"], color=INK, linewidth=1)
        ticks = axes.xaxis.get_major_locator()
        ticks.set_params(nbins=4)
        named = {at: f"{at:z,.10g}" for at in ticks.tick_values(low, high) if low <= at <= high}
        if np.isnan(numbers).any():
            axes.axvline(high + 0.6 * step, color=SOFT, linewidth=0.6, linestyle=":")
            named = {at: text for at, text in named.items() if at < high - step / 2}
            named[high + 1.5 * step] = "missing"
        axes.set_xticks(list(named), list(named.values()))
    else:
        places, centres = banded(cells).codes + jitter, np.arange(len(bands))
        names = [one_line(band, _LONGEST_TICK) for band in bands.index]
        slant = {"rotation": 40, "ha": "right"} if len(names) * max(map(len, names)) > 40 else {}
        axes.set_xticks(centres, names, **slant)
    colours = np.where(values[dots] > 0, COLOURS["for"], COLOURS["against"])
    colours[values[dots] == 0] = COLOURS["unclear"]
    axes.scatter(places[dots], values[dots], s=9, c=colours, alpha=0.35, linewidths=0)
    margins = (bands["high"] - bands["mean"]).fillna(0)
    axes.errorbar(centres, bands["mean"], margins, fmt="o", color=INK, markersize=4, capsize=2)
    axes.axhline(0, color=SOFT, linewidth=0.8)
    axes.set_xlabel(one_line(str(cells.name), _LONGEST_NAME))
    axes.spines[["top", "right"]].set_visible(False)
