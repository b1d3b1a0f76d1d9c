"""From a folder of videos and a spreadsheet to a model that answers."""

import json
import shutil

import numpy as np
import pytest
from tiny import contents, read_lines
from videos import COLOURS, teach_colours, write_encoder, write_scenes

import vmrjax
from vmrjax.ops.spans import iou

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    root, random, rows = tmp_path_factory.mktemp("labelled"), np.random.default_rng(0), ["video,start,end,sentence"]
    for index in range(30):
        colours = random.permutation(list(COLOURS)).tolist()
        scenes = [(colour, int(random.integers(4, 9 if colour == "yellow" else 15))) for colour in colours]
        write_scenes(root / "videos" / f"day {index % 2}" / f"{index}.mp4", scenes, rate=1)
        ends = np.cumsum([length for _, length in scenes])
        rows += [
            f"{index}.mp4,{end - length},{end},it is {colour}"
            for (colour, length), end in zip(scenes, ends, strict=True)
        ]
    (root / "labels.csv").write_text("\n".join(rows))
    return root


def settings(labelled, encoder, **more):
    places = {"annotations": labelled / "labels.csv", "videos": labelled / "videos", "encoder": encoder}
    # Exactly three videos each for `val` and `test`.
    places["hold_out"] = "by_rank"
    sizes = {"model.width": 32, "train.steps": 400 if "window_seconds" in more else 150, "train.learning_rate": 5e-3}
    return {f"data.{name}": value for name, value in (places | more).items()} | sizes


@pytest.mark.parametrize(
    ("model", "data"),
    [
        pytest.param("tcn", {"window_seconds": 16}, marks=pytest.mark.optimised),
        pytest.param("tcn", {"words": "siglip"}, marks=pytest.mark.optimised),
        ("vslnet", {"words": "siglip"}),
    ],
)
def test_a_model_learns_from_videos_and_finds_five_seconds_in_an_hour(
    labelled, tiny_encoder, hour, tmp_path, monkeypatch, cli, model, data
):
    teach_colours(monkeypatch)
    # VSLNet's recall on twelve queries reaches 100 while it is half trained, so it says little.
    chosen_by = {"train.select_by": ("mIoU",)} if model == "vslnet" else {}
    config = vmrjax.load_config(f"custom:{model}", settings(labelled, tiny_encoder, **data) | chosen_by)
    results = vmrjax.train(config, tmp_path / "run")
    assert results["test"]["R@1,IoU=0.5"] > 80
    exported = vmrjax.export(tmp_path / "run", tmp_path / "export")
    assert not [name for name, content in contents(exported).items() if str(tmp_path.parent).encode() in content]
    retriever = vmrjax.load(exported, encoder=str(tiny_encoder))
    assert iou(retriever.search(hour, "it is yellow")[0][:2], (2711, 2716)) > 0.5

    line = read_lines(tmp_path / "run" / "predictions" / "test.jsonl")[0]
    (video,) = (labelled / "videos").rglob(line["video"])
    found = cli("predict", f"--model={tmp_path / 'run'}", f"--video={video}", f"--query={line['sentence']}", "--json")
    np.testing.assert_allclose(json.loads(found.out)["moments"][0], line["moments"][0], atol=1e-3)

    shelf = tmp_path / "shelf"
    write_scenes(shelf / "without.mp4", [("red", 8), ("blue", 8), ("green", 8)])
    write_scenes(shelf / "with.mp4", [("red", 7), ("green", 11), ("yellow", 6), ("blue", 9)])
    vmrjax.extract(shelf, tmp_path / "library", encoder=str(tiny_encoder))
    best = retriever.search_library(retriever.open_library(tmp_path / "library"), "it is yellow")[0]
    assert best.video.name == "with.mp4"
    assert iou(best[1:3], (18, 24)) > 0.5

    vmrjax.extract(shelf, tmp_path / "foreign", encoder=str(write_encoder(tmp_path / "other", seed=1)))
    predict = ["predict", f"--model={exported}", f"--encoder={tiny_encoder}", "--query=it is yellow"]
    assert cli(*predict, f"--video={tmp_path / 'foreign' / 'with.npy'}").refused("are by other", "those of tiny")
    (tmp_path / "foreign" / "with.vmrjax.json").unlink()
    assert "no encoder is recorded" in cli(*predict, f"--video={tmp_path / 'foreign' / 'with.npy'}").err


def test_videos_and_their_extracted_folder_give_the_same_data_and_damage_is_named(labelled, tiny_encoder, tmp_path):
    def prepare(**data):
        return vmrjax.prepare(vmrjax.load_config("custom:tcn", settings(labelled, tiny_encoder, **data)))

    vmrjax.extract(labelled / "videos", tmp_path / "features", encoder=str(tiny_encoder))
    direct, extracted = prepare(), prepare(videos="", features=tmp_path / "features")
    assert (direct.tfds_name, direct.origin) == (extracted.tfds_name, extracted.origin)
    assert all(example.video.duration == example.video.rows for example in direct.splits["train"].examples)
    assert prepare(frames_per_second=0.5).tfds_name != direct.tfds_name

    videos = shutil.copytree(labelled / "videos", tmp_path / "videos")
    (videos / "day 1" / "3.mp4").write_bytes(b"")
    with pytest.raises(vmrjax.UserError, match=r"3\.mp4: the file is empty"):
        prepare(videos=videos)
    assert (
        sum(
            split.provenance.skipped
            for name, split in prepare(videos=videos, missing="skip").splits.items()
            if "ood" not in name
        )
        == 4
    )
    shutil.copy(videos / "day 0" / "0.mp4", videos / "day 1")
    with pytest.raises(vmrjax.UserError, match=r"'0\.mp4' could be any of"):
        prepare(videos=videos)
