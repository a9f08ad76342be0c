"""The results as Markdown tables and a plot."""

import matplotlib.pyplot as plt
import numpy as np
from common import markdown, ratio_of_sums
from matplotlib.ticker import LogLocator, NullFormatter

from peers.methods import PEERS
from peers.race import ENOUGH, OUR_DEFAULTS, OURS, RELEASE, UNDRAFTED, Run, pooled, reached

_COLOURS = ["#0072b2", "#56b4e9", "#009e73", "#8fbc5a", "#d55e00", "#e69f00", "#cc79a7", "#7a4fb0"]
_MARKERS = "sDv^PX<>"
_RESAMPLES = 2000


def tables(results):
    raced = [result for result in results if OURS in result["curves"]]
    times = [["Seconds (calls) to an error of 0.1", *(result["title"] for result in raced)]]
    times += [[name, *(_cell(it["curves"].get(name)) for it in raced)] for name in [OURS, *PEERS]]
    times += [["Best peer's time over ours (95% interval)", *map(_lead, raced)]]
    header = "Case|Players|Truth's error|Plain loop, ms a call|Seconds|Calls|Error|Intervals cover"
    header += f"|{UNDRAFTED}, over ours|{RELEASE.capitalize()}, over ours"
    defaults = [header.split("|")]
    for result in results:
        [found] = result["curves"][OUR_DEFAULTS]
        defaults.append(
            [
                result["title"],
                " to ".join(map(str, sorted({min(result["players"]), max(result["players"])}))),
                f"{result['truth_error']:.3f}",
                f"{1000 * np.mean(result['seconds_a_call']):.1f}",
                f"{found['seconds']:.1f}",
                f"{found['calls']:,.0f}",
                f"{found['error']:.3f}",
                f"{found['covered']:.1%}",
                *(_beside(result["curves"].get(it), found) for it in (UNDRAFTED, RELEASE)),
            ]
        )
    return f"\n{markdown(times)}\n\nchunkwise at its defaults:\n\n{markdown(defaults)}\n"


def _cell(curve):
    if not curve:
        return "not run" if curve is None else "too slow"
    if (seconds := reached(curve, ENOUGH)) is None:
        return f"*{curve[-1]['error']:.2f} after {_short(curve[-1]['seconds'])}*"
    bound = "under " if len(curve) == 1 else ""
    return f"{bound}{_short(seconds)} ({reached(curve, ENOUGH, 'calls'):,.0f})"


def _beside(curve, ours):
    if not curve:
        return ""
    [theirs] = curve
    seconds = (np.array([it["seconds"] for it in each["documents"]]) for each in (theirs, ours))
    return f"{ratio_of_sums(*seconds)}; {theirs['calls']:.0f} calls, error {theirs['error']:.3f}"


def _lead(result):
    """The interval comes from resampling the documents, with the best peer chosen anew."""
    curves = {name: it for name, it in result["curves"].items() if it and name in (OURS, *PEERS)}
    if len(curves) < 2:
        return "no peer was run"
    # A peer that never got there counts only if none did, and then its curve is carried on.
    arrived = [name for name in curves if name != OURS and reached(curves[name], ENOUGH)]
    peers = arrived or [name for name in curves if name != OURS]

    def ratio(documents):
        times = [_time_on(curves[name], documents) for name in [OURS, *peers]]
        return min(times[1:]) / times[0]

    count, rng = len(result["players"]), np.random.default_rng(0)
    ratios = [ratio(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
    low, high = np.quantile(ratios, [0.025, 0.975], method="nearest")
    return f"{'' if arrived else 'about '}{ratio(range(count)):.1f}× ({low:.1f} to {high:.1f})"


def _time_on(curve, documents):
    """Past a curve's end, the error is taken to go on falling as it did between its last points."""
    points = [vars(pooled([Run(**it["documents"][at]) for at in documents])) for it in curve]
    if (seconds := reached(points, ENOUGH)) is not None:
        return seconds
    before, last = points[max(len(points) - 2, 0)], points[-1]
    fall, rise = (
        np.log(before["error"] / last["error"]),
        np.log(last["seconds"] / before["seconds"]),
    )
    slope = max(fall / rise, 0.5) if rise > 0 else 0.5  # no slower than plain sampling
    return last["seconds"] * (last["error"] / ENOUGH) ** (1 / slope)


def _short(seconds):
    return f"{seconds:.0f}" if seconds >= 10 else f"{seconds:.2g}"


def plot(results, path):
    rows = -(-len(results) // 2)
    figure, axes = plt.subplots(rows, 2, figsize=(9, 2.7 * rows + 0.8), layout="constrained")
    for axis, result in zip(axes.flat, results, strict=False):
        curves = dict(result["curves"])
        _line(axis, curves.get(OURS, []), OURS, color="black", marker="o", linewidth=2.5, zorder=3)
        _line(axis, curves.pop(OUR_DEFAULTS), OUR_DEFAULTS, color="black", marker="*", ms=11, ls="")
        for name, colour, marker in zip(PEERS, _COLOURS, _MARKERS, strict=True):
            _line(axis, curves.get(name, []), name, color=colour, marker=marker, linewidth=1.2)
        axis.axhline(ENOUGH, color="grey", linestyle=":", linewidth=1)
        axis.set(title=result["title"], xscale="log", yscale="log", xlabel="seconds")
        axis.set(ylabel="relative error", ylim=(0.009, 1.5), yticks=[0.01, 0.03, 0.1, 0.3, 1])
        axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.spines[["top", "right"]].set_visible(False)
        for side in (axis.xaxis, axis.yaxis):
            side.set_major_formatter("{x:g}")
            side.set_minor_formatter(NullFormatter())
    for spare in axes.flat[len(results) :]:
        spare.axis("off")
    entries = axes.flat[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def _line(axis, curve, name, ms=4, **style):
    points = [(point["seconds"], point["error"]) for point in curve]
    axis.plot(*np.reshape(points, (-1, 2)).T, label=name, markersize=ms, **style)
