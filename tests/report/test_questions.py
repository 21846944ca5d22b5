"""The answering page in Chromium, and its file in the real pairs reader."""

import base64
import io
import os

import numpy as np
import pytest
from PIL import Image

from dlms_dist.estimators.base import take_in
from dlms_dist.io.answers import read_pairs
from dlms_dist.io.items import FileNames, RowNumbers
from dlms_dist.report.questions import MAX_QUESTIONS, write_questions
from dlms_dist.workflows.result import Collection
from tests.browser import chromium, opened

NAMES = [
    "</script><img src=x onerror=alert(1)>.png",
    '=HYPERLINK("x").png',
    "a,b;c.png",
    "顔/ü ש.png",
    "two\nlines.png",
    os.fsdecode(b"latin-\xe9.png"),
    "{{ 7 * 7 }} &amp;.png",
    " space.png",
]
PAIRS = np.array([[0, 1], [2, 3], [4, 5], [6, 7], [1, 7]])
SHADES = np.arange(len(NAMES), dtype=np.uint8) * 30


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def path(tmp_path):
    images = np.broadcast_to(SHADES[:, None, None], (len(NAMES), 12, 10))
    write_questions(tmp_path / "ask.html", Collection(take_in(images), "<b>x", NAMES), PAIRS)
    return tmp_path / "ask.html"


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def position(page):
    return page.inner_text("#position")


def saved(page, folder, items):
    """What the pairs reader makes of every file that the page has saved, once it saves another."""
    with page.expect_download() as download:
        page.click("#save")
    name = download.value.suggested_filename.removesuffix(".csv")
    download.value.save_as(folder / f"{name} ({len(list(folder.iterdir()))}).csv")
    answers = read_pairs(sorted(folder.glob("answers-*.csv"), reverse=True), items)
    return dict(zip(map(tuple, answers.links.tolist()), answers.same.tolist(), strict=True))


def test_answers_survive_a_reload_and_reach_the_pairs_reader(browser, path, tmp_path):
    with opened(browser, path) as page:
        press(page, "s", "s", "u", "d")
        page.reload()
        assert position(page) == "pair 3 of 5"
        page.click("#same")
        press(page, "D", "k", "s")  # the last comes after the end
        assert page.is_visible("#finished")
        answers = saved(page, tmp_path, FileNames(NAMES, "photos"))
        assert answers == {(0, 1): True, (2, 3): False, (4, 5): True, (6, 7): False}
        press(page, "Backspace", "d")
        assert saved(page, tmp_path, FileNames(NAMES, "photos")) == answers | {(1, 7): False}
        press(page, "u", "u", "s", "k")
        assert saved(page, tmp_path, FileNames(NAMES, "photos")) == answers | {(6, 7): True}
        press(page, "u", "u")
        del answers[6, 7]
        assert saved(page, tmp_path, FileNames(NAMES, "photos")) == answers
    file = min(tmp_path.glob("answers-*.csv"))
    assert '"./=HYPERLINK' in file.read_text(encoding="utf-8")


def test_each_question_shows_its_own_pictures_and_names_as_text(browser, path):
    with opened(browser, path) as page:
        assert "<b>x" in page.inner_text("header")
        for pair in PAIRS:
            for figure, row in zip(page.locator("figure").all(), pair, strict=True):
                content = base64.b64decode(figure.locator("img").get_attribute("src").split(",")[1])
                assert np.mean(Image.open(io.BytesIO(content))) == SHADES[row]
                assert (
                    figure.text_content() == NAMES[row].encode(errors="backslashreplace").decode()
                )
            assert page.locator("img").count() == 2
            press(page, "k")
        assert page.is_disabled("#save")


def test_held_keys_and_browser_shortcuts_answer_nothing(browser, path):
    with opened(browser, path) as page:
        for _ in range(3):
            page.keyboard.down("s")
        press(page, "Control+d", "Shift", "x")
        assert position(page) == "pair 2 of 5"
        page.dispatch_event("body", "keydown", {"key": "в", "code": "KeyD"})
        assert page.inner_text("#last") == "Pair 2: different"


def test_a_second_tab_follows_the_first_and_other_items_start_afresh(browser, path):
    with opened(browser, path) as page:
        second = page.context.new_page()
        second.goto(path.as_uri())
        press(page, "s", "d")
        second.get_by_text("pair 3 of 5").wait_for()
        write_questions(path, Collection(take_in(np.eye(8)), "<b>x", NAMES), PAIRS[::-1])
        page.reload()
        assert position(page) == "pair 1 of 5"


def test_a_double_click_and_a_held_enter_answer_once(browser, path):
    with opened(browser, path) as page:
        page.dblclick("#same")
        assert position(page) == "pair 2 of 5"
        for _ in range(3):
            page.keyboard.down("Enter")
        assert position(page) == "pair 3 of 5"


def test_the_buttons_stay_put_on_a_phone(browser, path):
    with opened(browser, path, viewport={"width": 360, "height": 640}, has_touch=True) as page:
        places = []
        for _ in range(len(PAIRS) + 1):
            places.append([page.locator(name).bounding_box() for name in ("#same", "#undo")])
            press(page, "s")
        assert places == places[:1] * len(places)
        assert places[0][1]["y"] + places[0][1]["height"] < 640


def test_a_page_that_is_written_again_keeps_the_answers(browser, tmp_path):
    collection, path = Collection(take_in(np.eye(8)), "rows"), tmp_path / "ask.html"
    write_questions(path, collection, PAIRS)
    with opened(browser, path) as page:
        press(page, "s", "d", "k")
        write_questions(path, collection, [[2, 3], [4, 5], [0, 7]])
        page.reload()
        assert position(page) == "pair 2 of 3"
        press(page, "s")
        assert saved(page, tmp_path, RowNumbers(8)) == {(0, 1): True, (2, 3): False, (4, 5): True}


def test_flat_rows_in_a_browser_without_storage(browser, tmp_path):
    write_questions(path := tmp_path / "ask.html", Collection(take_in(np.eye(8)), "rows"), PAIRS)
    refuse = "Object.defineProperty(window, 'localStorage', {get() { throw new Error() }})"
    with opened(browser, path, before=refuse) as page:
        assert page.locator("figcaption").all_inner_texts() == ["row 0", "row 1"]
        assert page.is_visible("#warning")
        press(page, "d", "s")
        assert saved(page, tmp_path, RowNumbers(8)) == {(0, 1): False, (2, 3): True}


def test_no_questions(browser, tmp_path):
    write_questions(path := tmp_path / "ask.html", Collection(take_in(np.eye(8)), "rows"), [])
    with opened(browser, path) as page:
        assert page.is_visible("#finished")


def test_too_many_questions_are_refused(path):
    before = path.read_bytes()
    with pytest.raises(ValueError, match="at most 20,000 pairs, got 20,001"):
        write_questions(path, Collection(take_in(np.eye(8)), ""), [[0, 1]] * (MAX_QUESTIONS + 1))
    assert path.read_bytes() == before
