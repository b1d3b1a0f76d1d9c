"""The page in headless Chromium and Firefox, used in a hurry, over a slow line and in two tabs."""

import csv
import io
import os
import threading
import zipfile

import pytest
from PIL import Image
from processes import program
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select, WebDriverWait
from served import NAMES, SAID, label, serving, write_lessons, write_talks
from videos import plain, teach_colours, write_scenes

import vmrjax
from vmrjax.serving.api import Api
from vmrjax.serving.labelling import Labelling

pytestmark = pytest.mark.slow

HOSTILE = "</title><img src=x onerror=\"document.title='run'\"> & blue"
NAME = "<b>it's #1 100%?.webm"
# Against a hang, and no test of speed.
PATIENCE_SECONDS = 300


class Page:
    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, downloads

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def value(self, expression):
        finders = "const $ = (one) => document.querySelector(one), $$ = (one) => [...document.querySelectorAll(one)];"
        return self.browser.execute_script(f"{finders} return {expression}")

    def texts(self, selector):
        return self.value(f"$$({selector!r}).map((one) => one.textContent)")

    def wait(self, condition):
        return WebDriverWait(self.browser, PATIENCE_SECONDS, 0.03).until(lambda _: condition())

    def until(self, condition):
        self.wait(lambda: self.value(condition))

    def visit(self, address):
        self.browser.get(address)
        self.until("$('.card')")

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def search(self, text):
        self.press(Keys.ESCAPE, "/", text, Keys.ENTER)
        self.until("$('.card')")

    def reword(self, text):
        self.value("$('#sentence').select()")
        self["#sentence"].send_keys(text)

    def drag(self, selector, pixels, offset=0):
        actions = ActionChains(self.browser, duration=0).move_to_element_with_offset(self[selector], offset, 0)
        actions.click_and_hold().move_by_offset(pixels, 0).release().perform()

    def saving(self, keys, message):
        self.value("$('#toast').textContent = ''")
        self.press(*keys)
        self.until("$('#toast').textContent")
        assert message in self.texts("#toast")[0]

    def exported(self, kind, name):
        if not self["#exporter"].is_displayed():
            self["#exporting"].click()
        Select(self["#format"]).select_by_value(kind)
        self["#export"].click()
        path = self.downloads / name
        self.wait(lambda: path.exists() and path.stat().st_size and len(list(self.downloads.iterdir())) == 1)
        content = path.read_bytes()
        path.unlink()
        return content

    def exported_rows(self):
        rows = csv.DictReader(io.StringIO(self.exported("csv", "moments.csv").decode("utf-8-sig")))
        return [(float(row["start"]), float(row["end"]), row["sentence"]) for row in rows]

    def colour(self):
        return Image.open(io.BytesIO(self["video"].screenshot_as_png)).convert("RGB").resize((3, 3), 0).getpixel((1, 1))


def start_chromium(downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    quiet = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    for flag in ("headless", *quiet.split(), *["no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(f"--{flag}")
    saving = {
        "download.default_directory": str(downloads),
        "profile.default_content_setting_values.automatic_downloads": 1,
    }
    options.add_experimental_option("prefs", saving)
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def start_firefox(downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr")
    options.add_argument("--headless")
    # Without a sound card, Firefox would refuse a file of sound alone.
    options.set_preference("media.cubeb.force_mock_context", True)
    for name, value in {"folderList": 2, "dir": str(downloads), "alwaysOpenPanel": False}.items():
        options.set_preference(f"browser.download.{name}", value)
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


@pytest.fixture(scope="module", params=[start_chromium, start_firefox], ids=["chromium", "firefox"])
def started(request, tmp_path_factory):
    with request.param(downloads := tmp_path_factory.mktemp("downloads")) as browser:
        yield Page(browser, downloads)


@pytest.fixture
def page(started):
    started.browser.set_window_size(1280, 900)
    yield started
    started.browser.get("about:blank")


@pytest.fixture
def library(tmp_path, tiny_encoder, monkeypatch):
    teach_colours(monkeypatch)
    write_scenes(tmp_path / "videos" / NAME, [("red", 5), ("blue", 3), ("green", 12)], rate=10)
    # No browser has this codec, and the moment lies across two converted pieces.
    scenes = [("green", 4), ("yellow", 4), ("red", 4)]
    write_scenes(tmp_path / "videos" / "old.mov", scenes, rate=25, codec="mjpeg", prepare=as_jpeg)
    vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    return tmp_path / "library"


@pytest.fixture
def line(monkeypatch):
    """While this is cleared, the answers to saves are held back."""
    is_open, save = threading.Event(), Labelling.save
    is_open.set()
    monkeypatch.setattr(Labelling, "save", lambda *given: (save(*given), is_open.wait(PATIENCE_SECONDS))[0])
    return is_open


@pytest.fixture
def client(library, tiny_encoder, line):
    with serving(library, tiny_encoder) as running:
        yield running
        line.set()


def as_jpeg(stream):
    stream.pix_fmt = "yuvj420p"


def saved(client):
    return [tuple(one.values())[1:] for one in client.labels()]


def test_moments_play_in_any_format_and_text_stays_text(page, client):
    page.visit(client.address)
    page.search(HOSTILE)
    page.visit(page.browser.current_url)
    page.until("$('.card img').naturalWidth")
    assert (page["h1"].text, page[".card .video"].text, page.browser.title) == (HOSTILE, NAME, f"{HOSTILE} – vmrjax")
    for query, start, end, shown in (("blue", 5, 8, (0, 0, 1)), ("yellow", 4, 8, (1, 1, 0))):
        page.search(query)
        page.press("j")
        page.until(f"$('#play').textContent == 'Play' && $('#clock').textContent >= '0:0{end}'")
        assert page["#span-text"].text.startswith(f"0:0{start}.0 – 0:0{end}.0")
        assert page["video"].get_attribute("src").startswith("blob:") == (query == "yellow")
        page.press(Keys.LEFT, Keys.LEFT, Keys.LEFT)
        page.wait(lambda shown=shown: tuple(one > 150 for one in page.colour()) == shown)
    page.press(" ")
    assert page["#play"].text == "Pause"
    page.press(" ")
    assert (page["#play"].text, page["#clock"].text >= "0:05") == ("Play", True)
    page.press(Keys.RIGHT, Keys.RIGHT, Keys.RIGHT, Keys.RIGHT, "m")
    page.until("location.search.includes('like') && $('#frame img')?.naturalWidth")
    assert set(page.texts(".first strong")) == {"0:00 – 0:05", "0:08 – 0:12"}
    page.browser.back()
    page.until("!$('#editor').hidden && $('.card [aria-current] strong').textContent == '0:04 – 0:08'")
    page.browser.set_window_size(390, 800)
    assert page.value("document.documentElement.scrollWidth <= innerWidth")


def test_no_answer_stands_under_another_filter_or_picture(page, client, monkeypatch, tmp_path):
    page.visit(f"{client.address}/?query=green")
    headings = page.texts(".card .video")
    assert sorted(name for name in headings if " of " not in name) == [NAME, "old.mov"]
    assert (headings[1].startswith("2 of "), page.texts(".card .soft")[0].startswith("Seen · ")) == (True, True)
    may_answer, found = threading.Event(), Api._found
    monkeypatch.setattr(
        Api, "_found", lambda *given: (given[-1].get("per_video") != "2" or may_answer.wait()) and found(*given)
    )
    try:
        page["#narrow"].click()
        Select(page["[name=per_video]"]).select_by_visible_text("2")
        assert page.texts(".card") == []
        Select(page["[name=per_video]"]).select_by_visible_text("1")
        page.until("$('.card')")
    finally:
        may_answer.set()
    page.search("red")
    assert (len(page.texts(".card")), page.browser.current_url.endswith("query=red&per_video=1")) == (2, True)

    (tmp_path / "bad.png").write_text("no picture")
    page["#file"].send_keys(str(tmp_path / "bad.png"))
    page.until("$('#toast').textContent.includes('bad.png: this is not') && $('h1').textContent == 'red'")
    Image.fromarray(plain("yellow")).save(tmp_path / "good.png")
    page["#file"].send_keys(str(tmp_path / "good.png"))
    page.until("location.search.includes('picture')")
    page.browser.refresh()
    page.until("$('#frame img')?.naturalWidth")
    assert (page.texts(".card .video"), page.texts(".card strong")[0]) == (["old.mov", NAME], "0:04 – 0:08")
    page.browser.back()
    page.until("$('h1').textContent == 'red' && $('.card')")
    page["#widen"].click()
    page.until("$$('.card').length > 2")


def test_the_transcript_follows_the_player_and_not_against_its_reader(page, tmp_path, tiny_encoder, monkeypatch):
    write_talks(tmp_path / "videos", monkeypatch)
    vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    current = "$('#transcript [aria-selected] span')?.textContent"
    with serving(tmp_path / "library", tiny_encoder) as client:
        page.visit(f'{client.address}/?query="room B214"&streams=speech')
        assert (page.texts(".said"), page.texts(".said mark")) == ([SAID[30]], ["room B214"])
        page.press("j")
        page.until("$('#transcript .match') && $('[role=listbox]').scrollTop")
        assert (page.texts("#transcript .match span"), page.texts("#transcript mark")) == ([SAID[30]], ["room B214"])
        page.saving("a", "Saved.")
        page.value("$$('#transcript li')[32].click()")
        page.until(f"{current} == 'Line number 32.'")
        page.value("$('[role=listbox]').scrollTop = 0")
        page.until(f"{current} >= 'Line number 34.'")
        assert (page.value("$('[role=listbox]').scrollTop"), page["#transcript button"].is_displayed()) == (0, True)
        page.press("t", Keys.HOME, Keys.DOWN, Keys.ENTER, " ")
        page.until(f"{current} == '{SAID[1]}' && $('#transcript button').hidden")
        assert page["#transcript [aria-selected] span"].value_of_css_property("direction") == "rtl"

        page.search("figs")
        page.press("jm")
        page.until("$('#clock').textContent >= '0:02.5' && $('#stage-note').hidden")
        assert not any(page[one].is_displayed() for one in ("video", "#like", ".card img"))
        page.saving("a", "Saved.")
        assert [(one["video"], one["is_spoken"]) for one in client.labels("is_spoken")] == [
            ("talk.webm", True),
            ("shows/pod.mp3", True),
        ]


def test_a_new_label_replaces_none_however_slow_the_answers(page, client, line):
    page.visit(f"{client.address}/?query=blue")
    line.clear()
    page.press("jan")
    page.reword(f"second{Keys.ENTER}")
    page.drag("#detail", 60, 100)
    page.press("a")
    page.reword(f"another sentence{Keys.ENTER}")
    page.reword(f"a cat{Keys.ESCAPE}x")
    # The first card is opened again before it is known to be saved.
    page.press("jkw")
    line.set()
    page.until("$('.badge').textContent == 'Wrong'")
    assert [one[2:] for one in saved(client)] == [
        ("blue", True),
        *((sentence, False) for sentence in ("second", "second", "another sentence", "a cat")),
    ]
    page.saving("u", "Undone: blue")
    assert saved(client)[0] == (5, 8, "blue", False)
    ActionChains(page.browser).key_down(Keys.CONTROL).key_down(Keys.SHIFT).send_keys("z").perform()
    ActionChains(page.browser).key_up(Keys.SHIFT).key_up(Keys.CONTROL).perform()
    page.until("$('.badge').textContent == 'Wrong'")

    page["#to-labels"].click()
    page.until("$('h1').textContent == '5 labels'")
    page.press("j")
    page.reword("a dog")
    page.saving([Keys.ENTER], "Saved as not in this video.")
    page.press("j")
    assert (page["#sentence"].get_attribute("value"), saved(client)[-1]) == (
        "another sentence",
        (None, None, "a dog", False),
    )
    before = client.labels("revision")
    page["#find"].click()
    page.press("box pup", *[Keys.BACKSPACE] * 7, "dog")
    page.until("$('h1').textContent == '1 of 5 labels'")
    page["#to-search"].click()
    page[".brand"].click()
    page.until("$$('.card').length == 2")
    page.press("j")
    page["#find"].click()
    for key in "old.mou":
        page.press(key)
        page.until("location.search.endsWith($('#find').value)")
    assert (page["#find"].get_attribute("value"), page.texts(".card"), client.labels("revision")) == (
        "old.mou",
        [],
        before,
    )


def test_the_second_tab_is_told(page, client):
    page.visit(f"{client.address}/?query=blue")
    page.press("j")
    first = page.browser.current_window_handle
    page.browser.switch_to.new_window("window")
    second = page.browser.current_window_handle
    page.visit(f"{client.address}/?query=blue")
    page.press("j")
    ActionChains(page.browser).double_click(page["#accept"]).perform()
    page.until("$('#accept').textContent == 'Save'")
    assert page.texts("#toast") == ["Saved."]
    page.browser.switch_to.window(first)
    page.saving("w", "another label says this moment is right")
    page.until("!$('#clash').hidden && ($('#other').click() ?? true)")
    page["#end"].send_keys(Keys.LEFT, Keys.LEFT)
    page.saving("a", "Saved.")
    page.browser.switch_to.window(second)
    page["#end"].send_keys(Keys.RIGHT)
    page.saving("a", "changed elsewhere")
    page.saving("u", "stays as it is")
    assert saved(client) == [(5, 7.8, "blue", False)]
    page.browser.close()
    page.browser.switch_to.window(first)


def test_the_page_recovers_from_a_lost_connection(page, library, tiny_encoder):
    with serving(library, tiny_encoder) as client:
        assert all(client.change(one).ok for one in (label(NAME, 1, 2, "one"), label("old.mov", 1, 2, "two")))
        page.visit(f"{client.address}/?view=labels")
        page.saving(["j", Keys.DELETE], "Deleted.")
    page.saving("u", "cannot be reached")
    page.press("j")
    page.reword("mended")
    page.saving([Keys.ENTER], "may not have been saved")
    page.until("$('#notices').textContent.includes('cannot be reached')")
    (library.parent / "videos" / "old.mov").unlink()
    with serving(library, tiny_encoder, client.port) as client:
        page.until("!$('#notices').textContent")
        page.saving("u", "Undone: two")
        assert "mended" in page["#unsaved"].text
        page.saving("a", "Saved.")
        page.wait(lambda: page.texts(".card strong") == ["two", "mended"])
        assert not page["#unsaved"].text
        assert page.texts(".lost") == ["Video gone", ""]
        (library / "labels.csv").write_text("video,start,end,sentence\na.mp4,x,2,b\n")
        page.until("$('#notices').textContent.includes('line 2')")
        page.saving([Keys.DELETE], "Deleted.")


def test_an_export_is_what_the_cards_show(page, client, line):
    page.visit(f"{client.address}/?query=green&per_video=2")
    ticks = page.browser.find_elements("css selector", ".card > input")
    for tick in (ticks[0], *ticks[2:]):
        tick.click()
    page.press("j")
    page["#end"].send_keys(Keys.LEFT)
    page.reword("a lawn")
    page.saving([Keys.ENTER], "Saved.")
    page.press("jj")
    page["#start"].send_keys(Keys.RIGHT)
    line.clear()
    page.press("jw")
    threading.Timer(1, line.set).start()
    rows = page.exported_rows()
    shown = [[float(time[2:]) for time in text.split(" – ")] for text in page.texts(".first strong")]
    assert rows == [(*shown[0], "a lawn"), (*shown[1], "green")]
    assert (shown[0][1] % 1, shown[1][0] % 1) == pytest.approx((0.9, 0.1))
    assert page.texts(".badge") == ["Accepted", "", "Trimmed", "Wrong"]
    assert len(zipfile.ZipFile(io.BytesIO(page.exported("edl", "moments.zip"))).namelist()) == 2
    page.until("$('#export-notes').textContent.includes('a file for each')")


def test_all_is_all_and_ticks_follow_their_labels(page, client, library):
    rows = "".join(f"old.mov,1,2,number {number}\n" for number in range(224))
    (library / "labels.csv").write_text(f"video,start,end,sentence\n{rows}")
    page.visit(f"{client.address}/?view=labels")
    assert (len(page.exported_rows()), page.texts("h1")) == (224, ["224 labels"])
    page.until("$('#export').textContent == 'Export all 224'")
    page.value("$('#next').click()")
    page.until("$('#page').textContent == 'Page 2 of 5'")
    for tick in page.browser.find_elements("css selector", ".card > input")[:2]:
        tick.click()
    page.saving(["j", Keys.DELETE], "Deleted.")
    page.press("j")
    page["#end"].send_keys(Keys.RIGHT)
    page.saving("a", "Saved.")
    assert page.exported_rows() == [(1, 2.1, "number 174")]
    page["#untick"].click()
    assert page["#export"].text == "Export all 223"


def test_more_moments_survive_a_failure_and_going_back(page, library, tiny_encoder, monkeypatch):
    for number in range(25):
        write_scenes(library.parent / "videos" / f"{number}.mp4", [((200, number * 4, 0), 2)], rate=1)
    vmrjax.extract(library.parent / "videos", library, encoder=str(tiny_encoder))
    with serving(library, tiny_encoder) as client:
        page.visit(f"{client.address}/?page=2")
        assert len(page.texts(".card")) == 3
        page.search("red")
        with monkeypatch.context() as failing:
            failing.setattr(Api, "_library", lambda _: 1 / 0)
            page.value("$('#more').click()")
            page.until("$('#toast').textContent")
        assert len(page.texts(".card")) == 12
        page.value("$('#more').click()")
        page.until("$$('.card').length == 24 && location.search.includes('count')")
        page["#to-labels"].click()
        page.browser.back()
        page.until("$$('.card').length == 24")


def test_what_to_expect_of_teaching_follows_the_number_of_labels(browser, tmp_path, tiny_encoder):
    write_lessons(tmp_path / "videos", 5)
    labels, page = [label(f"{at % 5}.mp4", 1, 4, f"thing {at}") for at in range(50)], Page(browser, tmp_path)
    with serving(tmp_path / "videos", tiny_encoder) as client:
        client.status_when(lambda status: not status["indexing"]["is_running"])
        assert all(client.change(add=one).ok for one in labels[:49])
        browser.get(f"{client.address}/?view=teach")
        page.until("$('#outlook')?.textContent.includes('25 such labels made no clear difference')")
        assert client.change(add=labels[49]).ok
        page.until("$('#outlook').textContent.includes('two or three more moments in a hundred')")
    with serving(tmp_path / "videos", tiny_encoder, settings={"model.width": "16"}) as client:
        browser.get(f"{client.address}/?view=teach")
        page.until("$('#outlook')?.textContent.includes('a network gained nothing from 200')")


def test_teaching_takes_a_better_model_and_can_go_back(browser, tmp_path, tiny_encoder):
    labels, page = write_lessons(tmp_path / "videos"), Page(browser, tmp_path)
    small = {"model.width": "16", "model.members": "1", "model.layers": "1", "train.steps": "80"}
    with serving(tmp_path / "videos", tiny_encoder, settings=small) as client:
        client.status_when(lambda status: not status["indexing"]["is_running"])
        untaught = client.read("/api/search", query=NAMES["red"])
        assert all(client.change(add=one).ok for one in [*labels[:18], label("0.mp4", None, None, "a cat")])
        browser.get(f"{client.address}/?view=teach")
        page.until("$('#lacking')")
        assert (page["#lacking"].text, page["#teach"].is_enabled()) == ("Teaching needs 2 more moments.", False)
        assert all(client.change(add=one).ok for one in labels[18:])
        page.until("$('#outlook')?.textContent.includes('Your labels repeat their sentences')")
        page.until("!$('#teach').disabled && ($('#teach').click() ?? true)")
        page.until("$('#stage')")
        assert client.read("/api/search", query=NAMES["red"]) == untaught
        page.until("$('#verdict') || $('#screen .notice.bad')")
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
        page["#forward"].click()
        page.until("$('#back')")
        assert client.read("/api/search", query=NAMES["red"]) == taught
