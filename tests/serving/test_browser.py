"""The page in headless Chromium, from searching to teaching."""

import io

import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import WebDriverWait
from served import NAMES, label, serving, write_lessons
from videos import teach_colours, write_scenes

import vmrjax

pytestmark = pytest.mark.slow

HOSTILE = "</title><img src=x onerror=\"document.title='run'\"> & blue"
NAME = "<b>it's #1 100%?.webm"


class Page:
    def __init__(self, browser):
        self.browser = browser

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def until(self, condition):
        code = f"const $ = (selector) => document.querySelector(selector); return {condition}"
        WebDriverWait(self.browser, 600, 0.03).until(lambda _: self.browser.execute_script(code))

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def search(self, text):
        self.press(Keys.ESCAPE, "/", text, Keys.ENTER)
        self.until("$('.card > button') && $('#export')")

    def saving(self, keys, message):
        self.browser.execute_script("document.querySelector('#toast-text').textContent = ''")
        self.press(*keys)
        self.until("$('#toast-text').textContent")
        assert self["#toast-text"].get_attribute("textContent") == message

    def colour(self):
        return Image.open(io.BytesIO(self["video"].screenshot_as_png)).convert("RGB").resize((3, 3), 0).getpixel((1, 1))


@pytest.fixture
def client(tmp_path, tiny_encoder, monkeypatch):
    teach_colours(monkeypatch)
    write_scenes(tmp_path / "videos" / NAME, [("red", 5), ("blue", 3), ("green", 12)], rate=10)
    # No browser has this codec, and the moment lies across two converted pieces.
    write_scenes(
        tmp_path / "videos" / "old.mov",
        [("green", 4), ("yellow", 4), ("red", 4)],
        rate=10,
        codec="mjpeg",
        prepare=as_jpeg,
    )
    vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    with serving(tmp_path / "library", tiny_encoder) as started:
        yield started


def as_jpeg(stream):
    stream.pix_fmt = "yuvj420p"


def test_moments_play_in_any_format_and_text_stays_text(browser, client):
    page = Page(browser)
    browser.get(client.address)
    page.until("document.querySelectorAll('.card').length == 2")
    page.search(HOSTILE)
    browser.get(browser.current_url)
    page.until("$('.card img')?.naturalWidth")
    assert (page["h1"].text, page[".card .soft"].text, browser.title) == (HOSTILE, NAME, f"{HOSTILE} – vmrjax")
    for query, start, end, shown in (("blue", 5, 8, (0, 0, 1)), ("yellow", 4, 8, (1, 1, 0))):
        page.search(query)
        page.press("j")
        page.until(f"$('#play').textContent == 'Play' && $('#clock').textContent >= '0:0{end}'")
        assert page["#span-text"].text.startswith(f"0:0{start}.0 – 0:0{end}.0")
        assert page["video"].get_attribute("src").startswith("blob:") == (query == "yellow")
        page.press(Keys.LEFT, Keys.LEFT, Keys.LEFT)
        WebDriverWait(browser, 30).until(lambda _, shown=shown: tuple(one > 150 for one in page.colour()) == shown)
    page.press(Keys.RIGHT, Keys.RIGHT, Keys.RIGHT, Keys.RIGHT, "m")
    page.until("location.search.includes('like') && $('#export')")
    assert {one.text for one in browser.find_elements("css selector", ".card strong")[:2]} == {
        "0:00 – 0:05",
        "0:08 – 0:12",
    }
    assert not [line for line in browser.get_log("browser") if line["level"] == "SEVERE"]
    browser.set_window_size(390, 800)
    page.press("j")
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_labels_are_made_by_keys_and_by_dragging_in_two_tabs(browser, client, tmp_path):
    def saved():
        return [tuple(one.values())[1:] for one in client.read("/api/labels")["labels"]]

    page = Page(browser)
    browser.get(f"{client.address}/?query=blue")
    page.until("$('#export')")
    page.saving("ja", "Saved.")
    page["#end"].send_keys(Keys.LEFT, Keys.LEFT)
    page.saving("a", "Saved.")
    assert (saved(), page[".badge"].text) == ([(5, 7.8, "blue", False)], "Accepted")
    page.saving("u", "Undone.")
    assert saved() == [(5, 8, "blue", False)]
    second = page["#detail"].size["width"] / 16
    ActionChains(browser).drag_and_drop_by_offset(page["#start"], round(-2 * second), 0).perform()
    page.saving("a", "Saved.")
    assert saved() == [(pytest.approx(3, abs=0.11), 8, "blue", False)]

    first_tab = browser.current_window_handle
    browser.switch_to.new_window("tab")
    browser.get(f"{client.address}/?query=yellow")
    page.until("$('#export')")
    page.saving("jw", "Saved as wrong.")
    page.saving("nx", "Saved as not in this video.")
    browser.switch_to.window(first_tab)
    page.press("n")
    ActionChains(browser).drag_and_drop_by_offset(page["#detail"], round(3 * second), 0).perform()
    page["#sentence"].clear()
    page["#sentence"].click()
    page.saving(["green", Keys.ENTER], "Saved.")
    assert [one[2:] for one in saved()] == [("blue", False), ("yellow", False), ("green", False), ("yellow", True)]
    page.saving([Keys.DELETE], "Deleted.")
    page["#to-labels"].click()
    page.until("$('h1').textContent == '3 labels'")

    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page["select"].send_keys("Table")
    page["#export"].click()
    WebDriverWait(browser, 30).until(lambda _: (tmp_path / "moments.csv").exists())
    assert (tmp_path / "moments.csv").read_text().splitlines()[1].endswith(",8.0,blue,0.0")

    (tmp_path / "library" / "labels.csv").write_text("video,start,end,sentence\na,x,2,b\n")
    page.until("$('#screen').textContent.includes('line 2')")


@pytest.mark.optimised
def test_teaching_takes_a_better_model_and_can_go_back(browser, tmp_path, tiny_encoder):
    labels, page = write_lessons(tmp_path / "videos"), Page(browser)
    small = {"model.width": "16", "model.members": "1", "model.layers": "1", "train.steps": "80"}
    with serving(tmp_path / "videos", tiny_encoder, settings=small) as client:
        client.status_when(lambda status: not status["indexing"]["is_running"])
        untaught = client.read("/api/search", query=NAMES["red"])
        assert all(client.change(add=one).ok for one in [*labels[:18], label("0.mp4", None, None, "a cat")])
        browser.get(f"{client.address}/?view=teach")
        page.until("$('#lacking')")
        assert (page["#lacking"].text, page["#teach"].is_enabled()) == ("Teaching needs 2 more moments.", False)
        assert all(client.change(add=one).ok for one in labels[18:])
        page.until("!$('#teach').disabled && ($('#teach').click() ?? true)")
        page.until("$('#stage')")
        assert client.read("/api/search", query=NAMES["red"]) == untaught
        page.until("$('#verdict') || $('.notice.bad')")
        assert "The new model is better" in page["#screen"].text
        outcome = client.read("/api/status")["teaching"]["outcome"]
        assert outcome["after"]["recall"] > 70 > outcome["before"]["recall"]
        taught = client.read("/api/search", query=NAMES["red"])
        assert taught != untaught
    with serving(tmp_path / "videos", tiny_encoder) as client:
        assert client.read("/api/search", query=NAMES["red"]) == taught
        browser.get(f"{client.address}/?view=teach")
        page.until("$('#back') && ($('#back').click() ?? true)")
        page.until("!$('#back')")
        assert client.read("/api/search", query=NAMES["red"]) == untaught
