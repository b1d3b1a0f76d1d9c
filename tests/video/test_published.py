"""The published encoders, against transformers' PyTorch model and on photographs. They are downloaded on first use."""

import http.server
import json
import threading

import numpy as np
import pytest
import skimage.data
from against_transformers import check_pictures, check_sentences
from PIL import Image
from processes import COMMAND, after, peak_megabytes, run
from videos import write_scenes, write_video

import vmrjax
from vmrjax.data.published_encoders import ENCODERS
from vmrjax.ops.spans import iou
from vmrjax.video.encoders.encoder import Encoder

pytestmark = [pytest.mark.slow, pytest.mark.optimised]

PHOTOGRAPHS = {
    "a cat": skimage.data.chelsea,
    "a cup of coffee": skimage.data.coffee,
    "an astronaut smiles": skimage.data.astronaut,
    "a rocket on its launch pad": skimage.data.rocket,
}


@pytest.mark.parametrize(
    ("name", "family", "tokenizer"),
    [
        ("siglip", "siglip", "SiglipTokenizer"),
        ("siglip-multilingual", "siglip", "SiglipTokenizer"),
        # The repository names Gemma's tokenizer, which leaves out the lower case of training.
        ("siglip2", "siglip2", "Siglip2Tokenizer"),
        ("xclip-text", "clip", "CLIPTokenizer"),
    ],
)
def test_it_matches_transformers(name, family, tokenizer):
    pytest.importorskip("torch", reason="`make test-slow` installs it")
    import transformers

    encoder, repository = Encoder(name, may_download=True), ENCODERS[name].repository
    assert (encoder.family, encoder.width) == (family, ENCODERS[name].width)
    model = transformers.AutoModel.from_pretrained(repository).eval().requires_grad_(False)
    check_sentences(encoder, model, getattr(transformers, tokenizer).from_pretrained(repository))
    if ENCODERS[name].takes_pictures:
        check_pictures(encoder, model, transformers.SiglipImageProcessorPil.from_pretrained(repository))


def test_siglip_keeps_the_fingerprint_that_libraries_store():
    assert Encoder("siglip", may_download=True).fingerprint == "6ef85bb0117541f1"


@pytest.mark.parametrize("seconds", [8, 50])
def test_each_of_four_scenes_is_found(tmp_path, seconds):
    def panning(picture, share):
        left, top = round(share * 0.2 * picture.shape[1]), round(share * 0.1 * picture.shape[0])
        part = picture[top:, left:][: round(0.9 * picture.shape[0]), : round(0.8 * picture.shape[1])]
        return np.asarray(Image.fromarray(part).resize((320, 240)))

    scenes = [read() for read in PHOTOGRAPHS.values()]
    timed = ((at, panning(scenes[at // seconds], at % seconds / seconds)) for at in range(4 * seconds))
    retriever = vmrjax.load(rate=1 if seconds == 8 else 0.2)
    video = retriever.encode_video(write_video(tmp_path / "scenes.mp4", timed, rate=1))
    for index, query in enumerate(PHOTOGRAPHS):
        assert iou(retriever.search(video, query)[0][:2], (index * seconds, (index + 1) * seconds)) >= 0.7


def test_once_it_is_downloaded_it_needs_neither_the_network_nor_pytorch(tmp_path):
    Encoder("siglip", may_download=True)
    video = write_scenes(
        tmp_path / "a.mp4", [(skimage.data.coffee()[:300, :450], 1), (skimage.data.chelsea()[:, :450], 2)]
    )
    guarded = after(
        "import os\n"
        "sys.modules['torch'] = sys.modules['transformers'] = None\n"
        "sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and os._exit(9))"
    )
    assert json.loads(run(*guarded, "predict", f"--video={video}", "--query=a cat", "--json").stdout)["moments"][0][
        :2
    ] == [1, 3]


def test_a_download_is_announced_and_its_failure_named(tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

    video = write_scenes(tmp_path / "a.mp4", [("red", 1)])
    np.save(tmp_path / "a.npy", np.ones((3, 768)))
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        message = run(*COMMAND, "predict", f"--video={video}", "--query=red", status=2, **hub).stderr
        features = [f"--video={tmp_path / 'a.npy'}", "--seconds_per_row=1", "--encoder=siglip"]
        unasked = run(*COMMAND, "predict", *features, "--query=red", status=2, **hub).stderr
        server.shutdown()
    assert "Downloading the model google/siglip-base-patch16-224 (813 MB, Apache-2.0)" in message
    assert "Error: The download of google/siglip-base-patch16-224 failed: " in message
    assert "403" in message
    assert "Run `vmrjax fetch siglip`" in unasked


def test_an_hour_takes_no_more_memory_than_a_minute(tiny_encoder, tmp_path, monkeypatch):
    def peak(*lengths):
        videos = tmp_path / str(lengths[0])
        for seconds in lengths:
            timed = ((at, np.full((120, 160, 3), (at * 7 % 256, at % 256, 0), np.uint8)) for at in range(seconds))
            write_video(videos / f"{seconds}.avi", timed, rate=1)
        flags = [f"--videos={videos}", f"--out={tmp_path / 'out'}", f"--encoder={tiny_encoder}"]
        return peak_megabytes("extract", *flags)

    # Compiling takes 60 MB, which would count against whichever came first. So a run before them does it for both,
    # for a single picture and for a whole batch.
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    peak(1, 30)
    compiled = sorted((tmp_path / "compiled").iterdir())
    # Its decoded frames alone are 200 MB.
    assert peak(3600) < peak(60) + 30
    assert sorted((tmp_path / "compiled").iterdir()) == compiled
