"""Pairs and labels files, as people save them."""

import csv
import io
import zipfile

import numpy as np
import openpyxl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from dlms_dist.io import tables
from dlms_dist.io.answers import read_clusters, read_labels, read_pairs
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
        'a,b,relation,note\n0,1,same,"two lines,\nof 3, or 4"\n1300,2,different,5" wide\n',
        'a;b;relation;note\n0;1;same;dim,"blurry\n1300;2;different;"x" or y\n',
        "a,b,Same person? (y/n)\n0,1,y\n1300,2,n\n7,8,NaN\n",
        "a,b,relation\n0,1,1\n1300,2,-1\n",
        "a,b,mismatch\n0,1,same\n1300,2,different\n",
        "0,1,2\n0,1,same\n1300,2,different\n",
        ",0,1,2\n0,0,1,same\n1,1300,2,different\n",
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
        ("a,b,mismatch\n0,1,yes", ROWS, "'yes' under 'mismatch' can be read both ways"),
        ("x,y,Distinct\n# round one\n0,1,TRUE", ROWS, "line 3: 'TRUE' under 'Distinct'"),
        (",,verschieden\n0,1,yes", ROWS, "under 'verschieden'"),
        ("a,b,same or different\n0,1,1", ROWS, "both ways"),
        ("a,b,match failed\n0,1,1", ROWS, "both ways"),
        ("a,b,!same\n0,1,1", ROWS, "both ways"),
        ("a,b,relation\n0,1,1\n2,3,0\n4,5,-1", ROWS, "line 4: -1 here and '0' on line 3"),
        ("0,1,-1.0\n2,3,no", ROWS, "line 1: -1 here and 'no' on line 2"),
        ("y,u,v\n1,5,0\n0,7,1", ROWS, "line 1, 'y,u,v', does not say which is which"),
        ("a,b,mismatch,note\n0,1,yes,dim", ROWS, "'a,b,mismatch,note', does not say"),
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


@pytest.mark.parametrize("n_rows", [9, 300, 20_000])
@pytest.mark.parametrize("later", ["", '"dark', '"dark"', '5"', '"'])
@pytest.mark.parametrize("form", ["{},1,different,{}", "{1};{0};1;different"])
def test_an_open_quote_is_refused_whatever_closes_it(save, n_rows, later, form):
    header = "a,b,relation,note" if "," in form else "note;a;b;relation"
    notes = {4: '"blurry', 5: later}
    lines = [form.format(row + 2, notes.get(row, "")) for row in range(n_rows)]
    with pytest.raises(ValueError, match=r"line 6: .*quote left open"):
        read_pairs([save("\n".join([header, *lines]))], RowNumbers(30_000))


def test_formulas_without_a_saved_value_are_refused_where_they_are_read(tmp_path):
    book = openpyxl.Workbook()
    for row in (["item", "label", "other"], [0, "cat", "=B2"], [1, "dog", "pet"]):
        book.active.append(row)
    book.save(path := tmp_path / "labels.xlsx")
    assert read_labels(path, ROWS) == {0: "cat", 1: "dog"}
    with pytest.raises(ValueError, match="line 2: the formula in column 3 has no saved value"):
        read_labels(path, ROWS, "other")


def test_formulas_give_their_saved_values_but_not_a_placeholder(tmp_path):
    with xlsxwriter.Workbook(draft := tmp_path / "draft.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["a", "b", "same"], [0, 1], [2, 3, 1], [4, 5], [6, 7]]):
            sheet.write_row(row, 0, cells)
        sheet.write_formula("C2", "=1*1", value=1)
        sheet.write_formula("C4", "=1-1")
        sheet.write_formula("C5", '=""', value="EMPTY")
    with pytest.raises(ValueError, match="line 4: the formula in column 3"):
        read_pairs([draft], ROWS)
    with zipfile.ZipFile(draft) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():  # as Excel saves it, once it has calculated
            part = old.read(name).replace(b' fullCalcOnLoad="1"', b"")
            new.writestr(name, part.replace(b"EMPTY", b""))
    assert pairs_in(tmp_path / "saved.xlsx", ROWS) == [(0, 1, True), (2, 3, True), (4, 5, False)]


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
        ("item,label\n0,#N/A", "spreadsheet's error"),
        ("klasse,zeile\n3,17\n4,18", "'klasse,zeile', does not say which is which"),
        ("label,weight\n3,0.5\n4,0.25", "does not say which is which"),
        ("0,1\n5,3\n6,4", "line 1, '0,1', does not say"),
        ('item,label\n0,"cat\n1,dog\n2,5"', "line 2: .*quote left open"),
        ("item,label\n0,", "holds no labels"),
    ],
)
def test_bad_labels(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_labels(save(text), ROWS)


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n5,cat\n6,dog",
        ",0,1\n0,5,cat\n1,6,dog",
        ",0\n5,cat\n6,dog",
        "0,1\n5,cat\n0,1\n6,dog",
        "Zeile,Tier\n5,cat\n6,dog",
        "Class,Row\ncat,5\ndog,6",
    ],
)
def test_headers_are_not_labels(save, text):
    assert read_labels(save(text), ROWS) == {5: "cat", 6: "dog"}


def labels_file(save, labels):
    lines = (f"{row},{as_cell(label, "'")}\n" for row, label in enumerate(labels))
    return save("item,label\n" + "".join(lines))


def test_only_the_listed_spellings_mean_unknown_and_unlike_labels_stay_apart(save):
    labels = ["Na", "Nan", "null", "None", "unknown", "x²", "x2", "Maße", "Masse", "1", "1.000"]
    labels += ["...", "-ve", "'-ve", "=1+1", "+", "@home", "'til", "#1", "#REF!", "-5"]
    path = labels_file(save, [*labels, "NA", "N/A", "NaN", "nan", "?", ""])
    assert read_labels(path, ROWS) == dict(enumerate(labels))


def test_spellings_of_one_label(save):
    spellings = ["Café 2b", "CAFE\u0301\xa0 2B", "café 2b.", "\uff43afé \uff12b"]
    assert set(read_labels(labels_file(save, spellings), ROWS).values()) == {"Café 2b"}


CLUSTERS = ["0,cat", "0,cat", "0,cat", "1,dog", "1,dog", "1,dog", "2,", "2,", "none,"]
BEFORE = {0: 0, 1: 0, 2: 0, 3: 1, 4: 1, 5: 1, 6: 2, 7: 2}
UNEDITED = ["cat"] * 3 + ["dog"] * 3 + ["cluster 2"] * 2 + [None]


def corrected(save, edits):
    lines = [f"{row},{edits.get(row, cells)}\n" for row, cells in enumerate(CLUSTERS)]
    return save("item,cluster,label\n" + "".join(lines))


@pytest.mark.parametrize("how", [{"earlier": BEFORE}, {"column": "cluster"}])
@pytest.mark.parametrize(
    ("edits", "changes"),
    [
        ({}, {}),
        ({0: "1,cat"}, {0: "dog"}),
        ({0: "1,dog"}, {0: "dog"}),
        ({0: "1.0,cat", 6: "0,", 8: "1,"}, {0: "dog", 6: "cat", 8: "dog"}),
        ({0: "2,cat"}, {0: "cluster 2"}),
        ({0: "7,cat"}, {0: "cluster 7"}),
        ({0: "7,fox"}, {0: "fox"}),
        ({0: "DOG,cat"}, {0: "DOG", 3: "DOG", 4: "DOG", 5: "DOG"}),
        ({0: "none,cat", 3: ",dog"}, {0: None, 3: None}),
        ({6: "2,owl", 7: "2,owl"}, {6: "owl", 7: "owl"}),
        ({3: "0,dog", 4: "0,dog", 5: "0,dog"}, {3: "cat", 4: "cat", 5: "cat"}),
    ],
)
def test_corrections_to_clusters_are_kept_beside_their_labels(save, how, edits, changes):
    found = read_labels(corrected(save, edits), ROWS, **how)
    assert [found.get(row) for row in range(9)] == [changes.get(*e) for e in enumerate(UNEDITED)]


@pytest.mark.parametrize(
    ("edits", "earlier"),
    [({0: "1,cat"}, None), ({0: "7,cat"}, None), ({0: "0,dog"}, BEFORE), ({0: "1,fox"}, BEFORE)],
)
def test_a_correction_that_may_be_in_either_column_is_refused(save, edits, earlier):
    path = corrected(save, edits)
    with pytest.raises(ValueError, match="--column cluster or --column label"):
        read_labels(path, ROWS, earlier=earlier)
    assert read_labels(path, ROWS, "label")[0] == edits[0][2:]


def test_a_cluster_without_a_label_takes_no_other_clusters(save):
    found = read_labels(save("item,cluster,label\n0,0,cluster 1\n1,1,\n2,2,1"), ROWS)
    assert len(set(found.values())) == 3


def test_cluster_numbers_are_read_for_the_items_that_remain(save):
    assert read_clusters(corrected(save, {}), RowNumbers(5)) == {0: 0, 1: 0, 2: 0, 3: 1, 4: 1}
    assert read_clusters(corrected(save, {}), ROWS) == BEFORE


def test_labels_make_few_pairs_and_yield_to_the_users_own():
    known = np.arange(3000) % 4 - 1
    pairs = with_labels(check_pairs(None, [[1, 5]], 3000), known)
    assert 3000 < len(pairs) <= 4 * 3000
    assert (known[pairs.links] >= 0).all()
    agree = known[pairs.links[:, 0]] == known[pairs.links[:, 1]]
    assert pairs.links[agree != pairs.same].tolist() == [[1, 5]]
