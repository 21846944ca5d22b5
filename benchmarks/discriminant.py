"""What DUCA hides on the CMU faces, and DCA's speed beside scikit-learn's LDA on Fashion-MNIST."""

from dataclasses import astuple
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks import datasets, timing
from dlms_dist import DCA, DUCA
from dlms_dist.workflows.hiding import measure

METHODS = {
    "DCA": None,
    "Kung's DUCA (`conditional=0, ridge=0.02`)": {"conditional": 0, "ridge": 0.02},
    "DUCA, `conditional=0`": {"conditional": 0},
    "DUCA, `ridge=0.02`": {"ridge": 0.02},
    "DUCA": {},
    'DUCA, `kernel="rbf"`': {"kernel": "rbf"},
}
#: The least accuracy on each utility label, and the most on identity.
TARGETS = {"pose": (92, 28), "sunglasses": (84, 11)}


class Unhidden(DUCA):
    """DCA, measured on the private labels too."""

    def _solve(self, data, labels, private):
        super()._solve(data, labels, None)


def hiding(splits=10):
    with np.load(datasets.DATA / "cmu_faces.npz") as file:
        faces = dict(file)
    print(
        f"Percent right on a held-out quarter, mean of {splits} splits; linear / nearest / unseen\n"
    )
    timing.row("Utility", "Projection", "Utility", "Identity", "Target", header=True)
    for utility, (least, most) in TARGETS.items():
        for name, settings in METHODS.items():
            model = Unhidden() if settings is None else DUCA(**settings)
            found = [
                measure(model.set_params(random_state=seed), *given, random_state=seed)
                for seed in range(splits)
                for given in [(faces["images"], faces[utility], faces["identity"])]
            ]
            if settings is None:
                chance = (f"{100 * r.chance:.1f}" for r in (found[0].utility, found[0].private))
                timing.row(utility, "chance", *chance, "")
                timing.row(utility, "none", *map(_figures, _means(found, "before")), "")
            shown, hidden = _means(found, "after")
            met = "met" if shown.max() >= least and hidden.max() <= most else "missed"
            timing.row(utility, name, _figures(shown), _figures(hidden), f"{least} / {most} {met}")


def _means(found, when):
    table = [[astuple(getattr(r, when)) for r in (each.utility, each.private)] for each in found]
    return 100 * np.mean(table, axis=0)


def _figures(values):
    return " / ".join(f"{value:.1f}" for value in values)


def speed(**options):
    images, labels = datasets.load("fashion")
    rows = images.reshape(len(images), -1).astype(np.float32)  # the type that LDA is fastest on
    train, test = (rows[:60_000], labels[:60_000]), (rows[60_000:], labels[60_000:])
    jobs = {"ours": partial(DCA(random_state=0).fit, *train)} | {
        solver: partial(LinearDiscriminantAnalysis(solver=solver).fit, *train)
        for solver in ("lsqr", "eigen", "svd")
    }
    race = timing.race(jobs, **options)
    project = race.results["ours"].transform
    reader = LinearDiscriminantAnalysis().fit(project(train[0]), train[1])
    timing.row("Fit on 60,000 x 784", "Seconds", "DCA is faster by", "Test accuracy", header=True)
    accuracy = reader.score(project(test[0]), test[1])
    timing.row("DCA", f"{race.time('ours'):.2f}", "", f"{accuracy:.2%}")
    for solver in list(jobs)[1:]:
        figures = f"{race.time(solver):.2f}", timing.verdict(race.ratio(solver), 3)
        timing.row(f"LDA, {solver}", *figures, f"{race.results[solver].score(*test):.2%}")


if __name__ == "__main__":
    parser = timing.parser(__doc__)
    parser.add_argument("--only", choices=["hiding", "speed"])
    args = parser.parse_args()
    if args.only != "speed":
        hiding()
        print()
    if args.only != "hiding":
        speed(**timing.options(args))
