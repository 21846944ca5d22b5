"""Answers as people have them: Python's objects, groups, examples and Label Studio's exports."""

import csv
import json
import os
import shutil
from itertools import combinations
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dlms_dist.io.answers import read_labels, read_pairs
from dlms_dist.io.items import FileNames, RowNumbers
from dlms_dist.workflows.collection import find_source
from dlms_dist.workflows.request import Given
from tests.pictures import pattern, write_folder

NAMES = ["1.jpg", "2.jpg", "cats/cat 1.jpg", "cats/cat (2).jpg", "dogs/Ärger.jpg", "dogs/rex.jpg"]
FILES = FileNames(NAMES, "/home/photos")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(data=None, **answers):
    return Given.of(**answers).read(find_source(np.zeros((6, 2)) if data is None else data))


def triples(answers):
    pairs = zip(answers.links.tolist(), answers.same.tolist(), strict=True)
    return sorted((a, b, same) for (a, b), same in pairs)


PAIRS = pd.DataFrame({"a": [0, 3, 4], "b": [1, 2, 5], "relation": ["same", "different", None]})


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS,
        PAIRS[["relation", "b", "a"]].astype({"a": float, "relation": "category"}),
        PAIRS.assign(relation=pd.array([True, False, None], "boolean")),
        PAIRS.set_axis(["mine", "yours", "verdict"], axis=1),
        PAIRS.set_index(["a", "b"]),
        pl.from_pandas(PAIRS),
        dd.from_pandas(PAIRS, 2),
        PAIRS.to_dict("records"),
        [PAIRS[:1], [(3, 2, False)]],
        [(0, 1, True), (3, 2, np.False_), (4, 5, None)],
        zip([0, 3], [1, 2], ["same", "different"], strict=True),
        np.array([[0, 1, 1], [3, 2, 0]]),
    ],
)
def test_pairs_in_memory(pairs):
    assert triples(read(pairs=pairs).answers) == [(0, 1, True), (2, 3, False)]


def test_pairs_in_parquet_and_json():
    PAIRS.to_parquet("pairs.parquet")
    PAIRS.to_json("pairs.json", orient="records")
    for name in ("pairs.parquet", "pairs.json"):
        assert triples(read(pairs=Path(name)).answers) == [(0, 1, True), (2, 3, False)]
        Path(name).write_bytes(Path(name).read_bytes()[:-9])
        with pytest.raises(ValueError, match=f"cannot read {name}"):
            read(pairs=name)


@pytest.mark.parametrize(
    "labels",
    [
        {1: "cat", 4: "dog", 5: None},
        [(1, "cat"), (4, "dog")],
        [None, "cat", -1, np.nan, "dog", None],
        pd.Series(["dog", "cat"], [4, 1]),
        pd.DataFrame({"label": ["cat", "dog"], "item": [1, 4], "other": 0}),
    ],
)
def test_labels_in_memory(labels):
    assert read(labels=labels).labels == {1: "cat", 4: "dog"}


def test_minus_one_is_unknown_as_in_scikit_learn():
    assert read(labels=np.array([0, -1, 1, -1, -1, 0])).labels == {0: "0", 2: "1", 5: "0"}
    table = pd.DataFrame({"item": [0, 1, 2], "cluster": [0, -1, 1], "confidence": 1.0})
    assert read(labels=table).labels == {0: "0", 2: "1"}


@pytest.mark.parametrize(
    ("answers", "error"),
    [
        ({"pairs": [(0, 9, True)]}, "pairs, row 0: '9' is out of range"),
        ({"pairs": [PAIRS, [(1, 0, False)]]}, r"same in pairs\[0\], row 0 .* pairs\[1\], row 0"),
        ({"pairs": PAIRS[["a", "b"]]}, "needs the columns a, b, relation, and has a, b"),
        ({"pairs": [0, 1, True]}, r"row 0: expected \(a, b, relation\)"),
        ({"pairs": 5}, "must be a file, a data frame or a list"),
        ({"labels": ["cat"]}, "one for each of the 6 rows"),
        ({"groups": [[0, 1], [2, 7]]}, "groups, row 1: '7' is out of range"),
        ({"groups": [[0, 1, 2]], "pairs": [(2, 0, False)]}, "same in groups, row 0 but different"),
    ],
)
def test_mistakes_in_memory(answers, error):
    with pytest.raises((ValueError, TypeError), match=error):
        read(**answers)


GROUPED = [(0, 2, True), (0, 3, True), (2, 3, True), (4, 5, True)]


@pytest.mark.parametrize(
    "text",
    [
        "1.jpg,cat 1.jpg,cat (2).jpg\nÄrger.jpg,rex.jpg\n",
        "Mine\r\n\r\n1.jpg;cat 1.jpg;cat (2).jpg\r\n# sure\r\nÄrger.jpg;rex.jpg;\r\n2.jpg;;\r\n",
        '1.jpg "cat 1.jpg" "cat (2).jpg"\nÄrger rex',
        "1.jpg\ncats/cat 1.jpg\ncats/cat (2).jpg\n\n\ndogs/Ärger.jpg\ndogs/rex.jpg\n",
        "Group,File\n1,1.jpg\n2,rex.jpg\n1,cat 1.jpg\n,2.jpg\n2,Ärger.jpg\n1,cat (2).jpg\n",
    ],
)
def test_files_of_groups(text):
    Path("groups.txt").write_text(text, encoding="utf-8", newline="")
    assert triples(read_pairs([], FILES, ["groups.txt"])) == GROUPED


def test_groups_in_other_forms():
    groups = [[0, 2, 3], [4, 5]]
    Path("groups.json").write_text(json.dumps(groups))
    book = openpyxl.Workbook()
    for group in groups:
        book.active.append(group)
    book.save("groups.xlsx")
    frame = pd.DataFrame({"item": [0, 4, 2, 5, 3], "group": list("xyxyx")})
    for form in (groups, list(map(set, groups)), frame, "groups.json", ["groups.xlsx"]):
        assert triples(read(groups=form).answers) == GROUPED


def test_a_misspelt_first_group_is_no_title():
    Path("groups.csv").write_text("ct 1.jpg,ct (2).jpg\nÄrger.jpg,rex.jpg\n", encoding="utf-8")
    with pytest.raises(ValueError, match=r"line 1: .*did you mean 'cats/cat 1\.jpg'"):
        read_pairs([], FILES, ["groups.csv"])


@given(st.lists(st.integers(0, 39), min_size=2, max_size=40))
def test_a_group_is_joined_by_few_pairs(group):
    links = read(np.zeros((40, 2)), groups=[group]).answers.links
    members = sorted(set(group))
    assert len(np.unique(links, axis=0)) == len(links) <= 3 * len(members)
    if len(members) <= 7:
        assert sorted(map(tuple, links.tolist())) == list(combinations(members, 2))
    graph = coo_array((np.ones(len(links)), links.T), shape=(40, 40))
    assert connected_components(graph, directed=False)[0] == 41 - len(members)


def test_a_folder_of_examples():
    write_folder(Path("photos"), {f"{n}.png": pattern(0, n) for n in range(6)})
    write_folder(Path("examples"), {"cat/4.png": pattern(1), "loose.png": pattern(2)})
    os.makedirs("examples/dog/old")
    shutil.copy("photos/0.png", "examples/cat/Copy of 0.png")
    shutil.copy("photos/1.png", "examples/dog/old/5.png")
    os.symlink("../../photos/2.png", "examples/dog/link.png")
    Path("examples/dog/.DS_Store").touch()
    tables = read("photos", labels="examples")
    assert tables.labels == {0: "cat", 1: "dog", 2: "dog"}
    loose, strangers = tables.answers.notes
    assert "1 examples that are in no subfolder, such as 'loose.png'" in loose
    assert "1 examples that are not in the collection, such as 'cat/4.png'" in strangers

    assert read("examples", labels="examples").labels == dict(enumerate(["cat"] * 2 + ["dog"] * 2))
    shutil.copy("photos/0.png", "examples/dog")
    with pytest.raises(ValueError, match=r"are both '0\.png', under two labels"):
        read("photos", labels="examples")
    with pytest.raises(ValueError, match="has no subfolders of examples"):
        read("photos", labels="photos")
    write_folder(Path("others"), {"cat/1.png": pattern(3)})
    with pytest.raises(ValueError, match=r"none of the examples .* 'cat/1\.png'"):
        read("photos", labels="others")


ADDRESSES = {
    "/data/upload/3/8f1c2a9b-cat%201.jpg": "cat",
    "/data/upload/3/0a1b2c3d-cat_2.jpg": "cat",
    "/data/local-files/?d=photos/dogs/%C3%84rger.jpg": "dog",
    "http://localhost:8080/data/upload/12/ffffffff-rex.jpg": "dog",
}
LABELLED = {2: "cat", 3: "cat", 4: "dog", 5: "dog"}


def export(tasks, control="choice"):
    """Label Studio's three exports of tasks, each of which is its data and its choices."""
    full, flat = [], []
    for number, (data, choices) in enumerate(tasks, start=1):
        result = {"from_name": control, "type": "choices", "value": {"choices": choices}}
        annotations = [
            {"id": 90 + number, "was_cancelled": False, "result": [result] * bool(choices)},
            {"id": 50, "was_cancelled": True, "result": [result | {"value": {"choices": ["no"]}}]},
        ]
        full.append({"id": number, "data": data, "annotations": annotations, "predictions": []})
        answer = {"choices": choices} if choices[1:] else "".join(choices)
        own = {"annotator": 1, "annotation_id": 90 + number, "lead_time": 2.5, "id": number}
        flat.append(data | own | {control: answer, "created_at": "2026-01-01T10:00:00Z"})
    Path("full.json").write_text(json.dumps(full))
    Path("min.json").write_text(json.dumps(flat))
    with open("export.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, sorted(flat[0]), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for row in flat:
            writer.writerow(
                {k: json.dumps(v) if isinstance(v, dict) else v for k, v in row.items()}
            )
    return ["export.csv", "full.json", "min.json"]


@pytest.mark.parametrize(("key", "control"), [("image", "choice"), ("scan", "animal")])
def test_label_studios_labels(key, control):
    tasks = [({key: address}, [label]) for address, label in ADDRESSES.items()]
    for name in export([*tasks, ({key: "/data/upload/3/12345678-1.jpg"}, [])], control):
        assert read_labels(name, FILES) == read_labels(name, FILES, control) == LABELLED


@pytest.mark.parametrize("keys", [("image1", "image2"), ("before", "after")])
def test_label_studios_pairs(keys):
    a, b, c, _ = ADDRESSES
    tasks = [((a, b), ["Same"]), ((a, c), ["Different"])]
    for name in export([(dict(zip(keys, pair, strict=True)), word) for pair, word in tasks]):
        assert triples(read_pairs([name], FILES)) == [(2, 3, True), (2, 4, False)]


def test_a_tasks_id_is_never_taken_for_a_row():
    for name in export([({"image": address}, ["cat"]) for address in ADDRESSES]):
        with pytest.raises(ValueError, match="is not a whole number"):
            read_labels(name, RowNumbers(9))


def test_label_studios_mistakes():
    address = next(iter(ADDRESSES))
    for name in export([({"image": address}, ["cat", "dog"])]):
        with pytest.raises(ValueError, match=f"{name}, .* is not one choice"):
            read_labels(name, FILES)
    for name in export([({"image": address, "camera": "x"}, ["cat"])], "animal"):
        with pytest.raises(ValueError, match=r"any of .*camera.* --column"):
            read_labels(name, FILES)
    twins = FileNames(["a/cat 2.jpg", "b/cat_2.jpg"], "photos")
    with pytest.raises(ValueError, match=r"could be 'a/cat 2\.jpg' or 'b/cat_2\.jpg'"):
        read_labels(export([({"image": list(ADDRESSES)[1]}, ["cat"])])[0], twins)


def test_an_id_beside_a_name():
    Path("labels.csv").write_text("id,image,label\n1,rex.jpg,dog\n2,cat 1.jpg,cat\n")
    assert read_labels("labels.csv", FILES) == {5: "dog", 2: "cat"}
    assert read_labels("labels.csv", RowNumbers(3)) == {1: "dog", 2: "cat"}
