"""What the pages share: templates that escape every value, and pictures inside the file."""

import base64
import io
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from dlms_dist.io.items import printable
from dlms_dist.io.locations import Location
from dlms_dist.io.writing import write_text
from dlms_dist.workflows.result import Collection

#: Pixels decoded at once, so that memory does not grow with the number of pictures.
_BATCH_PIXELS = 1 << 25


def render(template: str, **values: Any) -> str:
    """The file ``template`` of ``templates/``, filled in."""
    return _templates().get_template(template).render(values)


def write_page(path: Location, template: str, **values: Any) -> None:
    """Write the filled ``template`` to a path or URL. It appears whole or not at all."""
    write_text(path, [printable(render(template, **values))])


def data_url(image: Image.Image, kind: str = "JPEG") -> str:
    """``image`` as the ``src`` of an ``img``."""
    file = io.BytesIO()
    image.save(file, kind, quality=80, optimize=kind == "JPEG", compress_level=3)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"


def picture_urls(collection: Collection, rows: Iterable[int], side: int) -> dict[int, str]:
    """The picture of each of ``rows``, or nothing if the items have no pictures."""
    wanted, step = np.unique(list(rows)), max(1, _BATCH_PIXELS // side**2)
    urls = {}
    for first in range(0, len(wanted), step):
        batch = wanted[first : first + step].tolist()
        for row, image in zip(batch, collection.pictures(batch, side) or (), strict=False):
            # A tiny picture is shown enlarged, and so would JPEG's blocks be.
            urls[row] = data_url(image, "PNG" if image.width * image.height <= 1024 else "JPEG")
    return urls


def short_texts(collection: Collection, rows: list[int], most: int) -> dict[int, str]:
    """The text of each of ``rows``, cut to ``most`` letters, or nothing if the items have none."""
    texts = collection.texts(rows) or ()
    return {
        row: text if len(text) <= most else f"{text[: most - 1]}…"
        for row, text in zip(rows, texts, strict=False)
    }


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("dlms_dist.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
