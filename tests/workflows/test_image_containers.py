"""Images in a zip, tar shards, a Parquet column or a manifest, and pictures for ids."""

import io
import os
import tarfile
import zipfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image, ImageOps

from dlms_dist import ingest, open_store
from dlms_dist.io import archives
from dlms_dist.io.containers import parquet
from dlms_dist.io.images import Crop, read_pixels
from dlms_dist.workflows import ingest as ingesting
from dlms_dist.workflows.collection import find_source
from tests.containers import (
    encoded,
    found,
    image_column,
    lists,
    opened,
    rows_of,
    write_parquet,
    write_tar,
    write_webdataset,
    write_zip,
)
from tests.pictures import kinds, pattern, write_folder

IMAGES = kinds(2, 5) | {"猫 é.png": pattern(2)}
FILES = {name: encoded(pixels) for name, pixels in IMAGES.items()}
NAMES = list(FILES)
CUT = FILES[NAMES[0]][:200]  # its header reads, and its pixels do not


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="synchronous"):
        yield


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_manifest(folder, contents):
    pd.DataFrame({"label": 1, "File name": list(contents)}).to_csv(
        write_files(folder, contents) / "m.csv"
    )
    return folder / "m.csv"


FORMS = {
    "zip": lambda at, files: write_zip(at / "a.zip", files),
    "stored zip": lambda at, files: write_zip(at / "a.zip", files, zipfile.ZIP_STORED),
    "tar": lambda at, files: write_tar(at / "a.tar", {f"./{n}": c for n, c in files.items()}),
    "shards": lambda at, files: write_webdataset(at / "a", files, 3),
    "packed shards": lambda at, files: write_webdataset(at / "a", files, 2, ".tar.gz"),
    "parquet": lambda at, files: write_parquet(
        at / "a", {"image": image_column(files), "label": [0] * len(files)}, 2, row_group_size=4
    ),
    "manifest": lambda at, files: write_manifest(at / "a", files),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    files = write_files(folder / "files", FILES | {"cut.png": CUT, "no.png": b"no"})
    return ingest(files, folder / "store"), open_store(folder / "store")


@pytest.mark.parametrize("form", FORMS)
def test_every_container_gives_the_store_of_a_folder(form, expected, tmp_path):
    catalogue = ingest(FORMS[form](tmp_path, FILES | {"cut.png": CUT, "no.png": b"no"}), "store")
    assert (catalogue.items, catalogue.skipped) == (expected[0].items, expected[0].skipped)
    assert open_store("store").chunks == expected[1].chunks
    assert sorted(os.listdir("store")) == ["data", "index", "zarr.json"]
    collection = opened("store")  # the store alone knows where its images are
    np.testing.assert_array_equal(rows_of(collection), [IMAGES[name] for name in catalogue.items])
    files = [(os.path.basename(name), FILES[name]) for name in catalogue.items]
    assert [collection.original(row) for row in (7, 0)] == [files[7], files[0]]
    assert dict(collection.originals.read()) == dict(enumerate(files))
    assert (collection.folder is None) == (form != "manifest")


@pytest.mark.parametrize("form", ["zip", "packed shards", "parquet"])
def test_pictures_come_from_the_originals_while_those_last(form, tmp_path):
    data = FORMS[form](tmp_path, FILES)
    items = ingest(data, "store", size=4).items
    pictures = opened("store").pictures([9, 2, 9], 100)
    np.testing.assert_array_equal(pictures, [IMAGES[items[row]] for row in (9, 2, 9)])
    for path in (data, *data.glob("*")):
        os.utime(path, (0, 0))
    assert opened("store").pictures([9], 100)[0].size == (4, 4)
    with pytest.raises(OSError, match=f"{data}.* has changed"):
        opened("store").original(9)


def test_an_archives_names_are_never_paths_and_its_litter_is_ignored(tmp_path):
    odd = ["../../up.png", f"{tmp_path}/absolute.png", "a\\b.png"]
    litter = ["__MACOSX/._a.png", "a/.DS_Store", "r/images.zarr/zarr.json", "r/images.zarr/c/0"]
    contents = dict(zip(odd + litter + ["masks/m.png", "notes.txt"], FILES.values(), strict=False))
    catalogue = ingest(write_zip(tmp_path / "a.zip", contents), "deep/er/store", exclude="masks")
    assert sorted(catalogue.items) == sorted([*odd[:2], "a/b.png"])
    assert catalogue.skipped == {"notes.txt": "not an image"}
    assert not list(tmp_path.rglob("*.png")) and found("a.zip").folder is None


def test_a_zip_from_a_mac_keeps_its_accents(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"xx.png": FILES[NAMES[0]]})
    path.write_bytes(path.read_bytes().replace(b"xx.png", "é.png".encode()))
    assert found(path).names == ["é.png"]


def test_a_zipped_store_is_still_an_array(tmp_path):
    with zarr.storage.ZipStore("a.zip", mode="w") as store:
        zarr.create_array(store, data=np.eye(3))
    np.testing.assert_array_equal(rows_of(opened("a.zip")), np.eye(3))


def test_a_folder_of_images_with_arrays_among_them_is_still_one(tmp_path):
    write_folder(tmp_path / "a", IMAGES)
    np.save("a/embeddings.npy", np.eye(3))
    assert sorted(ingest("a", "store").items) == sorted(NAMES)


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_a_shard_that_is_cut_anywhere_is_named(suffix, tmp_path):
    path = write_webdataset(tmp_path / "a", FILES, 2, suffix) / f"00001{suffix}"
    with tarfile.open(path) as archive:
        member, content = archive.getmembers()[2], path.read_bytes()
    cuts = (member.offset, member.offset + 9, member.offset_data + 9) if suffix == ".tar" else (-3,)
    for cut in (0, 600, *cuts):
        path.write_bytes(content[:cut])
        with pytest.raises(OSError, match=f"{path} is cut short or damaged"):
            found("a")


def test_a_tar_that_goes_on_past_a_damaged_header_or_its_end_is_refused(tmp_path):
    content = write_tar(path := tmp_path / "a.tar", FILES).read_bytes()
    second = content.index(NAMES[1].encode())
    for damaged in (content + content, content[:second] + b"x" + content[second + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(OSError, match="cut short or damaged"):
            found(path)


def test_a_tars_links_are_followed_only_inside_it(tmp_path):
    write_files(tmp_path / "files", {"a.png": FILES[NAMES[0]]})
    os.link("files/a.png", "files/b.png")
    os.symlink(tmp_path / "files/a.png", "files/c.png")
    with tarfile.open("a.tar", "w") as archive:
        archive.add("files")
    catalogue = ingest("a.tar", "store")
    assert (catalogue.items, list(catalogue.skipped)) == (
        ["files/a.png", "files/b.png"],
        ["files/c.png"],
    )


def test_a_name_in_two_shards_is_refused(tmp_path):
    for name in ("0.tar", "1.tar"):
        write_tar(tmp_path / "a" / name, {"x.png": CUT})
    with pytest.raises(ValueError, match=r"'x.png' occurs twice, in .*0.tar and .*1.tar"):
        found("a")


def test_a_damaged_or_changed_zip_is_named(tmp_path):
    content = write_zip(path := tmp_path / "a.zip", FILES, zipfile.ZIP_STORED).read_bytes()
    source = found(path)
    path.write_bytes(content[:100] + bytes([content[100] ^ 1]) + content[101:])
    os.utime(path, (0, 0))
    with pytest.raises(OSError, match=r"a\.zip has changed"):
        source.open(str(tmp_path / "store"), overwrite=False)
    with pytest.raises(OSError, match=r"a\.zip is not a whole zip file.*kind0/0\.png"):
        ingest(path, "store")
    path.write_bytes(content[:-30])
    with pytest.raises(OSError, match=r"a\.zip is not a whole zip file"):
        found(path)


def test_the_limits_on_archives(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 2)  # past it, a zip has the long record
    paths = write_zip(tmp_path / "a.zip", FILES), write_tar(tmp_path / "a.tar", FILES)
    for limit, problem in [("MAX_MEMBER_BYTES", "for a member"), ("MAX_MEMBERS", "10 members")]:
        monkeypatch.setattr(archives, limit, 10)
        for path in paths:
            with pytest.raises(ValueError, match=f"{path} .*limit of .*{problem}"):
                found(path)
    monkeypatch.undo()
    monkeypatch.setattr(archives, "MAX_MEMBER_BYTES", 10**6)
    zeros = dict.fromkeys(["a.bmp", "b.bmp"], bytes(10**6))
    with pytest.raises(ValueError, match="would unpack to 2,000,000 bytes"):
        found(write_zip(tmp_path / "b.zip", zeros, zipfile.ZIP_BZIP2))


def test_parquet_images_go_by_id_or_row_and_are_read_from_tall_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 1000)
    cells = [None, *list(FILES.values())[1:]]
    for name, more, ids in [("a", {}, range(11)), ("b", {"id": range(-5, 6)}, range(-5, 6))]:
        options = {"write_batch_size": 2, "data_page_size": 1, "dictionary_pagesize_limit": 1500}
        write_parquet(f"{name}.parquet", {"jpg": cells} | more, **options)
        collection = opened(f"{name}.parquet", tmp_path / name)
        assert collection.skipped == {str(ids[0]): "empty file"}
        row = collection.keys.tolist().index(ids[4])
        assert collection.original(row) == (f"{name}-4.png", cells[4])
        images = dict(zip(ids, IMAGES.values(), strict=True))
        np.testing.assert_array_equal(rows_of(collection), [images[id] for id in collection.keys])


def test_a_killed_ingest_keeps_its_staged_rows_and_mends_damaged_ones(tmp_path, monkeypatch):
    data, decoded = FORMS["parquet"](tmp_path, FILES), []

    def counted(*arguments):
        if len(decoded) == 6:
            decoded.append(None)
            raise KeyboardInterrupt
        decoded.append(None)
        return read_pixels(*arguments)

    monkeypatch.setattr(ingesting, "read_pixels", counted)
    with pytest.raises(KeyboardInterrupt):
        ingest(data, "store")
    staged = next(Path("store").rglob("*.rows"))
    staged.write_bytes(bytes(staged.stat().st_size))
    items = ingest(data, "store").items
    assert len(decoded) == len(FILES) + 2
    np.testing.assert_array_equal(open_store("store")[:], [IMAGES[name] for name in items])


def test_a_zip_with_one_more_image_decodes_only_that(tmp_path, monkeypatch):
    ingest(write_zip(tmp_path / "a.zip", FILES), "store")
    write_zip(tmp_path / "a.zip", {"new.png": encoded(pattern(3))} | FILES)
    decoded = []
    monkeypatch.setattr(ingesting, "read_pixels", lambda *a: decoded.append(a) or read_pixels(*a))
    assert len(ingest("a.zip", "store", overwrite=True).items) == 12 and len(decoded) == 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_is_in_pixels_of_the_upright_image(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    box, pixels = (3, 5, 17, 12), pattern(1)
    whole = ImageOps.exif_transpose(Image.open(io.BytesIO(png := encoded(pixels, exif=exif))))
    deep = encoded(pixels.astype(np.uint16) * 257, exif=exif)
    for content in (png, deep):
        part = read_pixels(Crop(io.BytesIO(content), box), (7, 14), {"integer": (0, 65535)})
        np.testing.assert_array_equal(part, whole.crop(box))


def test_a_box_of_a_large_jpeg_keeps_its_detail():
    large = np.asarray(Image.fromarray(pattern(1, shape=(150, 200))).resize((1600, 1200)))
    box = (800, 400, 1000, 640)
    part = read_pixels(Crop(io.BytesIO(encoded(large, "JPEG", quality=95)), box), (48, 40))
    plain = Image.fromarray(large).crop(box).resize((40, 48), Image.Resampling.LANCZOS)
    assert np.abs(part.astype(int) - plain).mean() < 2


@pytest.mark.parametrize("images", [None, "a.zip", "a.tar.gz"])
def test_a_manifest_with_boxes(images, tmp_path):
    write_files(tmp_path, FILES)
    write_zip(tmp_path / "a.zip", FILES)
    write_tar(tmp_path / "a.tar.gz", FILES)
    lines = ["kind0\\1.png;2;3;8;9", "kind0/1.png;12,5;15;99;99", "kind1/0.png;;;;"]
    lines += ["kind1/1.png;20;0;5;5", "gone.png;0;0;5;5"]
    Path("m.csv").write_text("\n".join(["path;x;y;width;height", *lines]))
    collection = opened("m.csv", tmp_path / "store", images=images)
    one, other = IMAGES["kind0/1.png"], IMAGES["kind1/0.png"]
    parts = {
        "kind0/1.png#xywh=2,3,8,9": one[3:12, 2:10],
        "kind0/1.png#xywh=12,15,100,99": one[15:, 12:],
        "kind1/0.png": other,
    }
    assert sorted(collection.items) == sorted(parts)
    for name, picture in zip(collection.items, collection.pictures(range(3), 99), strict=True):
        np.testing.assert_array_equal(picture, parts[name])
    row = collection.items.index("kind0/1.png#xywh=2,3,8,9")
    np.testing.assert_array_equal(rows_of(collection)[row], one[3:12, 2:10])
    assert collection.original(row) == ("1.png", FILES["kind0/1.png"])
    assert collection.folder is None
    assert list(collection.skipped.values()) == [
        "no such file",
        "its box lies outside its 20 x 24 pixels",
    ]


def test_a_manifest_may_be_lines_a_frame_or_a_list(tmp_path):
    write_files(tmp_path, FILES)
    Path("m.txt").write_text("\n".join(NAMES))
    for data in ("m.txt", pd.DataFrame({"path": NAMES}), list(map(Path, NAMES))):
        assert (found(data).names, found(data).folder) == (NAMES, str(tmp_path))
    assert found(pd.DataFrame({"id": [3, 1], "path": NAMES[:1] * 2})).ids.tolist() == [3, 1]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("path\na.png\na.png", "'a.png' twice: in line 2 and line 3"),
        ("path,note\n,x", "no path in line 2"),
        ("path,x1,y1,x2,y2\na.png,5,0,5,9", "line 2: the box .* is empty"),
        ("path,x1,y1,x2,y2\na.png,1,0,5,", "line 2: the box .* incomplete"),
        ("path,x1,y1,x2,y2\na.png,1,0,5,high", "line 2: y2 is 'high'"),
        ("path,x,y,w,h\na.png,0.1,0.2,0.5,0.5", "fractions of the image"),
        ('path,bbox\na.png,"[1, 2, 3, 4]"', "boxes in 'bbox'"),
        ('path,note\na.png,"open\nb.png,x\nc.png,shut"', "quote left open"),
        ("a,b\n1,2", "columns path.*--image-column"),
        ("path\nb.png", "such as 'b.png'.*--images"),
        ("path\nhttp://127.0.0.1:9/a.png", "files or in S3"),
    ],
)
def test_a_faulty_manifest_is_refused(text, problem):
    Path("a.png").write_bytes(CUT)
    Path("m.csv").write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=problem):
        found("m.csv")


def test_ids_are_tied_to_their_pictures(tmp_path):
    X, pictures = np.eye(4), list(IMAGES.values())[:3]
    numbered = dict(zip(["000012.png", "x/7.png", "30.png"], FILES.values(), strict=False))
    write_files(tmp_path / "files", numbered | {"30.xml": b""})
    write_zip(tmp_path / "a.zip", numbered)
    table = {"id": [12, 7, 30, 4], "e": lists(X)}
    write_parquet("b.parquet", table | {"image": image_column(numbered | {"": None})})
    for data, options in [
        (X, {"ids": table["id"], "images": "files"}),
        (X, {"ids": ["000012", "X/7.png", "30", "4"], "images": "a.zip"}),
        (
            pd.DataFrame({"e": list(X), "at": [*numbered, None]}),
            {"image_column": "at", "vectors": "e", "images": "files"},
        ),
        ("b.parquet", {"vectors": "e"}),
    ]:
        collection = opened(data, **options)
        *shown, absent = collection.pictures(range(4), 50)
        np.testing.assert_array_equal(shown, pictures)
        assert absent.getextrema() == (128, 128)
        assert collection.original(1) == ("7.png", numbered["x/7.png"])
        with pytest.raises(LookupError, match="has no image file"):
            collection.original(3)
        assert isinstance(data, str) or "for 1 of the items" in collection.notes[0]
    with pytest.raises(FileNotFoundError, match="named for any item, such as '0'"):
        found(X, images="files")
    earlier = found(X, ids=table["id"], images="a.zip").description
    os.remove("a.zip")
    assert "No pictures" in find_source(X, earlier=earlier).stored.notes[0]
