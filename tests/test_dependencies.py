"""Uses every dependency as the product does.

`make test-lowest` runs this file on the lowest versions that we declare, and `make test-newest` on the newest.
It imports nothing from the `test` extra but pytest.
"""

import csv
import hashlib
import http.server
import importlib.metadata
import json
import os
import threading
import tomllib
from pathlib import Path

import av
import h5py
import jax
import numpy as np
import openpyxl
import pytest
from mirror import vectors
from packaging.requirements import Requirement
from packaging.version import Version
from processes import COMMAND, program, run
from served import label, serving
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import ROOT, contents, read_lines
from videos import plain, teach_colours, write_clip, write_scenes

import vmrjax
from vmrjax._support.extras import EXTRAS
from vmrjax.video.encoders.encoder import Encoder

pytestmark = pytest.mark.slow


def succeeded(finished):
    assert finished.status == 0, finished.err
    return finished.out


@pytest.mark.skipif(not os.environ.get("VMRJAX_LOWEST"), reason="only `make test-lowest` installs them")
def test_the_declared_bounds_are_what_is_installed():
    """A bound below what the other dependencies allow would never be tried."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [one for name in EXTRAS for one in project["optional-dependencies"][name]]
    declared = map(Requirement, project["dependencies"] + extras)
    bounds = {
        one.name: Version(next(part.version for part in one.specifier if part.operator == ">=")) for one in declared
    }
    assert {name: Version(importlib.metadata.version(name)) for name in bounds} == bounds


def test_from_hdf5_to_a_resumed_run_its_export_and_its_report(files, tmp_path, cli):
    with h5py.File(tmp_path / "features.h5", "w") as store:
        for path in files.features.iterdir():
            store[path.stem] = np.load(path)
    workdir, out = tmp_path / "run", tmp_path / "export"
    command = files.command(workdir, f"--config.data.features={tmp_path / 'features.h5'}", model="tcn+dcm")
    succeeded(cli(*command, "--config.train.steps=2"))
    resumed = cli(*command, "--config.train.steps=4", "--json")
    metrics = json.loads(succeeded(resumed))
    assert "from step 2" in resumed.err
    assert metrics["test_iid"]["n"] == 11
    events = EventAccumulator(str(workdir / "tensorboard")).Reload().Scalars("train/loss")
    assert [event.value for event in events] == [np.float32(one["loss"]) for one in read_lines(workdir / "train.jsonl")]

    vmrjax.export(workdir, out, stablehlo=True)
    assert jax.export.deserialize(bytearray((out / "model.stablehlo").read_bytes())).platforms == ("cpu", "cuda", "tpu")
    line = read_lines(workdir / "predictions" / "test_iid.jsonl")[0]
    rows = files.features / f"{line['video']}.npy"
    asked = [f"--video={rows}", f"--seconds_per_row={1 + 0.25 / len(np.load(rows))}", f"--query={line['sentence']}"]
    found = json.loads(succeeded(cli("predict", f"--model={out}", *asked, "--json")))
    np.testing.assert_allclose(found["moments"][0], line["moments"][0], atol=1e-3)

    succeeded(cli("report", workdir, f"--out={tmp_path / 'report'}"))
    assert "verbs" in (tmp_path / "report" / "index.html").read_text()
    succeeded(cli("audit", f"--annotations={files.annotations}", f"--out={tmp_path / 'audit'}"))
    assert json.loads((tmp_path / "audit" / "audit.json").read_text())


def test_vslnet_with_its_tokenizer_in_bfloat16(files, tmp_path):
    vmrjax.train(files.config("vslnet", {"train.steps": 2, "model.precision": "bfloat16"}), tmp_path / "run")
    assert np.isfinite([line["loss"] for line in read_lines(tmp_path / "run" / "train.jsonl")]).tolist() == [True] * 2


def test_a_run_that_later_libraries_stored_gives_its_figures():
    stored = ROOT / "tests" / "fixtures" / "format_1" / "run"
    expected = json.loads((stored / "metrics.json").read_text())["test_iid"]
    assert vmrjax.evaluate(stored)["test_iid"] == pytest.approx(expected, abs=0.4)


@pytest.mark.parametrize("saved_as", ["xlsx", "utf-16", "cp1252"])
def test_a_table(tmp_path, cli, saved_as):
    sentence = "une personne ouvre la fenêtre du café, près de l'entrée"
    rows = [["video", "start", "end", "sentence"], ["a", 1.5, 4, sentence]]
    if saved_as == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path := tmp_path / "labels.xlsx")
    else:
        with (path := tmp_path / "labels.csv").open("w", encoding=saved_as, newline="") as file:
            csv.writer(file).writerows(rows)
    assert json.dumps(sentence) in succeeded(cli("inspect", f"--annotations={path}", "--json"))


def test_a_video_is_extracted_searched_shown_and_cut(tiny_encoder, tmp_path, cli, monkeypatch):
    teach_colours(monkeypatch)
    write_scenes(tmp_path / "videos" / "a.mp4", [("red", 8), ("blue", 5), ("green", 8)], sound=21)
    write_scenes(tmp_path / "videos" / "b.webm", [("red", 3), ("yellow", 3)])
    vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    outputs = [f"--export={tmp_path / 'moments'}.{kind}" for kind in ("otio", "edl")]
    outputs += [f"--html={tmp_path / 'page.html'}", f"--clips={tmp_path / 'clips'}", "--top_k=1"]
    succeeded(cli("predict", f"--encoder={tiny_encoder}", f"--video={tmp_path / 'library'}", "--query=blue", *outputs))
    assert "00:00:08:00 00:00:13:00" in (tmp_path / "moments.edl").read_text()
    assert "data:image/" in (tmp_path / "page.html").read_text()
    (clip,) = (tmp_path / "clips").glob("*.mp4")
    assert clip.name == "1_a_8.0-13.0s.mp4"
    with av.open(clip) as container:
        assert container.streams.audio
        np.testing.assert_allclose(next(container.decode(video=0)).to_ndarray(format="rgb24"), plain("blue"), atol=10)


def test_an_indexed_library_is_served(tiny_encoder, tmp_path, monkeypatch):
    teach_colours(monkeypatch)
    monkeypatch.setattr("vmrjax.video.index.FEWEST_ROWS", 10)
    video = write_scenes(tmp_path / "videos" / "a.mp4", [("red", 8), ("blue", 5), ("green", 8)])
    vmrjax.extract(video, tmp_path / "library", encoder=str(tiny_encoder))
    assert list((tmp_path / "library" / ".index").iterdir())
    with serving(tmp_path / "library", tiny_encoder) as client:
        assert client.read("/api/search", query="blue")["moments"][0][:2] == [8, 13]
        assert client.get(f"/media/{client.id_of('a.mp4')}", headers={"Range": "bytes=4-7"}).content == b"ftyp"
        assert client.change(add=label("a.mp4", 8, 13, "blue")).ok
        assert "<title>" in client.get("/").text


def test_speech_is_transcribed_and_subtitles_are_read(tmp_path, cli):
    sound = tmp_path / "talk.flac"
    run(program("ffmpeg"), "-f", "lavfi", "-i", "flite=text='the library opens every morning':voice=slt", sound)
    command = "subtitles", f"--video={sound}", f"--out={tmp_path / 'out'}"
    succeeded(cli(*command, "--transcribe"))
    assert "library opens" in (tmp_path / "out" / "talk.en.srt").read_text()
    found = json.loads(
        succeeded(cli("predict", f"--video={sound}", "--transcribe", "--query=libraries café", "--json"))
    )
    assert "library opens" in found["words"][0]
    (tmp_path / "talk.ger.ass").write_text("[Events]\nDialogue: 0,0:00:00.50,0:00:01.00,,,0,0,0,,{\\i1}Hallo\n")
    succeeded(cli(*command))
    assert (tmp_path / "out" / "talk.de.srt").read_text() == "1\n00:00:00,500 --> 00:00:01,000\nHallo\n\n"


def test_clip_reads_a_sentence(tmp_path):
    encoder = Encoder(write_clip(tmp_path / "clip"))
    assert len(encoder.pieces("cat")) == 4
    assert encoder.encode_sentence("a cat") @ encoder.encode_sentence("a dog") < 0.9999


def test_word_vectors_are_downloaded(site):
    fetched = run(*COMMAND, "fetch", "glove.6B", site.flag)
    # Earlier releases of Requests complain of our chardet as they are imported.
    assert "Warning" not in fetched.stderr
    (path,) = Path(fetched.stdout.strip()).glob("*.txt")
    assert path.read_text() == vectors()


def test_an_encoder_is_downloaded(tiny_encoder, tmp_path):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = tiny_encoder / self.path.rpartition("/")[2]
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        hub = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        folder = run(*COMMAND, "fetch", "siglip", no_proxy="127.0.0.1", **hub).stdout.strip()
        server.shutdown()
    assert contents(Path(folder)) == contents(tiny_encoder)
