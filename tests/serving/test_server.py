"""The server's addresses, called as the page and as other programs call them."""

import concurrent.futures
import csv
import io
import json
import socket
import threading
import types
import zipfile

import av
import pytest
from PIL import Image
from served import SAID, Client, label, serving, write_talks
from videos import plain, teach_colours, write_scenes, write_video

import vmrjax
from vmrjax.serving.api import Api
from vmrjax.video.encoders import encoding


@pytest.fixture
def library(tmp_path, tiny_encoder, monkeypatch):
    teach_colours(monkeypatch)
    write_scenes(tmp_path / "videos" / "a.mp4", [("red", 4), ("blue", 5), ("green", 4)], sound=13)
    write_scenes(tmp_path / "videos" / "day 2" / "é.avi", [("green", 7), ("yellow", 3)], rate=25)
    vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    return tmp_path / "library"


@pytest.fixture
def client(library, tiny_encoder):
    with serving(library, tiny_encoder) as started:
        yield started


def colour_of(picture):
    red, green, blue = picture.convert("RGB").getpixel((9, 9))
    return "blue" if blue > 150 else "yellow" if min(red, green) > 150 else "red" if red > 150 else "green"


def test_twenty_callers_at_once_each_get_what_predict_prints(client, cli, library, tiny_encoder):
    queries = [f"{colour} {number} & é" for number in range(5) for colour in ("red", "blue", "green", "yellow")]
    flags = [f"--video={library}", f"--encoder={tiny_encoder}", "--json", *(f"--query={query}" for query in queries)]
    expected = list(map(json.loads, cli("predict", *flags).out.splitlines()))
    port = client.address.rpartition(":")[2]
    with concurrent.futures.ThreadPoolExecutor(20) as threads:
        assert list(threads.map(lambda query: Client(port).read("/api/search", query=query), queries)) == expected
    assert (expected[3]["videos"][0], expected[3]["moments"][0][:2]) == ("day 2/é.avi", [7, 10])


def test_a_bad_request_is_told_why(client):
    for path, status, said in [
        ("/api/search", 400, "query is empty"),
        ("/api/search?query=red&top_k=0", 400, "top_k"),
        ("/api/search?query=red&top_k=nan", 400, "top_k"),
        ("/api/search?query=" + "a" * 10_001, 400, "over the limit"),
        ("/api/search?query=red&per_video=0", 400, "per_video"),
        ("/api/search?query=red&after=31.05.2024", 400, "year first"),
        ("/api/search?query=red&folder=day", 400, "day 2"),
        ("/api/search?query=red&streams=speech&streams=pictures", 400, "Give it once"),
        ("/api/moments?like=0123&at=1", 404, "not in the library"),
        ("/api/moments?picture=0123", 404, "Choose it again"),
        ("/media/a.mp4", 404, "not in the library"),
    ]:
        response = client.get(path)
        assert (response.status_code, said in response.json()["error"]) == (status, True), path


def test_a_frame_finds_its_like_in_another_video(client):
    found = client.read("/api/moments", like=client.id_of("a.mp4"), at=11, top_k=2)
    spans = {(one["video"]["name"], one["start"], one["end"]) for one in found["moments"]}
    assert spans == {("a.mp4", 9, 13), ("day 2/é.avi", 0, 7)}


def test_the_frame_just_before_a_cut_finds_its_own_shot(tmp_path, tiny_encoder):
    timed = [(frame / 10, plain("red" if frame < 47 else "blue")) for frame in range(100)]
    write_video(tmp_path / "videos" / "a.mp4", timed)
    vmrjax.extract(tmp_path / "videos", tmp_path / "library", encoder=str(tiny_encoder))
    with serving(tmp_path / "library", tiny_encoder) as client:
        found = (client.read("/api/moments", like=client.id_of("a.mp4"), at=at) for at in (4.699, 4.7))
        assert [one["moments"][0]["start"] > 0 for one in found] == [False, True]


def test_a_narrowed_search_is_what_predict_prints(client, cli, library, tiny_encoder):
    command = ["predict", f"--video={library}", f"--encoder={tiny_encoder}", "--json", "--query=green"]
    for asked, videos in [
        ({"per_video": 1, "streams": "pictures"}, {"a.mp4", "day 2/é.avi"}),
        ({"folder": "day 2", "after": "2002"}, {"day 2/é.avi"}),
        ({"before": "2002-01-01"}, set()),
    ]:
        found = client.read("/api/search", query="green", **asked)
        assert found == json.loads(cli(*command, *(f"--{name}={value}" for name, value in asked.items())).out)
        assert set(found["videos"]) == videos
        shown = client.read("/api/moments", query="green", **asked)
        assert (shown["searched"], shown["notes"]) == (len(videos), found["notes"])
        assert [one["strength"] for one in shown["moments"]] == found["strengths"]
    assert client.read("/api/folders") == {"folders": ["day 2"]}
    assert client.read("/api/videos", folder="day 2")["count"] == 1


@pytest.mark.parametrize("wrong", ["folder=x", "after=x", "after=2024&before=2024", "per_video=0", "streams=x"])
def test_a_wrong_filter_is_named_as_the_address_names_it(client, wrong):
    error = client.get(f"/api/search?query=red&{wrong}").json()["error"]
    assert (error.startswith(wrong.partition("=")[0]), "--" in error) == (True, False)


def test_every_address_refuses_a_parameter_that_it_does_not_know(client):
    routes = Api(None, None, types.SimpleNamespace(settings={})).routes()[:-1]
    addresses = [(max(one.methods - {"HEAD"}), one.path_format.format(id="0", number=0)) for one in routes]
    for method, path in [*addresses, ("GET", "/"), ("GET", "/app.js")]:
        answer = client.request(method, path, params={"foldr": "x"}, json={})
        assert (answer.status_code, "'foldr'" in answer.json()["error"]) == (400, True), path
    assert "'handle'" in client.post("/api/export", json={"handle": 2}).json()["error"]


def test_a_picture_that_is_sent_finds_its_like(client):
    def send(content, kind="application/octet-stream", **headers):
        return client.post("/api/pictures?name=x.png", data=content, headers={"Content-Type": kind, **headers})

    # Larger than any other request may be.
    Image.fromarray(plain("yellow", 700, 700)).save(file := io.BytesIO(), "BMP")
    id = send(file.getvalue()).json()["id"]
    (best,) = client.read("/api/moments", picture=id, top_k=1)["moments"]
    assert (best["video"]["name"], best["start"], best["grade"]) == ("day 2/é.avi", 7, "")
    assert colour_of(Image.open(io.BytesIO(client.get(f"/media/pictures/{id}").content))) == "yellow"
    for bad in (b"", b"<svg/>", file.getvalue()[:9999]):
        assert "x.png: this is not a whole picture" in send(bad).json()["error"]
    assert (send(b"x", "text/plain").status_code, send(b"x", Origin="http://other.example").status_code) == (415, 403)


def test_what_is_said_is_served_exported_and_never_taught(tmp_path, tiny_encoder, monkeypatch):
    write_talks(videos := tmp_path / "videos", monkeypatch)
    write_video(videos / "music.m4a", [], sound=1)
    with serving(videos, tiny_encoder) as client:
        status = client.status_when(lambda status: not status["indexing"]["is_running"])
        assert status["library"]["streams"] == {"pictures": 1, "speech": 2}
        assert status["indexing"]["without_words"] == ["music.m4a"]
        talk, pod = client.id_of("talk.webm"), client.id_of("shows/pod.mp3")
        shown = client.read("/api/moments", query='"room B214"', streams="speech")["moments"]
        assert [(one["start"], one["stream"], one["words"]) for one in shown] == [(60, "speech", SAID[30])]
        assert client.read(f"/api/videos/{talk}/transcript")["cues"][1] == [2, 4, SAID[1]]
        assert client.read(f"/api/videos/{pod}/timeline", query="figs", stream="speech")["outline"]
        assert client.get(f"/media/{pod}/picture").status_code == 400

        assert client.change(label("talk.webm", 0, 9, "seen")).ok
        assert client.change(label("talk.webm", 58, 62, "said"), is_spoken=True).ok
        assert client.change(label("shows/pod.mp3", 2, 4, "heard")).json()["lacking"] == {"moments": 19, "videos": 4}
        tables = (videos / "vmrjax-library" / name for name in ("labels.csv", "labels_spoken.csv"))
        sentences = [[row["sentence"] for row in csv.DictReader(one.read_text().splitlines())] for one in tables]
        assert sentences == [["seen"], ["said", "heard"]]
        moments = [[one["id"], one["revision"]] for one in client.labels("id", "revision")]
        table = client.post("/api/export", json={"format": "csv", "moments": moments}).content.decode("utf-8-sig")
        words = [row["words"] for row in csv.DictReader(table.splitlines())]
        assert words == ["", f"Line number 29. {SAID[30]}", "Fresh figs."]
        clips = client.post("/api/export", json={"format": "clips", "handles": 1, "moments": moments[2:]})
        assert zipfile.ZipFile(io.BytesIO(clips.content)).namelist() == ["1_pod_1.0-5.0s.m4a"]

        (videos / "talk.vtt").write_text("WEBVTT\n\n00:01.000 --> 00:02.000\nOther words.\n")
        vmrjax.extract(videos, videos / "vmrjax-library", encoder=str(tiny_encoder))
        client.status_when(lambda now: now["library"]["words"] != status["library"]["words"])
        assert client.read(f"/api/videos/{talk}/transcript")["cues"] == [[1, 2, "Other words."]]


def test_only_the_librarys_videos_are_served_and_in_ranges(client, library):
    video, own = library.parent / "videos" / "a.mp4", client.id_of("a.mp4")
    part = client.get(f"/media/{own}", headers={"Range": "bytes=10-19"})
    assert (part.status_code, part.content) == (206, video.read_bytes()[10:20])
    assert colour_of(Image.open(io.BytesIO(client.get(f"/media/{own}/picture?at=6").content))) == "blue"
    for path in ("/a.npy", "/%2e%2e/api.py", "/media/%2e%2e%2fa.npy"):
        assert client.get(path).status_code == 404
    video.write_text("another file")
    assert "has moved or was replaced" in client.get(f"/media/{own}").json()["error"]


def test_a_format_that_no_browser_plays_comes_in_pieces(client):
    own = client.id_of("day 2/é.avi")
    assert [client.read(f"/api/videos/{one}")["is_plain"] for one in (own, client.id_of("a.mp4"))] == [False, True]
    with av.open(io.BytesIO(client.get(f"/media/{own}/piece/1").content)) as piece:
        assert piece.streams.video[0].codec_context.name == "h264"
        assert [colour_of(frame.to_image()) for frame in piece.decode(video=0)] == ["green"] * 25 + ["yellow"] * 75
    assert client.get(f"/media/{own}/piece/2").status_code == 400


def test_other_names_and_other_sites_are_refused(client):
    change = label(client.id_of("a.mp4"), 0, 4, "red")
    for headers in ({"Host": "other.example"}, {"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site"}):
        assert client.get("/api/search?query=red", headers=headers).status_code == 403
        assert client.post("/api/labels", json=change, headers=headers).status_code == 403
    assert client.post("/api/labels", data=json.dumps(change)).status_code == 415
    assert client.post("/api/labels", json=change, headers={"Origin": client.address}).ok
    assert len(client.read("/api/labels")["labels"]) == 1
    page = client.get("/?query=red", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"})
    assert (page.status_code, "default-src 'none'" in page.headers["Content-Security-Policy"]) == (200, True)


def test_a_requests_size_is_limited(client):
    for path, most in (("labels", 2**20), ("pictures", 2**25)):
        with socket.create_connection(("127.0.0.1", client.port)) as line:
            line.sendall(f"POST /api/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {most + 1}\r\n\r\n".encode())
            assert line.recv(12) == b"HTTP/1.1 413"
    assert client.post("/api/labels", data=iter([b"{}"])).status_code == 411
    assert client.post("/api/labels", data="[" * 9999, headers={"Content-Type": "application/json"}).status_code == 400


def test_what_cannot_be_served_is_refused_before_it_starts(cli, library, client, tiny_encoder, tmp_path):
    command = ["serve", f"--video={library}", f"--encoder={tiny_encoder}"]
    assert cli(*command, "--name=archive.example").refused("needs a token")
    assert cli(*command, "--host=0.0.0.0").refused("needs a token")
    assert cli(*command, "--token=short").refused("at least 16")
    assert cli(*command, f"--port={client.address.rpartition(':')[2]}").refused("another --port")
    assert cli(*command, "--port=0", "--transcribe").refused("vmrjax extract")
    assert cli(*command, "--config.train.epoch=1").refused("train.epochs")
    (tmp_path / "empty").mkdir()
    assert cli("serve", f"--video={tmp_path / 'empty'}", "--port=0").refused("no videos there")


def test_moments_are_exported_as_clips_and_as_files(client, library):
    spans = {"a.mp4": (4, 9), "day 2/é.avi": (7, 10)}
    moments = [{"id": client.id_of(name), "start": a, "end": b, "sentence": "=x"} for name, (a, b) in spans.items()]

    def exported(kind):
        return client.post("/api/export", json={"format": kind, "moments": moments})

    assert exported("csv").content.decode("utf-8-sig").splitlines()[1] == "a.mp4,4.0,9.0,'=x,0.0,,,pictures,"
    assert len(zipfile.ZipFile(io.BytesIO((edl := exported("edl")).content)).namelist()) == 2
    assert "a file for each" in edl.headers["Vmrjax-Export"]
    clips = zipfile.ZipFile(io.BytesIO(exported("clips").content))
    with av.open(clips.open(clips.namelist()[0])) as clip:
        assert {colour_of(frame.to_image()) for frame in clip.decode(video=0)} == {"blue"}
    assert exported("xml").status_code == 400
    write_scenes(library.parent / "videos" / "a.mp4", [("red", 20)])
    assert [line.rpartition(",")[2] for line in exported("csv").text.splitlines()] == ["status", "replaced", "there"]
    for kind in ("clips", "otio", "edl"):
        about = json.loads(exported(kind).headers["Vmrjax-Export"])
        assert (about["moments"], "a.mp4" in about["notes"][0]) == (1, True)


def test_a_folder_of_videos_is_searched_while_it_is_indexed(tmp_path, tiny_encoder, monkeypatch):
    teach_colours(monkeypatch)
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    write_scenes(tmp_path / "videos" / "a.mp4", [("red", 4), ("green", 4)])
    write_scenes(tmp_path / "videos" / "b.mp4", [("blue", 4), ("green", 4)])
    (tmp_path / "videos" / "broken.mp4").write_text("no video")
    may_go_on, original = threading.Event(), encoding.encode_file
    monkeypatch.setattr(
        encoding, "encode_file", lambda path, *more: (path.stem == "a" or may_go_on.wait()) and original(path, *more)
    )
    with serving(tmp_path / "videos", tiny_encoder) as client:
        try:
            indexing = client.status_when(lambda status: status["library"]["videos"] == 1)["indexing"]
            assert (indexing["is_running"], indexing["progress"]["videos"]) == (True, 3)
            assert client.read("/api/search", query="blue")["videos"][0] == "a.mp4"
        finally:
            may_go_on.set()
        (failure,) = client.status_when(lambda status: not status["indexing"]["is_running"])["indexing"]["failed"]
        assert ("broken.mp4" in failure, client.read("/api/search", query="blue")["videos"][0]) == (True, "b.mp4")
    write_scenes(tmp_path / "videos" / "c.mp4", [("yellow", 4)])
    with serving(tmp_path / "videos", tiny_encoder) as client:
        client.status_when(lambda status: status["library"]["videos"] == 3)


def test_a_label_is_saved_changed_and_refused(client):
    first = label("a.mp4", 4, 9, "it is blue")
    assert client.change(first).json()["lacking"] == {"moments": 19, "videos": 4}
    (saved,) = client.labels("id", "revision")
    assert client.change(saved, start=4.5).ok
    for stale in ({"start": 5}, {"is_deleted": True}):
        assert (answer := client.change(saved, **stale)).status_code == 409
        assert answer.json()["label"] == saved["id"]
    spans = [(20, 30), (4, 1), (0.1004, 0.15045), (4, 1e12), (4, 15), ("1", 9), (None, 9), (4, 10**400)]
    for bad in ({"sentence": "?"}, {"sentence": 1}, *({"start": start, "end": end} for start, end in spans)):
        assert client.change(first, **bad).status_code == 400
    assert client.change(first, video="0123").status_code == 404
    assert client.labels() == [first | {"start": 4.5}]
    assert "19 moment(s) and 4 video(s)" in client.post("/api/teach", json={}).json()["error"]


def test_a_parent_folder_has_all_videos_and_the_labels_of_a_folder_in_it(tmp_path, tiny_encoder):
    write_scenes(tmp_path / "trip" / "2023" / "a.mp4", [("red", 4)])
    write_scenes(tmp_path / "trip" / "a.mp4", [("blue", 4)])
    for sentences in (["one"], ["one", "two"]):
        with serving(tmp_path / "trip" / "2023", tiny_encoder) as client:
            client.status_when(lambda status: not status["indexing"]["is_running"])
            assert client.change(label("a.mp4", 0, 4, sentences[-1])).ok
        with serving(tmp_path / "trip", tiny_encoder) as client:
            assert client.status_when(lambda status: not status["indexing"]["is_running"])["library"]["videos"] == 2
            assert client.labels() == [label("2023/a.mp4", 0, 4, sentence) for sentence in sentences]
