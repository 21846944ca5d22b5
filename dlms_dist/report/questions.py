"""The answering page: one offline file that shows pairs in turn and saves a pairs file."""

import hashlib
import json
from typing import Any

import numpy as np

from dlms_dist.io.items import as_cell
from dlms_dist.io.locations import Location, redact
from dlms_dist.report.html import picture_urls, short_texts, write_page
from dlms_dist.workflows.result import Collection

#: Some ten hours of answering.
MAX_QUESTIONS = 20_000
#: Pixels in all pictures together: about 20 MB of photographs.
_PIXELS = 60_000_000
_SIDES = (64, 448)
#: Letters of one text: what a person reads before answering.
_LONGEST_TEXT = 1000


def write_questions(path: Location, collection: Collection, pairs: Any) -> None:
    """Write a page that asks about ``pairs``, row numbers of shape (q, 2), in their order."""
    links = np.asarray(pairs, np.int64).reshape(-1, 2)
    if len(links) > MAX_QUESTIONS:
        raise ValueError(f"a page holds at most {MAX_QUESTIONS:,} pairs, got {len(links):,}")
    rows, places = np.unique(links, return_inverse=True)
    side = int(np.clip((_PIXELS / max(1, len(rows))) ** 0.5, *_SIDES))
    pictures, names = picture_urls(collection, rows, side), collection.names(rows)
    questions = {
        "names": collection.titles(rows),
        "cells": [as_cell(name, "./" if collection.ids is None else "'") for name in names],
        "pictures": list(pictures.values()),
        "texts": list(short_texts(collection, rows.tolist(), _LONGEST_TEXT).values()),
        "pairs": places.reshape(-1, 2).tolist(),
    }
    keys = {"key": _digest([collection.title, questions]), "collection": _key(collection)}
    write_page(path, "questions.html", title=redact(collection.title), questions=questions | keys)


def _key(collection: Collection) -> str:
    """Browsers give all local files one store, so each collection needs a key of its own there.

    It stays when items are added: a folder goes by its path, and a table by its first row.
    """
    first = collection.folder or collection.data.blocks.take("read-item", np.zeros(1, int)).tolist()
    return _digest([collection.title, first])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]
