"""Draw two tables of ``docs/benchmarks.md``, so that their figures are written down once."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
SPEED = re.compile(r"^\| ([^|]+) \| ([^|]+) \| [^|]+ \| \*\*([\d.]+)x\*\*[^|]* \| ([\d.]+)x", re.M)


def speed(text):
    lines = SPEED.findall(text)[::-1]
    names = [f"{work}, vs {peer}".replace("`", "") for work, peer, *_ in lines]
    ratios, required = ([float(line[column]) for line in lines] for column in (2, 3))
    colours = ["#2563cf" if a >= b else "#c2410c" for a, b in zip(ratios, required, strict=True)]
    figure = Figure(figsize=(10, 0.3 * len(lines) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:g}x" for ratio in ratios], padding=3)
    axes.plot(required, names, "k|", markersize=12)
    axes.set(xscale="log", xlim=(0.05, 50), xlabel="times as fast (tick: required)")
    return figure


def questions(text):
    table = text[text.index("| Set | Adaptive") :].partition("\n\n")[0].splitlines()
    (_, *titles), _, *lines = ([cell.strip() for cell in row.split("|")[1:-1]] for row in table)
    figure = Figure(figsize=(2.4 * len(lines), 3.2), layout="constrained")
    for axes, (name, *cells) in zip(
        figure.subplots(1, len(lines), sharey=True), lines, strict=True
    ):
        for title, cell in zip(titles, cells, strict=True):
            scores = list(map(float, re.findall(r"[\d.]+", cell)))
            style = "k_:" if title == "Required" else "o-"
            axes.plot(["100", "300", "1,000"][: len(scores)], scores, style, label=title)
        axes.set(title=name, xlabel="answers")
    figure.axes[0].set_ylabel("accuracy, %")
    figure.legend(*figure.axes[-1].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure


if __name__ == "__main__":
    for draw in (speed, questions):
        chart = draw((DOCS / "benchmarks.md").read_text(encoding="utf-8"))
        chart.savefig(DOCS / "images" / f"{draw.__name__}.png", dpi=90)
