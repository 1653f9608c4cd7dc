"""Draws the README's chart."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.timing import Times

_OURS, _THEIRS, _FLOOR = "#1a73b8", "#8b939c", "#cfd4d9"


def draw(title: str, times: Mapping[str, Times], path: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    names = sorted(times, key=lambda name: -times[name].median)
    colours = [_OURS if "seqfeat" in name else _FLOOR if "floor" in name else _THEIRS for name in names]
    figure = Figure(figsize=(8, 0.9 + 0.32 * len(names)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [times[name].median for name in names], color=colours)
    axes.bar_label(bars, fmt="%.1f s", padding=4)
    axes.set_xticks([])
    axes.margins(x=0.09)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.suptitle(title, fontsize=10)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
