"""The page of `predict --html`, in headless Chromium."""

import io

import pytest
from PIL import Image
from selenium.webdriver.support.ui import WebDriverWait
from served import SAID, write_talks
from videos import plain, teach_colours, write_scenes, write_video

import vmrjax

pytestmark = pytest.mark.slow

HOSTILE = "</title></script><img src=x onerror=\"document.title='run'\"> {{ 7*7 }} & blue"
NAME = "<b>it's #1 100%?.webm"
PLAYER = "document.querySelector('video')"


def until(browser, condition):
    WebDriverWait(browser, 60, 0.02).until(lambda _: browser.execute_script(f"return {condition}"))


def is_blue(element):
    colour = Image.open(io.BytesIO(element.screenshot_as_png)).convert("RGB").resize((3, 3), 0).getpixel((1, 1))
    return colour[2] > 150 > max(colour[:2])


def test_moments_play_when_clicked_and_text_stays_text(browser, cli, tiny_encoder, tmp_path, monkeypatch):
    teach_colours(monkeypatch)
    write_scenes(tmp_path / "videos" / NAME, [("red", 5), ("blue", 2), ("green", 4)], rate=10)
    late = [(20 + at / 10, plain("blue" if 30 <= at < 50 else "yellow")) for at in range(90)]
    write_video(tmp_path / "videos" / "late.mp4", late)
    vmrjax.extract(tmp_path / "videos", tmp_path / "features", encoder=str(tiny_encoder))
    page = tmp_path / "pages" / "found.html"
    flags = [f"--video={tmp_path / 'features'}", f"--encoder={tiny_encoder}", f"--query={HOSTILE}", f"--html={page}"]
    assert cli("predict", *flags).status == 0

    browser.get(page.as_uri())
    assert browser.title == browser.find_element("tag name", "h1").text == HOSTILE
    assert {name.text for name in browser.find_elements("css selector", "h2.video")} == {NAME, "late.mp4"}
    until(browser, "document.images.length == 5 && [...document.images].every(image => image.naturalWidth)")
    for button in browser.find_elements("css selector", ".first button"):
        assert is_blue(button.find_element("tag name", "img"))
        browser.execute_script(f"window.from = null; {PLAYER}.onplay = () => window.from = {PLAYER}.currentTime")
        button.click()
        until(browser, f"window.from !== null && {PLAYER}.paused")
        assert browser.execute_script(f"return {PLAYER}.currentTime - window.from") > 1.5
        assert browser.execute_script(f"return {PLAYER}.ended") is False
        browser.execute_script(f"{PLAYER}.controls = false; {PLAYER}.currentTime = window.from + 1")
        until(browser, f"!{PLAYER}.seeking")
        WebDriverWait(browser, 10).until(lambda _: is_blue(browser.find_element("tag name", "video")))

    write_talks(tmp_path / "videos", monkeypatch)
    vmrjax.extract(tmp_path / "videos", tmp_path / "features", encoder=str(tiny_encoder))
    assert cli("predict", *flags[:2], flags[3], '--query="room B214"', "--streams=speech").status == 0
    browser.refresh()
    assert browser.find_element("css selector", "#transcript .match span").text == SAID[30]
    assert [mark.text for mark in browser.find_elements("tag name", "mark")] == ["room B214"] * 2
    browser.find_elements("css selector", "#transcript li")[33].click()
    until(browser, f"{PLAYER}.currentTime > 66")
    assert cli("predict", *flags[:2], flags[3], '--query="fresh figs"', "--streams=speech").status == 0
    browser.refresh()
    until(browser, f"{PLAYER}.currentTime >= 2 && !document.images.length")

    (tmp_path / "videos").rename(tmp_path / "moved")
    browser.refresh()
    until(browser, "document.querySelector('#stage-note').textContent.includes('has moved')")
