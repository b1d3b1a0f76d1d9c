"""Runs `vmrjax serve` in a thread, on loopback, and calls it."""

import contextlib
import html
import threading
import time

import requests
from videos import COLOURS, write_scenes, write_video

from vmrjax.serving.server import Options, prepared
from vmrjax.video.speech import sentences

_PATIENCE_SECONDS = 600


class Client(requests.Session):
    def __init__(self, port):
        super().__init__()
        self.port, self.address, self.trust_env = port, f"http://127.0.0.1:{port}", False

    def request(self, method, path, **options):
        return super().request(method, self.address + path, timeout=_PATIENCE_SECONDS, **options)

    def read(self, path, **query):
        response = self.get(path, params=query)
        assert response.ok, response.text
        return response.json()

    def change(self, add, **more):
        """Posts what `label` gives, or one of `labels` as it should become."""
        return self.post("/api/labels", json=add | {"video": self.id_of(add["video"])} | more)

    def labels(self, *fields):
        """Returns the labels as `label` gives them, with these further fields."""
        found = self.read("/api/labels")
        named = (
            one | {"video": (video := found["videos"][one["video"]])["name"], "status": video["status"]}
            for one in found["labels"]
        )
        return [{name: one[name] for name in (*label(*range(4)), *fields)} for one in named]

    def status_when(self, condition):
        """The limit is against a hang, and no test of speed."""
        ends = time.monotonic() + _PATIENCE_SECONDS
        while not condition(status := self.read("/api/status")):
            assert time.monotonic() < ends, status
            time.sleep(0.05)
        return status

    def id_of(self, name):
        return next(
            video["id"] for video in self.read("/api/videos", containing=name)["videos"] if video["name"] == name
        )


@contextlib.contextmanager
def serving(place, encoder, port=0, **options):
    with prepared(Options(place, encoder=str(encoder), port=port, **options)) as (server, listening):
        thread = threading.Thread(target=server.run, args=([listening],))
        client = Client(listening.getsockname()[1])
        thread.start()
        try:
            yield client
        finally:
            client.close()
            server.should_exit = True
            thread.join()


def label(video, start, end, sentence, is_wrong=False):
    return {"video": video, "start": start, "end": end, "sentence": sentence, "is_wrong": is_wrong}


def write_talks(folder, monkeypatch, lines=40):
    """A video, and a file of sound alone, with a subtitle every two seconds. They are searched by their words alone."""
    monkeypatch.setattr(sentences, "sentence_encoder", lambda: None)
    write_scenes(folder / "talk.webm", [("blue", 2 * lines)], rate=1)
    write_video(folder / "shows" / "pod.mp3", [], sound=8, sound_codec="libmp3lame")
    said = {"talk": [SAID.get(at, f"Line number {at}.") for at in range(lines)], "shows/pod": ["Hello.", "Fresh figs."]}
    for name, texts in said.items():
        times = [f"{second // 60:02}:{second % 60:02}.000" for second in range(0, 2 * len(texts) + 1, 2)]
        cues = (f"{times[at]} --> {times[at + 1]}\n{html.escape(text)}\n" for at, text in enumerate(texts))
        (folder / f"{name}.vtt").write_text("\n".join(["WEBVTT\n", *cues]), "utf-8")


SAID = {1: "مرحبا بالعالم!", 30: "We meet in room B214 </script><img src=x onerror=alert(1)> today."}


def write_lessons(folder, count=8):
    """Videos that show each colour once, in an order of their own. Returns a label for each colour."""
    labels, colours = [], list(COLOURS)
    for index in range(count):
        order = (colours * 2)[index % 4 :][:4][:: 1 if index < 4 else -1]
        write_scenes(folder / f"{index}.mp4", [((90,) * 3, 2 + index), *((colour, 5) for colour in order)])
        labels += [
            label(f"{index}.mp4", 2 + index + 5 * at, 7 + index + 5 * at, NAMES[one]) for at, one in enumerate(order)
        ]
    return labels


# No encoder knows these, so only teaching can find them.
NAMES = {"red": "a quick fox", "green": "the lazy dog", "blue": "brown jumps", "yellow": "over the oak"}
