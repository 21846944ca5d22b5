"""Draw the speed table of ``docs/benchmarks.md``, so that its figures are written down once."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
LINE = re.compile(r"^\| ([^|]+) \| ([^|]+) \| [^|]+ \| \*\*([\d.]+)x\*\*[^|]* \| ([\d.]+)x /", re.M)

if __name__ == "__main__":
    lines = LINE.findall((DOCS / "benchmarks.md").read_text(encoding="utf-8"))[::-1]
    names = [f"{work}, vs {peer}".replace("`", "") for work, peer, *_ in lines]
    ratios, required = ([float(line[column]) for line in lines] for column in (2, 3))
    colours = ["#2563cf" if a >= b else "#c2410c" for a, b in zip(ratios, required, strict=True)]
    figure = Figure(figsize=(10, 0.3 * len(lines) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:g}x" for ratio in ratios], padding=3)
    axes.plot(required, names, "k|", markersize=12)
    axes.set(xscale="log", xlim=(0.1, 500), xlabel="times as fast (tick: required)")
    figure.savefig(DOCS / "images" / "speed.png", dpi=100)
