"""The whole job in real browsers: from a folder with no pairs to named folders."""

import re
from pathlib import Path

import pytest
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from dlms_dist import load
from tests.browser import PROGRAMS, webdriver
from tests.commands import IMAGES, kind_of
from tests.reviews import serving

NAMES = ["<img src=x>", "猫", "third"]


class User:
    def __init__(self, browser):
        self.browser = browser

    def until(self, condition):
        wait = WebDriverWait(self.browser, 40, 0.05, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def sees(self, selector, text=""):
        def found():
            shown = (one for one in self.all(selector) if one.is_displayed())
            return next((one for one in shown if text in one.text), None)

        return self.until(found)

    def click(self, selector, text=""):
        self.until(lambda: self.sees(selector, text).click() or True)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def answer(self, count):
        done = int(re.match(r"\d+", self.sees("#estimate", "answer").text)[0])
        for number in range(done + 1, done + count + 1):
            first, second = (kind_of(one.text) for one in self.all("#pair figcaption"))
            self.press("s" if first == second else "d")
            self.sees("#estimate b", f"{number} answer")

    def open(self, name):
        self.press("/")
        self.sees("#search input").clear()
        self.sees("#search input").send_keys(name, Keys.ENTER)
        self.sees("main h2", name)
        self.sees(".tile img")
        self.press(Keys.ARROW_RIGHT, Keys.ENTER)
        self.sees("dialog h2", name)


@pytest.mark.parametrize("name", PROGRAMS)
def test_from_a_folder_with_no_pairs_to_named_folders(photos, dlms, name):
    with webdriver(name) as browser:
        user = User(browser)
        dlms("cluster photos --clusters 3 --out result")
        with serving("result") as (_, link):
            browser.get(link)
            user.sees("#verdict", "too few answers")
            user.sees(".line img")
            user.click("#verdict a")
            user.answer(4)
            user.press("u")
            user.sees("#estimate b", "3 answers")
            user.press("1")
            user.open("kind2/11.png")
            user.sees("dialog .full img")
            user.sees("dialog .tile img")
            user.press("x")
            user.sees("nav a", "Aside (1)")
        user.sees("#message", "The server has stopped")

        with serving("result") as (_, link):
            browser.get(link)
            user.sees("nav a", "Aside (1)")
            user.press("2")
            user.sees("#estimate b", "3 answers")
            user.answer(17)
            user.sees("#message", "Updated")  # the twentieth answer made a fit due
            user.click("#message button")
            user.answer(1)
            user.press("r")
            user.click("#message a", "See what changed")
            for kind, text in enumerate(NAMES):
                user.open(f"kind{kind}/10.png")
                user.click("dialog a")
                user.sees("#name").send_keys(text, Keys.ENTER)
                user.sees("main h2", text)
                user.click("#message button:last-child")
                user.click("main h2")
            user.press(Keys.ARROW_RIGHT, " ")
            moved = browser.switch_to.active_element.get_attribute("title")
            user.press("m")
            user.sees("dialog input").send_keys("猫", Keys.ENTER)
            user.sees("#message", "Moved")
            browser.refresh()
            user.click("nav a", "Export")
            user.click("main button", "Export")
            user.sees("#message", "Wrote")
            assert not user.all("img[src=x]")

    found = load("result").table.set_index("item")["label"].fillna("").to_dict()
    wanted = {item: NAMES[kind_of(item)] for item in IMAGES}
    assert found == wanted | {"kind2/11.png": "", moved: "猫"}
    folders = (path for path in Path("sorted").iterdir() if path.is_dir())
    sizes = {path.name: len(list(path.iterdir())) for path in folders}
    assert (sizes["猫"], sizes["third"], sum(sizes.values())) == (16, 13, len(IMAGES))
