"""The review's HTTP server: on loopback, and only for whoever has its link."""

import asyncio
import html
import json
import secrets
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web

from dlms_dist.io.locations import redact
from dlms_dist.report.html import render
from dlms_dist.review.requests import Requests
from dlms_dist.review.session import StaleError, Subject

HOST = "127.0.0.1"
#: Any port will do, since an SSH tunnel may change it. Another name means DNS rebinding.
_OWN_NAMES = (HOST, "localhost", "::1")
#: Room for the row numbers of a million items.
_LARGEST_BODY = 1 << 23
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; "
    "script-src 'nonce-{}'; base-uri 'none'; form-action 'none'"
)


class Review:
    """Serves ``subject`` from a thread of its own. In a notebook, it shows its pages.

    Every request carries the token of ``url``. No cookie does, because a browser would send that
    to every other server on this machine too.
    """

    def __init__(self, subject: Subject, port: int = 0) -> None:
        if not 0 <= port < 1 << 16:
            raise ValueError(f"the port must be from 0 to 65535, got {port}")
        self._requests, self._token = Requests(subject), secrets.token_urlsafe(24)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="dlms-review", daemon=True)
        self._thread.start()
        try:
            self.port = self._call(self._listen(port))
        except OSError as error:
            self.close()
            raise OSError(f"cannot serve on port {port}: {error.strerror}") from None

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/?token={self._token}"

    @property
    def is_open(self) -> bool:
        return self._thread.is_alive()

    def adopt(self, subject: Subject) -> None:
        """Serve another object for the same folder, under the same link."""
        self._requests.session.adopt(subject)

    def wait(self) -> None:
        """Return once it is closed."""
        while self.is_open:
            self._thread.join(0.5)  # on Windows, Ctrl-C does not end an endless wait

    def close(self) -> None:
        """Stop serving. All that was done is in the result already."""
        if self.is_open:
            self._call(self._runner.cleanup())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def __repr__(self) -> str:
        return f"Review at {self.url}" if self.is_open else "Review (closed)"

    def _repr_html_(self) -> str:
        url = html.escape(self.url)
        return (
            f'<a href="{url}" target="_blank" rel="noreferrer">Open the review in a tab</a>'
            f'<iframe src="{url}" title="Review" style="width:100%;height:760px;border:0"></iframe>'
        )

    def _serve(self) -> None:
        self._loop.run_forever()
        self._loop.close()

    def _call(self, work: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, port: int) -> int:
        app = web.Application(middlewares=[self._guard], client_max_size=_LARGEST_BODY)
        app.router.add_get("/", self._page)
        app.router.add_get("/api/{name}", self._read)
        app.router.add_post("/api/{name}", self._write)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, port).start()
        return int(self._runner.addresses[0][1])

    @web.middleware
    async def _guard(self, request: web.Request, handler: Any) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        name = host.removeprefix("[").partition("]")[0] if "]" in host else host.partition(":")[0]
        origin = request.headers.get("Origin", f"http://{host}")
        if name.lower() not in _OWN_NAMES or origin != f"http://{host}":
            raise web.HTTPForbidden(text="This server answers only its own pages, on localhost.")
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        given = given or request.query.get("token", "")
        if not secrets.compare_digest(given.encode(errors="replace"), self._token.encode()):
            raise web.HTTPForbidden(text="Open the whole link that `dlms review` printed.")
        response: web.StreamResponse = await handler(request)
        response.headers.update(_HEADERS)
        return response

    async def _page(self, request: web.Request) -> web.Response:
        nonce = secrets.token_urlsafe(16)
        headers = {"Content-Security-Policy": _POLICY.format(nonce)}
        text = render("review/page.html", nonce=nonce)
        return web.Response(text=text, content_type="text/html", headers=headers)

    async def _read(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        query = {key: value for key, value in request.query.items() if key != "token"}
        return await _respond(partial(self._requests.read, name, query))

    async def _write(self, request: web.Request) -> web.Response:
        name, body = request.match_info["name"], await request.read()
        return await _respond(lambda: self._requests.write(name, dict(json.loads(body))))


async def _respond(work: Callable[[], Any]) -> web.Response:
    try:
        return web.json_response(await asyncio.to_thread(work))
    except StaleError as error:
        status, message = 409, str(error)
    except (KeyError, TypeError, OverflowError) as error:
        status, message = 400, f"this request is not one of the page's: {error}"
    except LookupError as error:
        status, message = 404, str(error)
    except ValueError as error:
        status, message = 400, str(error)
    except OSError as error:
        status, message = 500, str(error)
    return web.json_response({"error": redact(message)}, status=status)
