"""A client of the review's server, which asks as its page does."""

import json
import subprocess
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import parse_qs, urlencode, urlsplit

from tests.commands import DLMS


class Refused(Exception):
    pass


class Tab:
    def __init__(self, url):
        self.url, parts = url, urlsplit(url)
        self.host, self.token = parts.netloc, parse_qs(parts.query)["token"][0]
        self.state = self.read("state")

    def raw(self, path, body=None, **headers):
        connection = HTTPConnection(self.host, timeout=120)
        try:
            connection.request("POST" if body else "GET", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def _ask(self, path, body=None):
        status, content = self.raw(path, body, Authorization=f"Bearer {self.token}")
        if status != 200:
            raise Refused(f"{status}: {json.loads(content)['error']}")
        return json.loads(content)

    def read(self, view, **query):
        return self._ask(f"/api/{view}?{urlencode(query)}")

    def write(self, action, **body):
        self.state = self._ask(
            f"/api/{action}", json.dumps(body | {"layout": self.state["layout"]})
        )
        return self.state

    def finish(self, task, **body):
        self.write(task, **body)
        while self.state["task"]["running"]:
            time.sleep(0.05)
            self.state = self.read("state")
        if "error" in self.state["task"]:
            raise Refused(self.state["task"]["error"])

    def question(self):
        return [item["row"] for item in self.read("question")["items"]]

    def answer(self, labels, count=1):
        for _ in range(count):
            first, second = pair = self.question()
            self.write("answer", pair=pair, same=bool(labels[first] == labels[second]))


@contextmanager
def serving(result, *options):
    """``dlms review`` as a process, and its link. It is killed at the end, with no warning."""
    command = [*DLMS, "review", str(result), "--no-browser", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().strip()
        finally:
            server.kill()
