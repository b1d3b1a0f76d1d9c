import hashlib
import http.server
import io
import threading
import zipfile

import numpy as np
import pytest

import vmrjax
from vmrjax.data.downloads import fetched_folder, vector_file


class Site(http.server.BaseHTTPRequestHandler):
    """Serves `server.files`, with ranges. Each entry of `server.cuts` breaks one response off after that many bytes."""

    def do_GET(self):
        server, content = self.server, self.server.files.get(self.path.lstrip("/"))
        if content is None:
            self.send_error(404)
            return
        version = f'"{hashlib.sha256(content).hexdigest()}"'
        resumes = server.has_ranges and self.headers["If-Range"] == version
        first = int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if resumes else 0
        server.starts.append(first)
        self.send_response(206 if resumes else 200)
        self.send_header("ETag", version)
        self.send_header("Content-Length", str(len(content) - first))
        if resumes:
            self.send_header("Content-Range", f"bytes {first}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        self.wfile.write(content[first:][: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *arguments):
        pass


def vectors(seed=0):
    rows = np.random.default_rng(seed).normal(size=(120, 300)).round(5)
    return "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(["the", *range(119)], rows, strict=True))


def archive(text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as packed:
        packed.writestr("glove.6B.300d.txt", text)
    return content.getvalue()


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Site) as server:
        server.files, server.cuts, server.starts, server.has_ranges = {"glove.6B.zip": archive(vectors())}, [], [], True
        server.flag = f"--mirror=http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_vectors_are_fetched_once_and_presets_find_them(site, cli):
    assert cli("fetch", "glove.6B", site.flag).out.strip() == str(fetched_folder("glove.6B"))
    assert vector_file("glove.6B").read_text() == vectors()
    assert [path.name for path in fetched_folder("glove.6B").iterdir()] == ["glove.6B.300d.txt"]
    assert "here already" in cli("fetch", "glove.6B", site.flag).err
    assert site.starts == [0]


@pytest.mark.parametrize("change", ["nothing", "the file", "no ranges"])
def test_an_interrupted_download_never_passes_as_complete_and_goes_on(site, cli, change):
    site.cuts = [2**17, 0]
    assert cli("fetch", "glove.6B", site.flag).refused("glove.6B.zip", "131,072 bytes kept", "Repeat the command")
    with pytest.raises(vmrjax.UserError, match="vmrjax fetch"):
        vector_file("glove.6B")
    expected = vectors(seed=int(change == "the file"))
    if change == "the file":
        site.files["glove.6B.zip"] = archive(expected)
    site.has_ranges = change != "no ranges"
    assert cli("fetch", "glove.6B", site.flag).status == 0
    assert site.starts[-1] == (2**17 if change == "nothing" else 0)
    assert vector_file("glove.6B").read_text() == expected


def test_a_dropped_connection_is_taken_up_again(site, cli):
    site.cuts = [2**16, 2**16]
    assert cli("fetch", "glove.6B", site.flag).status == 0
    assert site.starts == [0, 2**16, 2**17]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (archive(vectors()).replace(b"the ", b"thy "), "CRC"),
        (b"<html>Sign in</html>", "not a zip file"),
        (archive("the 1 2\n"), "width 300"),
    ],
    ids=["damaged", "a page", "other vectors"],
)
def test_what_arrives_is_checked(site, cli, content, cause):
    site.files["glove.6B.zip"] = content
    assert cli("fetch", "glove.6B", site.flag).refused("was deleted", cause)
    assert not any(path.is_dir() for path in fetched_folder("glove.6B").parent.iterdir())


@pytest.mark.parametrize("name", ["charades_sta", "charades_cd"])
def test_fetched_annotations_are_the_presets_default(site, cli, reference, name):
    site.files = {path.name: path.read_bytes() for path in (reference / "data" / name).iterdir() if path.is_file()}
    assert cli("fetch", name, site.flag).status == 0
    assert len(
        vmrjax.prepare(vmrjax.load_config(f"{name}:predict_all"), tests_only=True).tests["test_ood1"].examples
    ) in (3720, 823)


def test_annotations_with_another_count_are_refused(site, cli, files):
    site.files = {path.name: path.read_bytes() for path in files.annotations.iterdir()}
    assert cli("fetch", "charades_cd", site.flag).refused("charades_train.json has 20 queries, not 11,071")


def test_a_missing_file_and_an_unknown_name(site, cli):
    assert cli("fetch", "glove.840B", site.flag).refused("glove.840B.300d.zip", "404")
    assert cli("fetch", "glove.6b", site.flag).refused("'glove.6B'")
