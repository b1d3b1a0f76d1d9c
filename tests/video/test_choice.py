"""Which encoder a command takes, and what it says of one that it cannot use."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import constants
from mirror import Site
from videos import COLOURS, teach_colours, write_clip, write_scenes

import vmrjax
from vmrjax.data.published_encoders import ENCODERS, WEIGHTS
from vmrjax.video.encoders.encoder import Encoder


@pytest.fixture
def hub(tmp_path, tiny_encoder, monkeypatch):
    """Hugging Face's cache, with tiny models under the published names."""
    teach_colours(monkeypatch)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setitem(ENCODERS, "clip", ENCODERS["clip"]._replace(files=(WEIGHTS,), width=12))
    for name, write in (("siglip", lambda folder: shutil.copytree(tiny_encoder, folder)), ("clip", write_clip)):
        root = tmp_path / "hub" / f"models--{ENCODERS[name].repository.replace('/', '--')}"
        write(root / "snapshots" / "0")
        (root / "refs").mkdir()
        (root / "refs" / "main").write_text("0")


def test_a_library_keeps_its_encoder(hub, cli, tmp_path):
    videos, out = tmp_path / "videos", tmp_path / "library"
    command = ["extract", f"--videos={videos}", f"--out={out}"]
    write_scenes(videos / "a.mp4", [("red", 2)])
    assert "1 extracted" in cli(*command, "--encoder=clip").out
    write_scenes(videos / "b.mp4", [("blue", 2)])
    assert "1 extracted, 1 done before" in cli(*command).out
    write_scenes(videos / "c.mp4", [("green", 2)])
    assert cli(*command, "--encoder=siglip").refused("was made by openai/clip-vit-base-patch32")
    with pytest.raises(vmrjax.UserError, match="was made by openai/clip"):
        vmrjax.extract(videos, out, encoder="siglip")
    assert vmrjax.extract(videos, out).written == ["c.mp4"]
    assert {np.load(path).shape for path in out.glob("*.npy")} == {(2, 12)}
    assert json.loads(cli("predict", f"--video={out}", "--query=blue", "--json").out)["videos"][0] == "b.mp4"
    assert cli("predict", f"--video={out}", "--query=blue", "--encoder=siglip").refused("are by openai/clip")


def test_a_library_of_a_local_folder_asks_for_that_folder(hub, cli, tmp_path):
    video, own = write_scenes(tmp_path / "a.mp4", [("red", 2)]), write_clip(tmp_path / "mine")
    command = ["extract", f"--videos={video}", f"--out={tmp_path / 'library'}"]
    assert "1 extracted" in cli(*command, f"--encoder={own}").out
    assert cli(*command).refused("mine", "Name that folder in --encoder")
    assert "1 done before" in cli(*command, f"--encoder={own}").out


@pytest.mark.slow
@pytest.mark.parametrize("source", ["features", "videos"])
def test_a_model_and_its_export_keep_their_encoder(hub, tmp_path, source):
    rows = ["video,start,end,sentence"]
    for index, colour in enumerate([*COLOURS] * 3):
        write_scenes(tmp_path / "videos" / f"{index}.mp4", [((128, 128, 128), 2 + index), (colour, 4)], rate=1)
        rows.append(f"{index},{2 + index},{6 + index},something {colour}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    vmrjax.extract(tmp_path / "videos", tmp_path / "features", encoder="clip")
    data = {"data.annotations": str(tmp_path / "labels.csv"), f"data.{source}": str(tmp_path / source)}
    data |= {"data.encoder": "clip"} if source == "videos" else {}
    vmrjax.train(vmrjax.load_config("custom:robust", data | {"model.width": 8, "train.steps": 1}), tmp_path / "run")
    # Nothing can fall back on the default now.
    shutil.rmtree(Encoder("siglip").folder)
    new = write_scenes(tmp_path / "new.mp4", [("red", 3), ("blue", 4)])
    for model in (tmp_path / "run", vmrjax.export(tmp_path / "run", tmp_path / "export")):
        retriever = vmrjax.load(model)
        video = retriever.encode_video(new)
        assert video.origin.encoder == "openai/clip-vit-base-patch32"
        assert retriever.search(video, "a sentence that is new")


def test_an_encoder_of_sentences_searches_features_and_refuses_videos(hub, cli, tmp_path):
    own, video = write_clip(tmp_path / "words", "xclip"), write_scenes(tmp_path / "a.mp4", [("red", 1)])
    cat, dog = map(Encoder(own).encode_sentence, ("a cat", "some dogs"))
    np.save(tmp_path / "a.npy", np.repeat([cat, dog, cat], [20, 8, 20], axis=0))
    search = ["predict", f"--video={tmp_path / 'a.npy'}", "--query=some dogs"]
    assert cli(*search, f"--encoder={own}").refused("how long a row is", "--seconds_per_row")
    assert cli(*search, "--seconds_per_row=1").refused("no encoder is recorded", "--encoder")
    found = cli(*search, "--seconds_per_row=1", f"--encoder={own}", "--json")
    np.testing.assert_allclose(json.loads(found.out)["moments"][0][:2], [20, 28], atol=1)
    assert cli("predict", f"--video={video}", "--query=red", f"--encoder={own}").refused("reads only sentences")
    # The published one is not in the cache, so it is refused before its download.
    for encoder in (own, "xclip-text"):
        finished = cli("extract", f"--videos={video}", f"--out={tmp_path / 'out'}", f"--encoder={encoder}")
        assert finished.refused("reads only sentences")


def test_clip_refuses_another_script(tmp_path):
    encoder = Encoder(write_clip(tmp_path / "clip"))
    encoder.check_knows("à côté")
    with pytest.raises(vmrjax.UserError, match="does not know most of the letters in 'собака'"):
        encoder.check_knows("собака")


def test_the_hubs_token_is_sent_to_no_mirror(site, tmp_path, monkeypatch):
    seen = []

    def refuse(request):
        seen.append(dict(request.headers))
        request.send_error(404)

    monkeypatch.setattr(Site, "do_HEAD", refuse, raising=False)
    monkeypatch.setattr(Site, "do_GET", refuse)
    mirror = {"HF_ENDPOINT": site.flag.removeprefix("--mirror="), "HF_HOME": str(tmp_path), "HF_TOKEN": "hf_invented"}
    # The hub reads its address as it is imported.
    code = "from vmrjax.video.encoders.files import encoder_folder; encoder_folder('siglip', True)"
    finished = subprocess.run([sys.executable, "-c", code], env=mirror, capture_output=True, text=True, check=False)
    assert "The download of google/siglip-base-patch16-224 failed" in finished.stderr
    assert seen
    assert "hf_invented" not in str(seen)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "needs config.json"),
        ("model.safetensors", None, "needs model.safetensors or pytorch_model.bin"),
        ("tokenizer.json", None, "needs tokenizer.json"),
        ("tokenizer.json", "{}", "damaged"),
        ("preprocessor_config.json", "{", "damaged"),
        ("config.json", '{"model_type": "siglip"}', "needs spiece.model"),
        ("config.json", '{"model_type": "siglip2"}', "not NaFlex"),
        ("config.json", '{"model_type": "siglip", "text_config": {"vocab_size": 9}}', "not a tokenizer of siglip2"),
        ("config.json", '{"model_type": "clip", "text_config": {"hidden_act": "relu"}}', "activation is 'relu'"),
        ("config.json", '{"model_type": "clip"}', "do not fit together"),
    ],
)
def test_a_folder_that_cannot_be_used(tmp_path, file, content, message):
    folder = write_clip(tmp_path / "clip")
    if content:
        (folder / file).write_text(content)
    else:
        (folder / file).unlink()
    with pytest.raises(vmrjax.UserError, match=message):
        Encoder(folder).encode_sentence("a cat")
