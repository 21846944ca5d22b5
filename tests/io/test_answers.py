"""Pairs and labels files, as people save them."""

import csv
import io

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlms_dist.io import tables
from dlms_dist.io.answers import read_labels, read_pairs
from dlms_dist.io.items import FileNames, RowNumbers, as_cell
from dlms_dist.solvers.common.pairs import check_pairs
from dlms_dist.workflows.evidence import with_labels

NAMES = ["cats/1.jpg", "cats/Café.png", "dogs/1.jpg", "dogs/rex, asleep.JPG", "top.webp"]
FILES = FileNames(NAMES, "/home/me/photos")
ROWS = RowNumbers(2000)


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8", name="table.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def pairs_in(path, items):
    answers = read_pairs([path], items)
    return [(*link, same) for link, same in zip(answers.links.tolist(), answers.same, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "a,b,relation\n0,1,same\n1300,2,different\n",
        "0,1,same\n1300,2,different",
        "A;B;Relation\r\n0;1;SAME\r\n1300;2;Different\r\n",
        "a\tb\trelation\r0\t1\tyes\r1300\t2\tno\r",
        "a,b,relation\r\r\n0,1,1\r\r\n1300,2,0\r\r\n",
        "sep=;\nPairs, marked on Monday\n\n;;\na;b;relation\n\n0;1;must\n;;\n1300;2;cannot\n",
        "My pairs\nerstes,zweites,Antwort\n0,1,must-link\n1300,2,Cannot Link\n",
        ",a,b,relation\n0,0,1,True\n1,1300,2,False\n",
        "Same?,Image 2,note,Image 1\ny,1,sure,0\nn,2,,1300\n",
        '"a", "b", "relation"\n "0", " 1 ", "same"\n1300.0, 2.0, different \n',
        "# a b relation\n0.000000e+00 1.000000e+00 1.000000e+00\n1.3e+03 2E+00 0.000000e+00\n",
        ",,,\n,0,1,same\n,1300,2,different\n",
        "a,b,relation\n0,1,same\n# round two\na,b,relation\n1300,2,different\n",
    ],
)
def test_dialects_give_the_same_pairs(save, text):
    assert pairs_in(save(text), ROWS) == [(0, 1, True), (2, 1300, False)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(save, encoding):
    path = save("a,b,relation\ncats/1.jpg,cats/Café.png,same\n", encoding)
    assert pairs_in(path, FILES) == [(0, 1, True)]


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Ask again about the blurred ones"])
    sheet = book.create_sheet("Pairs")
    for row in (["Pairs"], [], [None, "A", "B", "Relation"], [None, 0, 1.0, True], [None, 5, 2, 0]):
        sheet.append(row)
    book.save(path := tmp_path / "pairs.xlsx")
    assert pairs_in(path, ROWS) == [(0, 1, True), (2, 5, False)]
    with pytest.raises(ValueError, match=r"sheet 'Pairs'\), line 5: '5' is out of range"):
        read_pairs([path], RowNumbers(5))
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ValueError, match="both have such a table"):
        read_pairs([path], ROWS)


@pytest.mark.parametrize(
    ("cell", "place"),
    [
        ("dogs\\1.jpg", 2),
        (" ./DOGS/1.JPG ", 2),
        ("C:\\Users\\me\\Photos\\dogs\\1.jpg", 2),
        ("photos/top.webp", 4),
        ("cafe\u0301.png", 1),
        ("rex, asleep", 3),
        ("'top.webp", 4),
    ],
)
def test_spellings_of_a_path(cell, place):
    assert FILES.find(cell) == place


def test_exact_spelling_tells_apart_files_that_differ_in_case():
    files = FileNames(["x/a.jpg", "x/A.jpg"], "photos")
    assert [files.find("x\\a.jpg"), files.find("x/A.jpg")] == [0, 1]
    with pytest.raises(LookupError):
        files.find("x/a.JPG")


@pytest.mark.parametrize(
    ("text", "items", "message"),
    [
        ("a,b,relation\n\ncats/1.jpg,dogs/l.jpg,same", FILES, "line 3: .* mean 'dogs/1.jpg'"),
        ("cat/1.jpg,top.webp,same\ncats/1.jpg,top.webp,same", FILES, "line 1: no file"),
        ("a,b,relation\nbirds/top.webp,dogs/1.jpg,same", FILES, "line 2: no file"),
        ("a,b,relation\n1.jpg,top.webp,same", FILES, "could be 'cats/1.jpg' or 'dogs/1.jpg'"),
        ("0,1,sme\n2,3,same", ROWS, "line 1: 'sme' is not same/different"),
        ("a,b,relation\n0,2000,same", ROWS, "line 2: '2000' is out of range.* 0 to 1999"),
        ("a,b,relation\n0,-1,same", ROWS, "'-1' is out of range"),
        ("a,b,relation\n0,1.5,same", ROWS, "'1.5' is not a whole number"),
        ("a;b;relation\n0;1.000;same", ROWS, "'1.000' is not a whole number"),
        ("a,b,relation\n#REF!,1,same", ROWS, "line 2: '#REF!'"),
        ("a,b,relation\n,1,same", ROWS, "line 2: an item is missing"),
        ("a,b,relation\n3,3,different", ROWS, "line 2: '3' cannot differ from itself"),
        ("a,b,different\n0,1,yes", ROWS, "can be read both ways"),
        ("a,b\n0,1", ROWS, "no table with the columns a, b, relation"),
        ("a,b,relation\n0,1,\n", ROWS, "line 2: this pair has no answer"),
        ("0,5,1,same", ROWS, "no table"),
        ("", ROWS, "no table"),
        ("\x89PNG\0\0\0\r\0\x01\x81\x8d", ROWS, "not text|no table"),
        ("PK\3\4 cut short", ROWS, "as an .xlsx workbook"),
    ],
)
def test_errors_name_the_line_and_the_cause(save, text, items, message):
    with pytest.raises(ValueError, match=message):
        read_pairs([save(text)], items)


def test_several_files(save):
    first = save("a,b,relation\n0,1,same\n2,3,\n4,5,skip\n", name="first.csv")
    answers = read_pairs([first, save("7,6,no", name="second.csv")], ROWS)
    assert answers.links.tolist() == [[0, 1], [6, 7]]
    assert "left out 2 of 3 pairs that have no answer" in answers.notes[0]
    with pytest.raises(ValueError, match=r"same in .*first.csv, line 2 but .*third.csv, line 1"):
        read_pairs([first, save("1,0,different", name="third.csv")], ROWS)


def test_a_file_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 5)
    with pytest.raises(ValueError, match="larger than the limit"):
        read_pairs([save("0,1,same")], ROWS)


_PARTS = st.sampled_from([*"=+-@#'\",; \t\n\\<>&aAé猫й1", "\udce9"])


@given(st.lists(st.lists(_PARTS, max_size=5).map("".join), min_size=2, max_size=6, unique=True))
def test_written_names_are_text_and_are_read_back(tmp_path_factory, stems):
    names = [f"{stem}.jpg" for stem in stems]
    text = "a,b,relation\n" + "".join(f"{as_cell(n)},{as_cell(names[0])},same\n" for n in names)
    for row in csv.reader(io.StringIO(text, newline="")):
        assert len(row) == 3
        assert not row[0].lstrip().startswith(tuple("=+-@"))
    path = tmp_path_factory.mktemp("names") / "pairs.csv"
    path.write_bytes(text.encode())
    assert pairs_in(path, FileNames(names, "photos")) == [(0, i, True) for i in range(len(names))]


def test_labels(save):
    path = save("Faces\nItem;Label;Person\n0;Left;a\n1; left ;A\n2;;b\n3;N/A;b\n4;7.0;b\n5;7;b\n")
    assert read_labels(path, ROWS) == {0: "Left", 1: "Left", 4: "7.0", 5: "7.0"}
    assert read_labels(path, ROWS, "person") == {0: "a", 1: "A", 2: "b", 3: "b", 4: "b", 5: "b"}
    with pytest.raises(ValueError, match="no table with the columns item, age"):
        read_labels(path, ROWS, "age")
    assert read_labels(save("item,cluster\n0,none\n1,4"), ROWS) == {1: "4"}
    assert read_labels(save("item,label\n0,none"), ROWS) == {0: "none"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,label\n0,cat\n0,dog", "line 3: '0' is 'dog' here but 'cat' on line 2"),
        ("item,label\n0,Smith, Ann", "line 2: more cells"),
        ("item,label\n0,0\n1,-1", "line 3: -1 may be a class or mean unknown"),
        ("item,label\n0,#REF!", "spreadsheet's error"),
        ("item,pose,identity\n0,left,ann", "no table with the columns item, label"),
        ("item,label\n0,", "holds no labels"),
    ],
)
def test_bad_labels(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_labels(save(text), ROWS)


def test_labels_make_few_pairs_and_yield_to_the_users_own():
    known = np.arange(3000) % 4 - 1
    pairs = with_labels(check_pairs(None, [[1, 5]], 3000), known)
    assert 3000 < len(pairs) <= 4 * 3000
    assert (known[pairs.links] >= 0).all()
    agree = known[pairs.links[:, 0]] == known[pairs.links[:, 1]]
    assert pairs.links[agree != pairs.same].tolist() == [[1, 5]]
