"""Files as cameras, scanners and programs save them, against the picture that went in."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageFile, ImageOps, PngImagePlugin

from dlms_dist.io.images import UnusableImageError, read_header, read_picture, read_pixels
from tests.pictures import pattern

RAMP = np.add.outer(np.arange(32) * 5, np.arange(16) * 6 + 10).astype(np.uint8)  # ends at 255
COLOURS = np.dstack([RAMP, RAMP[::-1], RAMP[:, ::-1] // 2])
DEEP = COLOURS.astype(np.uint16) * 257
NOISY = np.dstack([pattern(kind, shape=(96, 80)) for kind in range(3)])


def saved(image, format, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    file = io.BytesIO()
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(file, quality=-1, chroma=444, **options)
    else:
        image.save(file, format, **options)
    return file


def tiff(*pages):
    """A file of pages, each an array with tifffile's options."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for values, options in pages:
            writer.write(values, metadata=None, **options)
    return file


def assert_shows(file, expected, tolerance=0):
    header = read_header(file)
    assert (header.height, header.width) == expected.shape[:2]
    np.testing.assert_allclose(read_pixels(file, expected.shape), expected, atol=tolerance)


def _palette():
    image = Image.fromarray(255 - RAMP).convert("P")
    image.putpalette([255 - level for level in range(256) for _ in range(3)])
    return image


@pytest.mark.parametrize(
    ("format", "image", "tolerance"),
    [
        *((format, RAMP, 0) for format in ("PPM", "BMP", "TIFF", "GIF")),
        *((format, RAMP, 4) for format in ("WEBP", "JPEG", "AVIF", "HEIF")),
        *((format, RAMP.astype(np.uint16) * 257, 0) for format in ("PNG", "PPM", "TIFF")),
        *((format, RAMP / np.float32(255), 0) for format in ("PPM", "TIFF")),
        *((format, _palette(), 0) for format in ("PNG", "TIFF")),
        ("JPEG", Image.fromarray(RAMP).convert("RGB").convert("CMYK"), 4),
        ("TIFF", Image.fromarray(RAMP).convert("RGB").convert("CMYK"), 0),
        ("TIFF", Image.fromarray(RAMP).convert("RGB").convert("LAB"), 2),
        ("PNG", Image.fromarray(RAMP).convert("RGBA"), 0),
        ("HEIF", RAMP.astype(np.uint16) * 257, 1),
        ("TIFF", RAMP.astype(np.uint16) * 16, 1),
        ("TIFF", RAMP.astype(np.int32), 0),
    ],
)
def test_formats_and_modes(format, image, tolerance):
    file = saved(image, format)
    assert_shows(file, RAMP, tolerance)
    assert_shows(file, np.dstack([RAMP] * 3), tolerance)


def test_a_path_reads_as_its_open_file_does(tmp_path):
    (path := tmp_path / "any name").write_bytes((file := saved(NOISY, "JPEG")).getvalue())
    assert read_header(path) == read_header(file)
    np.testing.assert_array_equal(read_pixels(path, (9, 9)), read_pixels(file, (9, 9)))
    assert not file.closed


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (COLOURS, {"compression": "lzw"}),
        (DEEP, {}),
        (DEEP, {"compression": "lzw", "predictor": True, "tile": (16, 16)}),
        (DEEP.transpose(2, 0, 1), {"planarconfig": "separate"}),
        (DEEP, {"photometric": "minisblack", "planarconfig": "contig"}),
        (DEEP >> 4, {"bitspersample": 12}),
        (COLOURS.astype(np.int16), {"compression": "zstd"}),
        *(((COLOURS / 255).astype(dtype), {}) for dtype in ("f2", "f4", "f8")),
        (np.dstack([DEEP, np.full_like(DEEP[..., 0], 65535)]), {"extrasamples": ["unassalpha"]}),
        (np.dstack([DEEP, DEEP[..., 0]]), {"extrasamples": ["unspecified"]}),
    ],
)
def test_colour_tiffs(values, options):
    file = tiff((values, {"photometric": "rgb"} | options))
    assert read_header(file).colour
    assert_shows(file, COLOURS, 1)


@pytest.mark.parametrize("options", [{"byteorder": ">"}, {"bigtiff": True}, {"imagej": True}])
def test_kinds_of_tiff_file(options):
    tifffile.imwrite(file := io.BytesIO(), DEEP[..., 0], **options)
    assert_shows(file, RAMP)


@pytest.mark.parametrize("values", [255 - RAMP, 65535 - DEEP[..., 0], 1 - RAMP / 255])
def test_white_is_zero(values):
    assert_shows(tiff((values, {"photometric": "miniswhite"})), RAMP)


def test_white_is_zero_in_twelve_bits_of_sixteen():
    shown = read_pixels(tiff((4095 - (DEEP[..., 0] >> 4), {"photometric": 0})), RAMP.shape)
    assert np.corrcoef(shown.ravel(), RAMP.ravel())[0, 1] > 0.999
    assert np.ptp(shown) == 255


def test_a_png_keeps_the_low_bytes_of_its_colour():
    assert_shows(io.BytesIO(imagecodecs.png_encode(DEEP >> 4)), COLOURS, 1)


SMALL = (np.zeros((8, 4), np.uint8), {"subfiletype": 1})


@pytest.mark.parametrize(
    "pages",
    [
        [(RAMP, {}), SMALL, SMALL],
        [(RAMP, {"subifds": 1}), SMALL],
        [(RAMP, {"subifds": 1}), (SMALL[0], {})],
        [SMALL, (RAMP, {})],
        [(SMALL[0], {"subfiletype": 1, "subifds": 1}), (RAMP, {})],
        [(RAMP, {}), (RAMP > 9, {"subfiletype": 4, "photometric": "mask"})],
        [SMALL, (255 - RAMP, {"colormap": np.tile(np.arange(65535, -1, -257, "u2"), (3, 1))})],
    ],
)
def test_overviews_previews_and_masks_are_not_the_picture(pages):
    assert_shows(tiff(*pages), RAMP)


DNG = {"extratags": [(50706, "B", 4, (1, 4, 0, 0))]}


@pytest.mark.parametrize(
    ("pages", "reason"),
    [
        ([(RAMP, {}), (RAMP, {})], "several frames"),
        ([(np.stack([RAMP] * 2), {"volumetric": True, "tile": (16, 16)})], "several frames"),
        ([(RAMP, {"description": "ImageJ=1.54\nimages=9\n"})], "several frames"),
        ([(COLOURS, DNG)], "RAW"),
        ([(COLOURS, {"subfiletype": 1, "subifds": 1}), (RAMP, {"photometric": "cfa"})], "RAW"),
        ([(np.dstack([RAMP] * 5), {"photometric": 1, "planarconfig": 1})], "5 channels"),
        ([(RAMP.astype(np.complex64), {})], "not plain"),
        ([(DEEP, {"photometric": "cielab"})], "unusual colours"),
    ],
)
def test_tiffs_that_are_not_one_picture(pages, reason):
    with pytest.raises(UnusableImageError, match=reason):
        read_header(tiff(*pages))


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF", "HEIF"])
def test_animations_are_not_one_picture(format):
    frames, file = [Image.fromarray(pattern(kind)) for kind in range(2)], io.BytesIO()
    if format == "HEIF":
        (both := pillow_heif.from_pillow(frames[0])).add_from_pillow(frames[1])
        both.save(file)
    else:
        frames[0].save(file, format, save_all=True, append_images=frames[1:])
    with pytest.raises(UnusableImageError, match="several frames"):
        read_header(file)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_exif_rotation(format):
    file = saved(np.rot90(RAMP), format, exif=turned(6).tobytes())  # to be turned clockwise
    assert_shows(file, RAMP, 5)
    assert read_picture(file, 8).size == (4, 8)
    assert not read_picture(file, 8).getexif()


@pytest.mark.parametrize("pixels", [RAMP, RAMP.astype(np.uint16) * 257, DEEP])
def test_rotation_of_a_png_whose_exif_follows_its_pixels(pixels):
    png = imagecodecs.png_encode(np.ascontiguousarray(np.rot90(pixels)))
    file = io.BytesIO()
    file.write(png[:-12])
    PngImagePlugin.putchunk(file, b"eXIf", turned(6).tobytes().removeprefix(b"Exif\0\0"))
    file.write(png[-12:])
    expected = COLOURS if pixels is DEEP else RAMP
    np.testing.assert_array_equal(read_pixels(file, expected.shape), expected)


def test_rotation_of_a_tiff_that_pillow_decodes():
    assert_shows(saved(_palette().rotate(90, expand=True), "TIFF", exif=turned(6)), RAMP)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_an_image_of_many_bands_shrinks_as_it_would_whole(format, orientation):
    pixels = pattern(1, shape=(1103, 701))
    whole = Image.fromarray(pixels)
    whole.getexif()[0x0112] = orientation
    expected = ImageOps.exif_transpose(whole).resize((50, 40), Image.LANCZOS, reducing_gap=3)
    file = saved(pixels, format, exif=turned(orientation), compress_level=0)
    np.testing.assert_array_equal(read_pixels(file, (40, 50)), expected)


def _exif(*tags):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (_exif((274, 3, 1, b"\6"), (282, 2, 3, b"72")), 1),
        (_exif((274, 3, 1, b"\6"), (34665, 2, 3, b"no")), 1),
        (_exif((274, 2, 3, b"up")), 0),
        (_exif((274, 3, 1, b"\x63")), 0),
        (b"Exif\0\0nonsense", 0),
    ],
)
def test_faulty_exif_does_not_cost_the_picture(format, exif, turns):
    assert_shows(saved(np.rot90(RAMP, turns), format, exif=exif), RAMP, 5)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_picture(options, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as a caller may have set it
    content = saved(NOISY, "JPEG", **options).getvalue()
    expected = read_pixels(io.BytesIO(content), (12, 10))
    for cut in (-1, -2):
        np.testing.assert_array_equal(read_pixels(io.BytesIO(content[:cut]), (12, 10)), expected)
    restart = content.find(b"\xff\xd2")
    for cut in (len(content) // 2, -200, *([restart, restart + 2] if restart > 0 else [])):
        with pytest.raises(UnusableImageError, match="damaged"):
            read_pixels(io.BytesIO(content[:cut]), (12, 10))


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize(
    "file",
    [
        *(saved(NOISY, format) for format in ("PNG", "TIFF", "WEBP", "AVIF", "HEIF", "BMP", "GIF")),
        *(tiff((NOISY.astype("u2"), {"compression": how})) for how in ("lzw", "zlib", "packbits")),
        tiff((NOISY, {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}})),
        tiff((NOISY[..., 0], {"compression": "jpeg"})),
        tiff((NOISY, {"tile": (16, 16)})),
        io.BytesIO(imagecodecs.png_encode(NOISY.astype("u2"))),
    ],
)
def test_half_a_file_is_never_a_picture(file):
    content = file.getvalue()
    read_pixels(file, (8, 8))
    for length in (9, len(content) // 2, len(content) * 9 // 10):
        with pytest.raises(UnusableImageError):
            read_pixels(io.BytesIO(content[:length]), (8, 8))


@pytest.mark.parametrize("values", [COLOURS, DEEP[..., 0]])
def test_a_png_with_a_large_profile_and_long_notes(values):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + bytes(3 << 20)
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("history", "layer " * 500_000, zip=True)
    limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
    file = saved(values, "PNG", icc_profile=profile, pnginfo=notes)
    assert_shows(file, COLOURS if values.ndim == 3 else RAMP)
    assert limits == (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK)


def _encoded(linear):
    """The sRGB standard's curve."""
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def _swapped_profile():
    """Linear light, in which the first channel is sRGB's blue and the last its red."""
    primaries = [0.3127, 0.329, 1, 0.15, 0.06, 1, 0.3, 0.6, 1, 0.64, 0.33, 1]
    return imagecodecs.cms_profile(
        "rgb", whitepoint=primaries[:3], primaries=primaries[3:], gamma=1
    )


@pytest.mark.parametrize("format", ["PNG", "TIFF", "JPEG", "WEBP", "AVIF", "HEIF", "deep", "alpha"])
def test_colour_profiles_are_applied(format):
    stored, profile = np.full((16, 16, 3), (200, 90, 40), np.uint8), _swapped_profile()
    if format == "deep":
        file = tiff((stored * np.uint16(257), {"iccprofile": profile}))
    elif format == "alpha":
        file = saved(Image.fromarray(stored).convert("RGBA"), "PNG", icc_profile=profile)
    else:
        file = saved(stored, format, icc_profile=profile)
    expected = _encoded(stored[..., ::-1] / 255)
    assert_shows(file, expected, 4)
    assert_shows(file, expected @ [0.299, 0.587, 0.114], 4)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_grey_profile_is_applied(format):
    profile = imagecodecs.cms_profile("gray", gamma=1)
    assert_shows(saved(RAMP, format, icc_profile=profile), _encoded(RAMP / 255), 2)


def test_a_profile_that_is_broken_or_for_other_colours_is_passed_over():
    assert_shows(saved(COLOURS, "PNG", icc_profile=b"nonsense"), COLOURS)
    assert_shows(saved(RAMP, "PNG", icc_profile=_swapped_profile()), RAMP)


@pytest.mark.parametrize(
    "save",
    [
        lambda pixels: saved(pixels, "PNG"),
        lambda pixels: saved(pixels, "TIFF"),
        lambda pixels: io.BytesIO(imagecodecs.png_encode(pixels * np.uint16(257))),
        lambda pixels: io.BytesIO(imagecodecs.png_encode(pixels[..., 2:] * np.uint16(257))),
        lambda pixels: tiff((pixels / 255, {"photometric": "rgb", "extrasamples": [2]})),
    ],
)
def test_what_is_transparent_is_mid_grey(save):
    pixels = np.dstack([RAMP] * 3 + [np.zeros_like(RAMP)])
    pixels[16:, :, 3] = 255
    assert_shows(save(pixels), np.where(pixels[..., 3], RAMP, 128))


def test_premultiplied_alpha():
    half = np.full((4, 4, 4), (100, 100, 100, 128), np.uint8)
    assert_shows(tiff((half, {"photometric": "rgb", "extrasamples": [1]})), np.full((4, 4), 164), 1)


@pytest.mark.filterwarnings("error")
def test_a_phones_200_megapixels():
    file = saved(Image.new("L", (16320, 12240), 77), "JPEG")
    assert read_header(file).need(64) < 50e6
    np.testing.assert_array_equal(read_pixels(file, (48, 64)), 77)


@pytest.mark.parametrize("side", [18_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = bytearray(saved(RAMP, "PNG").getvalue())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UnusableImageError, match="limit of 300 megapixels"):
        read_header(io.BytesIO(content))
