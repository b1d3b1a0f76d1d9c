"""Makes the manual's picture of the page, with the real encoder, in headless Chromium.

    python -m benchmarks.page_picture --out=docs/how-to/page.jpg

The videos pan over those of scikit-image's photographs that are in the public domain or under CC0. One has
invented subtitles.
"""

import io
import shutil
import tempfile
import threading
from pathlib import Path

import av
from absl import app, flags
from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait
from skimage import data

import vmrjax
from vmrjax.data.transcripts import cues_of
from vmrjax.serving.server import Options, prepared
from vmrjax.video.speech.subtitles import as_subtitles

_VIDEOS = {
    "launch day.mp4": {"astronaut": 6, "rocket": 8, "hubble_deep_field": 5},
    "at home.mp4": {"coffee": 6, "chelsea": 7},
    "outside.mp4": {"camera": 6, "grass": 4},
}
_SUBTITLES = [
    "Good morning, and welcome to launch day.",
    "Our commander is suited up and ready.",
    "Out on the pad, the rocket has been fuelled.",
    "Its tanks are kept cold through the night.",
    "The four towers around it draw off lightning.",
    "Once in orbit, the telescope opens its eye.",
    "Every speck that it sees is a galaxy.",
]
_RATE, _SIZE = 10, (640, 360)


def film(path: Path, scenes: dict[str, int]) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", _RATE, width=_SIZE[0], height=_SIZE[1])
        for name, seconds in scenes.items():
            photograph = Image.fromarray(getattr(data, name)()).convert("RGB")
            for frame in range(seconds * _RATE):
                width = photograph.width * (1 - 0.2 * frame / seconds / _RATE)
                height = width * _SIZE[1] / _SIZE[0]
                left, top = (photograph.width - width) / 2, (photograph.height - height) / 3
                shown = photograph.resize(_SIZE, box=(left, top, left + width, top + height))
                container.mux(stream.encode(av.VideoFrame.from_image(shown)))
        container.mux(stream.encode())


def photograph_page(address: str) -> Image.Image:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "no-sandbox", "hide-scrollbars", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        size = {"width": 1440, "height": 760, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get(f"{address}/?query=a rocket on its launch pad")
        WebDriverWait(browser, 60).until(lambda _: browser.find_elements("css selector", ".card > button"))[0].click()
        is_ready = (
            "return [...document.images].every(one => one.complete) && document.querySelector('video').currentTime > 9"
        )
        WebDriverWait(browser, 60).until(lambda _: browser.execute_script(is_ready))
        return Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, scenes in _VIDEOS.items():
            film(Path(folder, name), scenes)
        seconds = sum(_VIDEOS["launch day.mp4"].values()) / len(_SUBTITLES)
        cues = cues_of((at * seconds, (at + 1) * seconds, text) for at, text in enumerate(_SUBTITLES))
        Path(folder, "launch day.en.srt").write_text(as_subtitles(cues, ".srt"), "utf-8")
        vmrjax.extract(folder, library := Path(folder, "library"))
        with prepared(Options(library, port=0)) as (server, listening):
            threading.Thread(target=server.run, args=([listening],), daemon=True).start()
            photograph_page(f"http://127.0.0.1:{listening.getsockname()[1]}").save(flags.FLAGS.out, quality=85)


if __name__ == "__main__":
    flags.DEFINE_string("out", None, "The picture's file.", required=True)
    app.run(main)
