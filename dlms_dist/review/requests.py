"""What each of the page's requests does. They run on threads, and know nothing of HTTP."""

import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dlms_dist.estimators.interview import Interview
from dlms_dist.io.locations import redact
from dlms_dist.report.html import picture_urls, short_texts
from dlms_dist.review import corrections, views
from dlms_dist.review.background import Background
from dlms_dist.review.session import Fit, Once, Session, StaleError, Subject
from dlms_dist.review.views import Json

#: For each use of a picture: its longest side, the letters of its text, and how many may be asked.
_LOOKS = {"tile": (160, 200, 200), "pair": (640, 1000, 2), "full": (2048, 20_000, 1)}
#: An array of pictures up to this size is kept, since each page would read most of its chunks.
_KEPT_BYTES = 1 << 30


class Requests:
    """``read`` changes nothing, and ``write`` does."""

    def __init__(self, subject: Subject) -> None:
        self.session, self._background = Session(subject), Background()
        self._warmed = ""

    def read(self, name: str, query: dict[str, str]) -> Json:
        """The view called ``name``."""
        session = self.session
        with session.lock:
            session.refresh()
            if name == "state":
                return self._state(**query)
            fit = session.fit
            if query.pop("fit", fit.version) != fit.version:
                raise StaleError("the result has been fitted again")
            if name not in ("looks", "neighbours"):
                return views.VIEWS[name](session, **query)
        # Reading the data takes a while, and holds up no other request.
        if name == "neighbours":
            fit.units()
            with session.lock:
                return views.neighbours(session, **query)
        side, letters, most = _LOOKS[query["use"]]
        rows, (collection, lack) = fit.checked(query["rows"].split(",")[:most]), fit.opened()
        pictures, texts = (
            picture_urls(collection, rows, side),
            short_texts(collection, rows.tolist(), letters),
        )
        if self._warmed != fit.version:
            self._warmed = fit.version
            threading.Thread(target=self._warm, args=[fit], daemon=True).start()
        return {"pictures": pictures, "texts": texts, "lack": redact(lack)}

    def write(self, name: str, body: dict[str, Any]) -> Json:
        """Do what is called ``name``, and give the new state with the ``words`` for it."""
        session, words = self.session, ""
        with session.lock:
            session.refresh()
            layout = body.pop("layout", None)
            if name == "update":
                self._background.start(name, self._update)
            elif name == "export":
                out, links = str(body["out"]), bool(body.get("links"))
                self._background.start(name, lambda: session.subject.export(out, links))
            elif name in ("undo", "redo"):
                action = session.reverse(body["id"], undo=name == "undo")
                words = f"{name.title()}ne: {action.words}"
            elif layout != session.layout:
                raise StaleError("the clusters have changed since this page was drawn; try again")
            else:
                make = corrections.answer if name == "answer" else corrections.CORRECTIONS[name]
                session.record(action := make(session, **body))
                words = action.words
            return self._state() | {"words": words}

    def _warm(self, fit: Fit) -> None:
        """Prepare later pictures and the first question, while the user reads the first view."""
        with suppress(ValueError, OSError):  # the request that needs them will say why
            collection, lack = fit.opened()
            data = collection.data
            n_bytes = data.n_rows * data.width * data.dtype.itemsize
            if not collection.originals and len(data.item_shape) > 1 and n_bytes <= _KEPT_BYTES:
                kept = replace(collection, data=data.cached())
                fit.opened = Once(lambda: (kept, lack))
            Interview(fit.model).question()

    def _state(self, revision: str = "") -> Json:
        """The task's progress and, unless the page has this ``revision``, the overview."""
        is_known = revision == self.session.revision
        return {"task": self._background.status} | (
            {} if is_known else views.overview(self.session)
        )

    def _update(self) -> str:
        self.session.subject.update()
        with self.session.lock:
            self.session.refresh()
            moved, of = self.session.fit.job.moved or (0, 0)
        return f"Updated: {moved:,} of {of:,} items changed cluster."
