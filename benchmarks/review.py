"""``dlms review`` in Chromium: ``python -m benchmarks.review RESULT``, or ``--drawing``.

It times the page from a key or a click to the last of its pictures. The answers go to the result's
journal, so give it a result that you do not need. ``--drawing`` sets the report's own map and curve
beside scikit-learn's and Matplotlib's.
"""

import argparse
import io
import time
from functools import partial

import numpy as np
import psutil
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness

from benchmarks import timing
from dlms_dist.report.charts import curve
from dlms_dist.report.layout import lay_out
from tests.browser import chromium
from tests.reviews import Tab, serving

DRAWN = """(old) => {
    const tiles = [...document.querySelectorAll("main .tile button")];
    return tiles.length && !tiles[0].dataset.old && tiles.every((tile) => tile.firstChild);
}"""


def timed(page, act, condition):
    page.evaluate("document.querySelectorAll('main .tile button').forEach(t => t.dataset.old = 1)")
    started = time.perf_counter()
    act()
    page.wait_for_function(condition, polling=5)
    return 1000 * (time.perf_counter() - started)


def line(what, milliseconds):
    timing.row(what, f"{np.median(milliseconds):.0f}", f"{np.max(milliseconds):.0f}")


def review(result):
    with chromium() as browser:
        page, started = browser.new_page(bypass_csp=True), time.perf_counter()
        with serving(result) as (server, link):
            listening = time.perf_counter()
            page.goto(link)
            page.wait_for_function(DRAWN, polling=5)
            first, tab = time.perf_counter(), Tab(link)
            timing.row(
                "{items:,} items, {clusters:,} clusters".format(**tab.state),
                "ms",
                "Most",
                header=True,
            )
            line("The command's start to its link", [1000 * (listening - started)])
            line("From then to the first view", [1000 * (first - listening)])
            time.sleep(10)  # as a user reads it, the server prepares the first question
            turn = partial(timed, page, partial(page.keyboard.press, "n"), DRAWN)
            line("A page of clusters, 120 pictures", [turn() for _ in range(15)])
            lines = tab.read("clusters")["lines"]
            visits = (partial(page.goto, f"{link}#cluster?number={c['number']}") for c in lines)
            line("A page of members, 60 pictures", [timed(page, go, DRAWN) for go in visits])
            page.goto(f"{link}#answer")
            page.wait_for_selector("#estimate b")
            before, same = tab.state["answers"], partial(page.keyboard.press, "d")
            heard = "document.querySelector('#estimate b').textContent.startsWith('{} ')".format
            line(
                "An answer to the next",
                [timed(page, same, heard(before + n)) for n in range(1, 20)],
            )
            sizes, rng = [], np.random.default_rng(0)
            for _ in range(3):
                for rows in rng.integers(tab.state["items"], size=(50, 60)).tolist():
                    tab.read("looks", use="tile", rows=",".join(map(str, rows)))
                sizes.append(f"{psutil.Process(server.pid).memory_info().rss / 1e6:.0f}")
            print(
                f"\nThe server's MB after 3,000, 6,000 and 9,000 more pictures: {', '.join(sizes)}"
            )


def drawing():
    timing.row("Work", "Our seconds", "Theirs", "Our trustworthiness", "Theirs", header=True)
    for count in (400, 1797):
        rows = load_digits().data[:count]
        jobs = {"ours": partial(lay_out, rows, np.random.default_rng(0))}
        race = timing.race(
            jobs | {"peer": partial(TSNE().fit_transform, rows)}, rounds=1, threads=2
        )
        quality = (f"{trustworthiness(rows, places):.3f}" for places in race.results.values())
        timing.row(
            f"Map of {count:,} digits", *(f"{race.time(n):.2f}" for n in race.seconds), *quality
        )

    def in_matplotlib():
        from matplotlib.figure import Figure

        (figure := Figure()).subplots().plot(range(20))
        figure.savefig(io.StringIO(), format="svg")

    jobs = {"ours": partial(curve, range(20)), "peer": in_matplotlib}
    race = timing.race(jobs, rounds=3, warm_up=False)
    for what, at in (("A process's first curve", 0), ("A later curve", -1)):
        timing.row(what, *(f"{seconds[at]:.3f}" for seconds in race.seconds.values()), "", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", nargs="?")
    parser.add_argument("--drawing", action="store_true")
    args = parser.parse_args()
    drawing() if args.drawing else review(args.result)
