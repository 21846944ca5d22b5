"""Browsers for the pages' tests."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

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


#: Each browser's program, and its WebDriver.
PROGRAMS = {
    "chromium": ("chromium", "chromedriver"),
    "firefox": ("firefox-esr", "geckodriver"),
    "webkit": ("Xvfb", "WebKitWebDriver"),
}


@contextmanager
def webdriver(name):
    """One of ``PROGRAMS`` through Selenium; the test is skipped if it is not on PATH."""
    selenium = pytest.importorskip("selenium.webdriver")
    program, driver = map(shutil.which, PROGRAMS[name])
    if not (program and driver):
        pytest.skip("needs {} and {} on PATH".format(*PROGRAMS[name]))
    with ExitStack() as stack:
        if name == "webkit":  # it has no headless mode
            command = [program, "-displayfd", "1", "-nolisten", "tcp"]
            screen = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(screen.terminate)
            env = os.environ | {"DISPLAY": f":{int(screen.stdout.readline())}"}
            service = selenium.WebKitGTKService(driver, env=env)
            browser = selenium.WebKitGTK(selenium.WebKitGTKOptions(), service)
        else:
            kind = "Chrome" if name == "chromium" else "Firefox"
            options = getattr(selenium, f"{kind}Options")()
            options.binary_location = program
            for flag in ["--headless", *["--no-sandbox", *QUIET] * (name == "chromium")]:
                options.add_argument(flag)
            browser = getattr(selenium, kind)(options, getattr(selenium, f"{kind}Service")(driver))
        stack.callback(browser.quit)
        browser.set_window_size(1200, 900)
        yield browser
