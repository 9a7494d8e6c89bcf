"""A chart of each speed-up over the best peer."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.plan import INTERFACES
from benchmarks.race import Outcome

_PALETTE = "#0072B2 #D55E00 #E69F00 #009E73 #56B4E9 #CC79A7 #882255 #117733 #332288"
_COLOURS = dict(zip(INTERFACES, _PALETTE.split(), strict=True))
_RATIO = FuncFormatter(lambda x, _: f"{x:g}x" if x >= 1 else f"1/{1 / x:g}")


def scatter(outcomes: Sequence[Outcome], title: str, file: Path) -> None:
    """A panel for each interface, with a dot for each cell."""
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    panels = figure.subplots(3, 3, sharex=True, sharey=True).flat
    for axes, interface in zip(panels, INTERFACES, strict=True):
        cells = [
            (o.elements, f.speedup)
            for o in outcomes
            for f in o.finishes
            if f.speedup and f.interface == interface
        ]
        axes.plot([x for x, _ in cells], [y for _, y in cells], ".", color=_COLOURS[interface])
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(50, 2e8), title=interface)
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter(_RATIO)
        axes.grid(alpha=0.3)
    figure.suptitle(title, fontsize=10)
    figure.supxlabel("elements", fontsize=10)
    figure.supylabel("speed-up over the best peer", fontsize=10)
    figure.savefig(file, dpi=100)


def draw(outcomes: Sequence[Outcome], title: str, file: Path) -> None:
    """A group of bars for each race, which start at 1: level with the peer."""
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    ticks, ends, y = {}, [0.5, 2.0], 0.0
    for outcome in outcomes:
        finishes = [finish for finish in outcome.finishes if finish.speedup]
        if not finishes:
            continue
        ticks[y + (len(finishes) - 1) / 2] = outcome.title
        for finish in finishes:
            speedup, wanted, colour = (
                finish.speedup,
                finish.target_speedup,
                _COLOURS[finish.interface],
            )
            axes.barh(y, speedup - 1, left=1, height=0.85, color=colour, label=finish.interface)
            note = f"{speedup:.2f}x" + ("" if finish.right else " wrong")
            beside = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
            axes.annotate(note, (1, y), xycoords=("axes fraction", "data"), fontsize=8, **beside)
            if wanted:
                axes.plot(wanted, y, "kD", markersize=4, label="target")
            ends += [speedup, wanted or 1.0]
            y += 1
        y += 0.8

    figure.set_size_inches(10, 1.8 + 0.17 * y)
    figure.suptitle(title, fontsize=10)
    axes.set_xscale("log", base=2)
    axes.set(xlim=(min(ends) / 1.2, max(ends) * 1.2), ylim=(y - 0.8, -1))
    axes.set_xlabel("speed-up over the best peer (right is faster)")
    axes.xaxis.set_major_formatter(_RATIO)
    axes.set_yticks(list(ticks), list(ticks.values()), fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)
    handles, labels = axes.get_legend_handles_labels()
    if legend := dict(zip(labels, handles, strict=True)):
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(file, dpi=120)
