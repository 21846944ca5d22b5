"""Headless Chromium for the pages' tests."""

import shutil
from contextlib import contextmanager

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@contextmanager
def chromium():
    """The browser on PATH; the test is skipped if there is none."""
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@contextmanager
def opened(browser, path, *, before=None, **options):
    """The file at ``path`` in a fresh profile. It must raise no error and fetch nothing."""
    faults = []
    with browser.new_context(offline=True, **options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda ask: ask.url.startswith("http") and faults.append(ask.url))
        if before:
            page.add_init_script(before)
        page.goto(path.as_uri())
        yield page
    assert not faults
