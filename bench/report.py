"""Turns the benchmarks' samples into medians, tables, fits and plots."""
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy

Samples = dict[tuple[str, str, str], list[float]]  # by benchmark, unit and peer
Summary = dict[str, dict[str, dict[str, dict[str, float]]]]  # likewise, and then the statistic
Curves = dict[str, list[tuple[int, float]]]


def summarise(samples: Samples) -> Summary:
    """A time's ratio is to the first peer's in the same round, which cancels much of a machine's drift."""
    summary: Summary = defaultdict(lambda: defaultdict(dict))
    for (name, unit, peer), values in samples.items():
        cells = summary[name][unit]
        cell = {"median": median(values), "least": min(values), "most": max(values)}
        if cells and unit == "ns":
            cell["ratio"] = median(own / first for own, first in zip(values, samples[name, unit, next(iter(cells))]))
        cells[peer] = cell
    return summary


def table(summary: Summary) -> str:
    """In Markdown. Each cell has the median, then the least and the most, then any ratio."""
    def number(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    def text(cell: dict[str, float]) -> str:
        return ("{} ({}–{}) {}×" if "ratio" in cell else "{} ({}–{})").format(*map(number, cell.values()))

    rows = [(f"{name} ({unit})", cells) for name, units in summary.items() for unit, cells in units.items()]
    peers = list(dict.fromkeys(peer for _, cells in rows for peer in cells))
    lines = [["", *peers], ["---"] * (len(peers) + 1)]
    lines += [[title, *(text(cells[peer]) if peer in cells else "" for peer in peers)] for title, cells in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def curves_by_peer(summary: Summary, family: str) -> Curves:
    curves: Curves = defaultdict(list)
    for name, units in summary.items():
        if match := re.fullmatch(rf"{family}/(\d+)", name):
            for peer, cell in units["ns"].items():
                curves[peer].append((int(match[1]), cell["median"]))
    return curves


def pin_curves(summary: Summary) -> Curves:
    curves: Curves = defaultdict(list)
    for name, units in summary.items():
        _, backend, variant, size, *_ = name.split("/")
        cost = units["pin_ns"]["backend"]["median"] + units["unpin_ns"]["backend"]["median"]
        curves[f"{backend}, {variant}"].append((int(size), cost))
    return curves


def fit_pin_costs(summary: Summary) -> dict[str, dict[str, float]]:
    """Least squares of the relative errors, so that the large sizes do not drown the fixed cost."""
    fits = {}
    for name, points in pin_curves(summary).items():
        pages, costs = [size / 4096 for size, _ in points], [cost for _, cost in points]
        if len(set(pages)) > 1:
            slope, fixed = numpy.polyfit(pages, costs, 1, w=[1 / cost for cost in costs])
            fits[name] = {"fixed_ns": float(fixed), "page_ns": float(slope)}
    return fits


def plot(file: Path, title: str, x_label: str, curves: Curves) -> None:
    script = ["set terminal svg size 720,420 background 'white' noenhanced", f"set title '{title}'", "set logscale xy",
              f"set xlabel '{x_label}'", "set ylabel 'nanoseconds'", "set format '%.0f'", "set key outside", "set grid",
              "plot " + ", ".join(f"'-' with linespoints linewidth 2 title '{name}'" for name in curves)]
    for points in curves.values():
        script += [f"{x} {y}" for x, y in points] + ["e"]
    file.write_bytes(subprocess.check_output("gnuplot", input="\n".join(script).encode() + b"\n"))


def plot_all(groups: dict[str, Summary], folder: Path) -> None:
    if "hits" in groups:
        plot(folder / "hits.svg", "A hit: acquire, handle and release", "regions",
             curves_by_peer(groups["hits"], "hit"))
    if "regions" in groups:
        plot(folder / "misses.svg", "A miss, with a backend that costs nothing", "regions",
             curves_by_peer(groups["regions"], "miss"))
    if groups.get("pins"):
        plot(folder / "pins.svg", "Registration and deregistration", "bytes", pin_curves(groups["pins"]))
