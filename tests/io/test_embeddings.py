"""Rows with ids, from Parquet, data frames and NumPy's files."""

import json
import os

import dask
import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlms_dist.io.containers import pages, parquet
from dlms_dist.io.ids import Ids
from dlms_dist.io.options import DataOptions
from dlms_dist.io.records import read_record, write_record
from dlms_dist.workflows.collection import Description, find_source
from tests.containers import found, lists, opened, rows_of, write_npy_shards, write_parquet

X = np.random.default_rng(0).normal(size=(90, 6)).astype(np.float32)
IDS = [f"{7 * row:05}" for row in range(90)]
TEXTS = [f"text {row},\n<b>second</b> line" for row in range(90)]
WIDE = {f"f{column}": X[:, column].copy() for column in range(6)}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield


def frame(**more):
    return pd.DataFrame({"id": IDS, "embedding": list(X), "text": TEXTS} | more)


def saved(write, name, *arguments, **options):
    write(name, *arguments, **options)
    return name


FORMS = {
    "parquet": lambda at: saved(frame().to_parquet, "a.parquet"),
    "groups": lambda at: saved(frame().to_parquet, "a.parquet", row_group_size=7),
    "indexed": lambda at: saved(frame().set_index("id").rename_axis("sku").to_parquet, "a.parquet"),
    "by polars": lambda at: saved(
        pl.DataFrame(frame().to_dict("list") | {"embedding": X}).write_parquet, "a.parquet"
    ),
    "folder": lambda at: write_parquet(
        at / "a.parquet", {"id": IDS, "e": lists(X), "text": TEXTS}, 4
    ),
    "wide": lambda at: write_parquet(at / "a", WIDE | {"text": TEXTS, "image_id": IDS}, 3),
    "tensors": lambda at: write_parquet(
        at / "a.parquet",
        {"id": IDS, "e": pa.FixedShapeTensorArray.from_numpy_ndarray(X), "text": TEXTS},
    ),
    "pandas": lambda at: frame(label=np.arange(90) % 3),
    "pandas, wide": lambda at: pd.DataFrame(X, index=IDS).assign(text=TEXTS),
    "polars": lambda at: pl.DataFrame({"id": IDS, "embedding": X, "text": TEXTS}),
    "polars, wide": lambda at: pl.DataFrame({"id": IDS, "text": TEXTS} | WIDE),
    "arrow": lambda at: pa.table({"id": IDS, "embedding": lists(X), "text": TEXTS}),
    "dask": lambda at: dd.from_pandas(frame(), npartitions=4),
    "dask, wide": lambda at: dd.from_pandas(
        pd.DataFrame(WIDE | {"text": TEXTS}, pd.Index(IDS, name="sku")), 3
    ),
    "npz": lambda at: saved(np.savez, "a.npz", rows=X, ids=IDS, text=TEXTS, labels=X[:, 0] > 0),
    "packed npz": lambda at: saved(np.savez_compressed, "a.npz", rows=X, ids=IDS, text=TEXTS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_table_gives_its_rows_ids_and_texts(form, tmp_path):
    collection = opened(FORMS[form](tmp_path), text_column="text")
    np.testing.assert_array_equal(rows_of(collection), X, strict=True)
    np.testing.assert_array_equal(collection.data.blocks.take("some", [2, 3, 88]), X[[2, 3, 88]])
    assert collection.keys.tolist() == collection.items == IDS
    assert collection.texts([80, 3, 80]) == [TEXTS[80], TEXTS[3], TEXTS[80]]
    assert collection.pictures([0], 32) is None


def test_every_container_is_cut_into_the_same_blocks(tmp_path):
    """Which is what makes every sum, and so every result, the same to the bit."""
    rows = np.random.default_rng(0).normal(size=(9001, 256)).astype(np.float32)
    table = write_parquet(tmp_path / "table", {"e": lists(rows)}, 3, row_group_size=700)
    shards = write_npy_shards(tmp_path / "shards", rows, 7)
    plan = opened(rows).data.plan
    assert len(plan.edges) > 2
    for data in (table, shards, dd.read_parquet(table)):
        collection = opened(data)
        assert collection.data.plan == plan and collection.items is None
        np.testing.assert_array_equal(rows_of(collection), rows)


@given(st.data())
def test_any_rows_of_any_parquet_layout(tmp_path_factory, data):
    draw, path = data.draw, tmp_path_factory.mktemp("layout") / "a.parquet"
    n, width = draw(st.integers(1, 900)), draw(st.sampled_from([2, 5, 32]))
    dtype = draw(st.sampled_from(["float16", "float32", "float64", "uint8"]))
    rng = np.random.default_rng(n)
    rows = rng.integers(draw(st.sampled_from([3, 255])), size=(n, width)).astype(dtype)
    is_wide = draw(st.booleans())
    write_parquet(
        path,
        {f"f.{c}": rows[:, c].copy() for c in range(width)} if is_wide else {"e": lists(rows)},
        row_group_size=draw(st.sampled_from([40, 333, 1000])),
        data_page_size=draw(st.sampled_from([50, 400])),
        write_batch_size=draw(st.sampled_from([7, 64])),
        dictionary_pagesize_limit=draw(st.sampled_from([100, 10**6])),
        use_dictionary=draw(st.booleans()),
        data_page_version=draw(st.sampled_from(["1.0", "2.0"])),
        compression=draw(st.sampled_from(["none", "snappy", "zstd"])),
        write_page_index=draw(st.booleans()),
        write_page_checksum=draw(st.booleans()),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "_BATCH_BYTES", draw(st.sampled_from([64, 1000])))
        array = found(path).array
        for wanted in (np.s_[:], np.s_[n // 2 :], np.s_[n - 1 :], rng.integers(n, size=9)):
            np.testing.assert_array_equal(array[wanted], rows[wanted], strict=True)


@pytest.mark.parametrize("writer", ["pyarrow", "polars"])
def test_the_end_of_a_tall_row_group_is_read_without_its_start(writer, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(12_000, 300)).astype(np.float32)
    if writer == "polars":
        pl.DataFrame({"e": rows}).write_parquet("a.parquet")
    else:
        write_parquet("a.parquet", {"e": lists(rows)})
    assert pq.read_metadata("a.parquet").num_row_groups == 1
    array, read, sizes = found("a.parquet").array, pages.Spliced.read, []
    monkeypatch.setattr(pages.Spliced, "read", lambda *a: sizes.append(len(r := read(*a))) or r)
    np.testing.assert_array_equal(array[11_000:], rows[11_000:])
    assert 0 < sum(sizes) < rows.nbytes / 4


@pytest.mark.parametrize(
    ("vector", "problem"),
    [
        (None, r"'e' has no vector in row 25 of .*part-10.parquet \(id '00490'\)"),
        ([1.0] * 5, r"vector of 5 values in row 25 of .*part-10.parquet \(id '00490'\)"),
        ([1.0] * 5 + [None], r"'e' has no value in row 25 of .*part-10.parquet"),
        ([1.0] * 5 + [np.inf], r"infinity in row 25 of .*part-10.parquet \(id '00490'\), column 5"),
    ],
)
def test_a_faulty_vector_is_refused_by_its_file_row_and_id(vector, problem, tmp_path):
    vectors = X.tolist()
    vectors[70] = vector
    with pytest.raises(ValueError, match=problem):
        rows_of(opened(write_parquet(tmp_path / "a", {"id": IDS, "e": vectors}, 2)))
    table = pd.DataFrame({"id": IDS, "e": vectors})
    for data in (table, dd.from_pandas(table, 2)):
        with pytest.raises(ValueError, match=r"\(id '00490'\)|infinity in row 70"):
            rows_of(opened(data))


def test_ragged_rows_that_even_out_are_blamed_and_not_the_pages_after_them(monkeypatch):
    vectors = X.tolist()
    vectors[10], vectors[85] = vectors[10][:3], vectors[85] + [0.0] * 3
    options = {"data_page_size": 50, "write_batch_size": 3, "data_page_version": "1.0"}
    write_parquet("a.parquet", {"e": vectors}, **options)
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 100)
    with pytest.raises(ValueError, match="vector of 3 values in row 10 "):
        found("a.parquet").array[80:]


@pytest.mark.parametrize("kind", ["npy", "parquet"])
def test_a_shard_that_is_cut_unlike_or_changed_is_named(kind, tmp_path):
    def write(name, rows):
        if kind == "npy":
            return write_npy_shards(tmp_path / name, rows, 3)
        return write_parquet(tmp_path / name, {"e": lists(rows)}, 3)

    (path,), (narrow,) = write("a", X).glob("*10.*"), write("b", X[:, :5]).glob("*10.*")
    collection = opened("a")
    os.utime(path, (0, 0))
    with pytest.raises(OSError, match=f"{path} has changed"):
        rows_of(collection)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{path} is (cut short|not a whole)"):
        found("a")
    narrow.replace(path)
    with pytest.raises(ValueError, match=rf"{path} has rows of shape \(5,\)"):
        found("a")
    path.unlink()
    path.symlink_to("gone")
    with pytest.raises(OSError, match=f"{path.name}.*broken link"):
        found("a")


def test_a_damaged_page_is_refused_by_its_file(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", {"e": lists(X)}, write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[500] ^= 1
    path.write_bytes(content)
    with pytest.raises((OSError, ValueError), match=r"a\.parquet.*CRC"):
        rows_of(opened(path))


def test_npy_shards_of_any_layout(tmp_path):
    (tmp_path / "a").mkdir()
    for number, part in enumerate(
        [np.asfortranarray(X[:30]), X[30:60].astype(">f4"), X[:0], X[60:]]
    ):
        np.save(f"a/{number}.npy", part)
    with pytest.raises(ValueError, match=r"ids\.npy must hold numbers .* give the file to --ids"):
        found(saved(np.save, "a/ids.npy", IDS)[0])
    collection = opened("a", ids="a/ids.npy")
    np.testing.assert_array_equal(rows_of(collection), X, strict=True)
    assert collection.items == IDS


def write_workbook(name, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(name)


def write_text(name, text, encoding="utf-8"):
    with open(name, "w", encoding=encoding, newline="") as file:
        file.write(text)


ID_FILES = {
    "list": lambda: IDS,
    "series": lambda: pd.Series(IDS, dtype="category"),
    "lines": lambda: saved(write_text, "i.txt", "\r\n".join(IDS) + "\r\n\r\n", "utf-16"),
    "column": lambda: saved(write_text, "i.csv", '"\n"'.join(['"ID', *IDS]) + '"', "utf-8-sig"),
    "table": lambda: saved(frame()[["text", "id"]].to_csv, "i.csv", sep=";"),
    "workbook": lambda: saved(write_workbook, "i.xlsx", [["Our items"], ["id"], *zip(IDS)]),
    "json": lambda: saved(write_text, "i.json", json.dumps(IDS)),
    "npy": lambda: saved(np.save, "i.npy", IDS),
    "parquet": lambda: saved(frame()[["id", "text"]].to_parquet, "i.parquet"),
}


@pytest.mark.parametrize("form", ID_FILES)
def test_ids_for_a_plain_array_keep_their_zeros_and_are_recorded(form):
    np.save("a.npy", X)
    text = "text" if form in ("table", "parquet") else None
    source = found("a.npy", ids=ID_FILES[form](), text_column=text)
    write_record("record", "job", source.description.record())
    earlier = Description.restore(read_record("record", "job"))
    again = find_source(earlier.location, earlier=earlier).open("", overwrite=False)
    assert source.names == again.items == IDS
    assert again.texts([4]) == (text and [TEXTS[4]])
    np.save("b.npy", X)
    assert find_source("b.npy", earlier=earlier).names is None


def test_ids_keep_their_type():
    numbers = 2**62 + np.arange(90)
    write_text("i.txt", "\n".join(map(str, numbers)))
    for data, options in [(frame(id=numbers), {}), (X, {"ids": "i.txt"})]:
        np.testing.assert_array_equal(opened(data, **options).keys, numbers, strict=True)
    shuffled = frame().drop(columns="id").sample(frac=1, random_state=0)
    assert found(shuffled).ids.tolist() == shuffled.index.tolist()
    assert found(frame(id=np.arange(90.0))).ids.dtype == np.int64
    assert found(frame(), id_column="none").ids is None


@pytest.mark.parametrize(
    ("ids", "problem"),
    [
        ([*IDS[:-1], IDS[3]], "the id '00021' twice: in row 3 and row 89"),
        ([*IDS[:-1], None], "no id in row 89"),
        ([*IDS[:-1], " "], "blank .* id in row 89"),
        ([*IDS[:-1], 3], "all whole numbers or all text"),
        (np.linspace(0, 1, 90), "whole numbers or text to serve as ids, got double"),
        (IDS[1:], "89 ids, .* has 90 rows"),
    ],
)
def test_faulty_ids_are_refused(ids, problem):
    with pytest.raises(ValueError, match=problem):
        found(X, ids=ids)


def test_a_repeated_id_names_both_files(tmp_path):
    folder = write_parquet(tmp_path / "a", {"id": [*IDS[:-1], IDS[3]], "e": lists(X)}, 2)
    with pytest.raises(ValueError, match=r"row 3 of .*part-9.* and row 44 of .*part-10"):
        found(folder)


def test_an_id_in_a_table_of_answers_must_be_spelt_as_it_is():
    texts, numbers = Ids(["007", "7.0", "A", "=x"]), Ids(["7", "-2"], numeric=True)
    assert [texts.find(cell) for cell in (" 007", "'007", "7.0", "'=x")] == [0, 0, 1, 3]
    assert [numbers.find(cell) for cell in ("7", "7.0", "7,00", "'-2")] == [0, 0, 0, 1]
    for items, cell in [(texts, "7"), (texts, "a"), (numbers, "7.000"), (numbers, "1")]:
        with pytest.raises(LookupError):
            items.find(cell)
    assert "did you mean '007'? A spreadsheet drops leading zeros" in texts.explain("7")


@pytest.mark.parametrize(
    ("columns", "problem", "choice"),
    [
        ({"a": lists(X + 1), "e": lists(X)}, "vectors in 'a' or 'e'.*--vectors", {"vectors": "e"}),
        (
            {"e": lists(X), "user_id": IDS, "item_id": IDS},
            "'user_id' or 'item_id'.*--id-column",
            {"id_column": "item_id"},
        ),
        (
            {"e": lists(X), "sku": IDS, "year": [1] * 90},
            "'sku' or 'year'.*--id-column",
            {"id_column": "sku"},
        ),
        ({"e": lists(X), "year": [1] * 90}, "twice.*--id-column", {"id_column": "none"}),
        (
            WIDE | {"label": X[:, 0]},
            r"'label' beside .*--vectors.*'f\[0-9\]\*'",
            {"vectors": "f[0-9]*"},
        ),
        (WIDE | {"price": X[:, 0], "id": IDS}, "'price' beside", {"vectors": list(WIDE)}),
        ({"e": lists(X), "image": [b"x"] * 90}, "--vectors.* or --image-column", {"vectors": "e"}),
    ],
)
def test_ambiguous_columns_are_named_with_the_option_that_chooses(columns, problem, choice):
    write_parquet("a.parquet", columns)
    with pytest.raises(ValueError, match=problem):
        found("a.parquet")
    np.testing.assert_array_equal(found("a.parquet", **choice).array[:], X)


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        (frame, {"vectors": "emb"}, "no column 'emb'; it has 'id', 'embedding' and 'text'"),
        (frame, {"vectors": "text"}, "'text' of the data frame holds .*string"),
        (frame, {"ids": IDS}, "--ids is for a plain array"),
        (lambda: frame().astype(str), {}, "saved as text must be parsed"),
        (lambda: frame()[:0], {}, "has no rows"),
        (lambda: pl.DataFrame(WIDE).lazy(), {}, "must be collected"),
        (lambda: X, {"text_column": "text"}, "--text-column .* an array with no --ids"),
        (lambda: saved(np.savez, "a.npz", a=X, b=X), {}, "'a' or 'b'; name one with --vectors"),
        (lambda: saved(np.savez, "a.npz", a=X, ids=IDS[1:]), {}, "89 ids in 'ids', and 90 rows"),
        (lambda: saved(np.savez, "a.npz", a=X, ids=np.array(IDS, object)), {}, "'ids' .* pickled"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(data, options, problem):
    with pytest.raises(ValueError, match=problem):
        found(data(), **options)


def test_a_dask_frame_whose_order_changes_is_refused():
    rng = np.random.default_rng(0)
    shuffled = dd.from_pandas(frame(), 2).map_partitions(
        lambda part: part.sample(frac=1, random_state=rng), meta=frame()[:0]
    )
    with pytest.raises(ValueError, match=r"another order.*persist"):
        rows_of(opened(shuffled))


def test_numeric_columns_go_by_name_in_a_later_table():
    earlier = found(pd.DataFrame(WIDE)).description
    reordered = pd.DataFrame(WIDE)[list(WIDE)[::-1]].assign(extra=1.0)
    np.testing.assert_array_equal(find_source(reordered, earlier=earlier).array, X)
    with pytest.raises(ValueError, match="lacks 'f2'"):
        find_source(reordered.drop(columns="f2"), earlier=earlier)


def test_a_record_holds_no_credentials():
    options = DataOptions.of(ids="https://me:secret@127.0.0.1/ids.txt?token=secret")
    assert "secret" not in str(Description("https://me:secret@127.0.0.1/a.npy", options).record())
