"""Which videos a browser gets as they are, and what the page says of one that has left."""

import io

import av
import numpy as np
import pytest
from selenium.webdriver.support.ui import WebDriverWait
from served import serving
from videos import write_scenes

import vmrjax
from vmrjax.serving.media import how_to_play


def test_sound_that_no_browser_decodes_is_converted(tmp_path, tiny_encoder):
    sounds = {"aac": True, "ac3": False, "eac3": False, "mp2": False}
    for seconds, codec in enumerate(sounds, 2):
        write_scenes(tmp_path / "videos" / f"{codec}.mp4", [("red", seconds)], sound=8, sound_codec=codec)
    vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    with serving(tmp_path / "library", tiny_encoder) as client:
        ids = {codec: client.id_of(f"{codec}.mp4") for codec in sounds}
        assert {codec: client.read(f"/api/videos/{ids[codec]}")["is_plain"] for codec in sounds} == sounds
        with av.open(io.BytesIO(client.get(f"/media/{ids['ac3']}/piece/0").content)) as piece:
            assert piece.streams.audio[0].codec.name == "aac"
            assert max(np.abs(frame.to_ndarray()).max() for frame in piece.decode(audio=0)) > 0.3


def test_an_mp3_is_converted_only_if_its_bit_rate_varies(tmp_path):
    def is_plain(name, **options):
        with av.open(path := tmp_path / name, "w") as file:
            stream = file.add_stream("libmp3lame", 16000, options, layout="mono", bit_rate=64000)
            noise = np.random.default_rng(0).uniform(-1, 1, (1, 32000)) * (np.arange(32000) > 16000)
            frame = av.AudioFrame.from_ndarray(noise.astype(np.float32), "fltp", "mono")
            frame.rate = 16000
            file.mux([*stream.encode(frame), *stream.encode()])
        return how_to_play(vmrjax.EncodedVideo(name, 2, {}, path=path))["is_plain"]

    assert (is_plain("constant.mp3"), is_plain("varying.mp3", abr="1")) == (True, False)


@pytest.mark.slow
def test_the_player_says_that_a_video_has_moved(browser, tmp_path, tiny_encoder):
    video = write_scenes(tmp_path / "videos" / "a.webm", [("red", 4)])
    vmrjax.extract(video.parent, tmp_path / "library", encoder=str(tiny_encoder))
    with serving(tmp_path / "library", tiny_encoder) as client:
        browser.get(f"{client.address}/?query=red")
        waiting = WebDriverWait(browser, 600, 0.03)
        card = waiting.until(lambda _: browser.find_element("css selector", ".card > button"))
        video.rename(tmp_path / "a.webm")
        card.click()
        note = browser.find_element("id", "stage-note")
        waiting.until(lambda _: note.text not in ("", "Loading…"))
        assert "a.webm has moved" in note.text
        assert not browser.execute_script("return performance.getEntries().some((one) => one.name.includes('/piece/'))")
