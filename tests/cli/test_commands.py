"""The ``dlms`` command, from users' files to the files that it writes."""

import csv
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import mode

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import dlms_dist
from dlms_dist.api import saving
from dlms_dist.cli.main import main
from dlms_dist.io import stores
from dlms_dist.progress import Iteration, listen
from dlms_dist.workflows import ingest
from tests.commands import DLMS, IMAGES, clusters, kind_of, snapshot, table
from tests.pictures import kinds, pattern, write_folder


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *DLMS[1:], "cluster", "--help"],
        capture_output=True,
        text=True,
    )
    assert "--previous" in run.stdout
    assert "argparse" in run.stderr
    assert not re.search(r"\b(numpy|zarr|dask|rich|PIL|fsspec)\b", run.stderr)


def test_a_folder_to_a_report(dlms, photos):
    Path("photos/broken.jpg").write_text("cut short")
    Path("more.csv").write_text("broken.jpg;kind1\\3.png;different\n")
    before = snapshot("photos")
    out = dlms("cluster photos --pairs pairs.csv more.csv --clusters 3 --out result --folders")
    found = clusters("result")
    assert sorted(found) == sorted(IMAGES)
    assert adjusted_rand_score(list(map(kind_of, found)), list(found.values())) == 1
    assert re.search(r"% \+/- .* on held-out pairs .* without pairs", out)
    assert "Verdict:  The clusters agree with" in out
    assert "more.csv, line 1: left out a pair that names 'broken.jpg'" in out
    assert [row["item"] for row in table("result/skipped.csv")] == ["broken.jpg"]
    assert all(row["item"][0] != "=" for row in table("result/clusters.csv"))
    assert "<b>&" not in Path("result/report.html").read_text(encoding="utf-8")
    links = Path("result/clusters").glob("*/*")
    assert {os.path.relpath(link.resolve(), "photos"): link.parent.name for link in links} == found
    assert snapshot("photos") == before

    dlms("cluster result/images.zarr --labels result/clusters.csv --clusters 3 --out again")
    assert adjusted_rand_score(list(found.values()), list(clusters("again").values())) == 1


def test_names_and_the_order_of_pairs_play_no_part(dlms, photos):
    new = {name: f"{99 - number}.png" for number, name in enumerate(IMAGES)}
    write_folder(Path("flat"), {new[name]: pixels for name, pixels in IMAGES.items()})
    lines = [f"{new[r['b']]},{new[r['a']]},{r['relation']}\n" for r in table("pairs.csv")]
    Path("flat.csv").write_text("".join(reversed(lines)))
    dlms("cluster photos --pairs pairs.csv --clusters 5 --out first")
    dlms("cluster flat --pairs flat.csv --clusters 5 --out second")
    assert {new[name]: found for name, found in clusters("first").items()} == clusters("second")


def test_arrays_on_threads_and_on_a_cluster(dlms, rows, client):
    out = dlms("cluster rows.npy --pairs pairs.csv --out first")
    assert "Clusters: 3 (chosen automatically" in out
    dlms(f"cluster rows.zarr --pairs pairs.csv --out second --scheduler {client.scheduler.address}")
    assert client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.task_prefixes))
    assert clusters("first") == clusters("second")
    assert list(clusters("first")) == [str(row) for row in range(240)]
    assert adjusted_rand_score(rows[1], list(clusters("first").values())) == 1


def test_earlier_results_last_until_new_ones_are_whole(dlms, photos, monkeypatch):
    dlms("cluster photos --clusters 3 --out result --folders")
    Path("result/mine.txt").write_text("notes")
    before = snapshot("result")
    dlms("cluster photos --clusters 2 --out result", "clusters.csv exists.*--overwrite")
    with monkeypatch.context() as patch:
        patch.setattr(saving, "write_report", lambda *_: os.mkdir("result"))
        dlms("cluster photos --clusters 2 --out result --overwrite", "File exists")
    assert snapshot("result") == before
    Path("result/clusters/0/only-copy.png").touch()
    dlms("cluster photos --clusters 2 --out result --overwrite", "only-copy.png is a file")
    Path("result/clusters/0/only-copy.png").unlink()
    dlms("cluster photos --clusters 2 --out result --overwrite")
    assert set(clusters("result").values()) == {"0", "1"}
    assert {"clusters", "mine.txt"} & set(os.listdir("result")) == {"mine.txt"}


def test_rounds_of_questions(dlms, photos, monkeypatch):
    dlms("suggest photos --clusters 3 --count 20 --out asked.csv")
    asked = [(r["a"].removeprefix("./"), r["b"].removeprefix("./")) for r in table("asked.csv")]
    assert len(set(asked)) == 20
    with open("asked.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows((a, b, kind_of(a) == kind_of(b)) for a, b in asked)
    dlms("cluster photos --pairs asked.csv --clusters 3 --size 16 --out one")
    dlms("suggest one --count 30 --out next.csv")
    again = {
        frozenset((r["a"].removeprefix("./"), r["b"].removeprefix("./"))) for r in table("next.csv")
    }
    assert again
    assert not again & set(map(frozenset, asked))
    dlms("suggest one")
    assert "data:image/" in Path("one/questions.html").read_text(encoding="utf-8")
    dlms("suggest one", "questions.html exists")

    # Numbers that no fresh fit would choose.
    text = Path("one/clusters.csv").read_text(encoding="utf-8")
    turned = re.sub(r",(\d),", lambda match: f",{(int(match[1]) + 1) % 3},", text)
    Path("one/clusters.csv").write_text(turned, encoding="utf-8")
    with monkeypatch.context() as patch:
        patch.delattr(ingest, "read_pixels")
        dlms("cluster photos --pairs asked.csv --pairs pairs.csv --previous one --out two")
    numbers = [
        mode(n for name, n in clusters("one").items() if kind_of(name) == k) for k in range(3)
    ]
    assert clusters("two") == {name: numbers[kind_of(name)] for name in IMAGES}
    assert not Path("two/images.zarr").exists()

    write_folder(Path("photos"), kinds(3, 2, first=20))
    dlms("cluster photos --pairs pairs.csv --clusters 3 --previous two --out three --seed 1")
    assert clusters("two").items() < clusters("three").items()
    assert dlms_dist.open_store("three/images.zarr").shape == (len(IMAGES) + 6, 16, 16)
    dlms("suggest one photos --overwrite", "does not hold the items that")


def test_labels_name_the_clusters(dlms, rows):
    names = ["=cat", "Bär, braun", "dog"]
    lines = [f'{row};"{names[rows[1][row]]}"\n' for row in range(30)]
    Path("labels.csv").write_text("".join(lines), encoding="utf-8")
    dlms("cluster rows.npy --labels labels.csv --out result")
    dlms("assign result rows.zarr --out placed.csv")
    expected = [["'=cat", *names[1:]][label] for label in rows[1]]
    assert [row["label"] for row in table("result/clusters.csv")] == expected
    for row, name in zip(table("placed.csv"), expected, strict=True):
        assert row["label"] == ("" if row["cluster"] == "none" else name)


def test_a_model_from_python(dlms, photos):
    dlms_dist.ingest("photos", "store", size=16)
    dlms_dist.ConstrainedClustering(3, random_state=0).fit("store").save("mine.zarr")
    assert "Wrote 5 pairs" in dlms("suggest mine.zarr store --count 5")
    assert dlms("assign mine.zarr photos") == dlms("assign mine.zarr store")


def test_assign(dlms, photos):
    dlms("cluster photos --pairs pairs.csv --clusters 3 --out result")
    larger = {name: np.kron(p, np.ones((2, 2), np.uint8)) for name, p in kinds(3, 3, 30).items()}
    noise = np.random.default_rng(0).integers(256, size=(24, 20), dtype=np.uint8)
    write_folder(Path("new"), larger | {"stranger.png": noise})
    dlms("assign result/model.zarr new --out placed --folders")
    numbers = {kind_of(name): number for name, number in clusters("result").items()}
    expected = {name: numbers[kind_of(name)] for name in larger} | {"stranger.png": "none"}
    assert clusters("placed") == expected
    assert os.listdir("placed/clusters/none") == ["stranger.png"]
    assert dlms("assign result new") == Path("placed/clusters.csv").read_text()
    dlms("assign result new --out result --overwrite", "holds a clustering")
    assert [path.name for path in Path().rglob(".dlms*")] == [".dlms-links"]


@pytest.mark.parametrize("method", ["dlms", "trace-ratio", "dictionary"])
def test_fit_and_encode(dlms, rows, method, monkeypatch):
    monkeypatch.setattr(stores, "CHUNK_BYTES", 700)
    monkeypatch.setattr("dlms_dist.blocks.plan.BLOCK_ROWS", 50)
    options = "--atoms 9" if method == "dictionary" else "--pairs pairs.csv --components 4"
    dlms(f"fit rows.zarr --method {method} {options} --set tol=0.5")
    model = dlms_dist.load("model.zarr")
    assert model.tol == 0.5
    dlms("encode model.zarr rows.zarr")
    codes = getattr(model, "encode", model.transform)(rows[0])
    expected = codes if method == "trace-ratio" else codes.toarray()
    np.testing.assert_allclose(dlms_dist.open_store("codes.zarr")[:], expected, atol=1e-4)
    dlms("encode model.zarr rows.npy", "codes.zarr exists")
    dlms("encode model.zarr rows.npy --out rows.zarr --overwrite", "is not a dlms store")
    np.save("bad.npy", np.where(np.arange(240)[:, None] == 200, np.nan, rows[0]))
    dlms("encode model.zarr bad.npy --overwrite", "NaN in row 200")
    np.testing.assert_allclose(dlms_dist.open_store("codes.zarr")[:], expected, atol=1e-4)
    dlms("encode model.zarr bad.npy --out other.zarr", "NaN in row 200")
    assert not Path("other.zarr").exists()
    dlms("assign model.zarr rows.npy", "has no clusters")


def test_fit_reports_hiding(dlms):
    rng, n = np.random.default_rng(0), 400
    pose, person = rng.integers(2, size=n), rng.integers(4, size=n)
    np.save("x.npy", np.c_[6 * pose, 6 * np.eye(4)[person]] + rng.normal(size=(n, 5)))
    lines = [f"{row},p{pose[row]},who{person[row]}\n" for row in range(n - 20)]
    Path("labels.csv").write_text("".join(["item,label,Person\n", *lines]))
    out = dlms("fit x.npy --method duca --labels labels.csv --private person --components 1")
    utility, private = np.array(re.findall(r"([\d.]+)%", out), float).reshape(2, 3)
    assert min(utility[0], utility[1], private[0]) > 90
    assert private[1] < 45
    assert private[2] == pytest.approx(25, abs=8)
    assert dlms_dist.load("model.zarr").transform(np.zeros((1, 5))).shape == (1, 1)


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("cluster absent.zarr", "no folder, Zarr store or file at"),
        ("cluster pairs.csv", "as data, it must list images"),
        ("cluster rows.npy --pairs absent.csv", "no file at absent.csv"),
        ("cluster rows.npy --clusters 500", "more than the 240 items"),
        ("cluster rows.npy --features any", "are for a folder of images"),
        ("cluster rows.npy --folders", "an array has none"),
        ("cluster rows.npy --out pairs.csv", "is a file"),
        ("cluster rows.npy --previous .", "no results of"),
        ("fit rows.npy --method dca", "needs --labels"),
        ("fit rows.npy --method dictionary --pairs pairs.csv", "makes no use of --pairs"),
        ("fit rows.npy --method trace-ratio --atoms 5", "has no n_atoms"),
        ("fit rows.npy --out rows.zarr --overwrite", "is not a dlms model"),
        ("encode absent.zarr rows.npy", "no model at"),
        ("suggest rows.npy --count 99999", "at most 20,000"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(dlms, rows, command, error):
    before = snapshot(".")
    dlms(command, error)
    assert snapshot(".") == before


def test_a_misspelt_pair_is_reported_before_any_image_is_decoded(dlms, photos):
    Path("pairs.csv").write_text("a,b,relation\nkind0/1.png,kind2/14.pgn,same\n")
    dlms("cluster photos --pairs pairs.csv", "pairs.csv, line 2: .* did you mean 'kind2/14.png'")
    assert not Path("dlms-result").exists()


def test_absent_chunks(dlms, rows):
    shutil.rmtree("rows.zarr/c/1")
    dlms("fit rows.zarr", "missing chunk c/1/0 .*--absent fill")
    dlms("fit rows.zarr --absent fill")


@pytest.mark.parametrize("command", ["fit", "cluster"])
def test_ctrl_c_leaves_a_checkpoint_to_resume_from(dlms, rows, capsys, command):
    def interrupt(event):
        if isinstance(event, Iteration) and os.path.exists("state.zarr"):
            raise KeyboardInterrupt

    job = f"{command} rows.zarr --pairs pairs.csv --checkpoint state.zarr --out out"
    with listen(interrupt):
        assert main(job.split()) == 130
    assert capsys.readouterr().err == "dlms: interrupted; the same command resumes\n"
    assert not os.path.exists("out")
    dlms(f"{job} --seed 1", "checkpoint .* was made with other")
    dlms(job)
    dlms(f"{command} rows.zarr --pairs pairs.csv --out undisturbed")
    inside = "/model.zarr" * (command == "cluster")
    resumed, whole = (dlms_dist.load(name + inside) for name in ("out", "undisturbed"))
    np.testing.assert_array_equal(resumed.transform(rows[0]), whole.transform(rows[0]))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_ingest_resumes_after_a_signal(dlms, stop):
    write_folder(Path("."), {"large.png": pattern(0, shape=(700, 700))})
    os.mkdir("photos")
    for number in range(160):
        os.link("large.png", f"photos/{number}.png")
    with subprocess.Popen([*DLMS, "ingest", "photos", "store"]) as process:
        while process.poll() is None and not list(Path("store/plan/receipts").glob("*.json")):
            time.sleep(0.005)
        process.send_signal(stop)
    assert process.returncode == (130 if stop == signal.SIGTERM else -stop)
    dlms("fit store", "half-written")
    assert "holds 160 images" in dlms("ingest photos store")
    pixels = dlms_dist.open_store("store")[:]
    assert pixels.any()
    assert (pixels == pixels[0]).all()


def test_demo(tmp_path):
    run = subprocess.run([*DLMS, "demo"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    ours, plain = map(float, re.findall(r"(?:dlms cluster|k-means) +([\d.]+)%", run.stdout))
    assert ours > 90 > plain
    assert not list(tmp_path.iterdir())
