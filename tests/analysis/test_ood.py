import json

import numpy as np
import pytest
from tiny import read_lines

import vmrjax
from vmrjax.data.annotations.reader import read_annotations


def test_the_files_hold_just_what_a_run_is_scored_on(files, tmp_path, cli):
    data = [f"--annotations={files.annotations}", f"--features={files.features}"]
    assert cli("ood", "--dataset=charades_cd", *data, f"--out={tmp_path / 'ood'}").status == 0
    config = vmrjax.load_config(
        "charades_cd:freq_prior", {"data.annotations": files.annotations, "data.features": files.features}
    )
    results, splits = vmrjax.train(config, tmp_path / "run"), vmrjax.prepare(config).splits
    for split in ("test_ood1", "test_ood2"):
        folder = tmp_path / "ood" / split
        for video in (example.video for example in splits[split].examples):
            np.testing.assert_array_equal(np.load(folder / "features" / f"{video.name}.npy"), video.read())
            with np.load(folder / "lighthouse" / "features" / f"{video.name}.npz") as stored:
                np.testing.assert_array_equal(stored["features"], video.read())
        for name in ("annotations.json", "annotations.jsonl", "lighthouse/charades_test_release.jsonl"):
            found = vmrjax.score(folder / name, tmp_path / "run" / "predictions" / f"{split}.jsonl")
            assert (found["n"], found["mIoU"]) == pytest.approx((11, results[split]["mIoU"]))
    assert cli("ood", "--dataset=charades_cd", *data, f"--out={tmp_path / 'ood'}").refused("there already")
    assert cli("ood", "--dataset=charades_cd", data[0], f"--out={tmp_path / 'other'}").refused("no features")
    assert not list(tmp_path.glob("*other*"))


def test_footage_comes_from_another_video_and_ids_are_kept_but_lead_nowhere(tmp_path):
    (tmp_path / "features").mkdir()
    lines = [
        {"qid": qid, "query": "opens", "duration": 4, "vid": video, "relevant_windows": [[0, 1], [2, 3]]}
        for qid, video in ((70, "../a"), ("x7", "b"))
    ]
    (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for value, name in enumerate("ab", 1):
        np.save(tmp_path / "features" / f"{name}.npy", np.full((4, 3), value, np.float32))
    data = {"data.annotations": tmp_path / "labels.jsonl", "data.features": tmp_path / "features"}
    written = vmrjax.write_ood("custom", tmp_path / "ood", data | {"data.insert_seconds": (2, 6)}, insert="footage")
    found = read_lines(written["test_ood2"] / "annotations.jsonl")
    assert [(line["qid"], line["vid"]) for line in found] == [(70, "_._a"), ("x7", "b")]
    assert read_annotations(written["test_ood2"] / "annotations.jsonl").queries[0].spans == ((6, 7), (8, 9))
    assert np.load(written["test_ood2"] / "features" / "_._a.npy")[:, 0].tolist() == [2] * 6 + [1] * 4
    assert not (written["test_ood2"] / "annotations.json").exists()
    with pytest.raises(vmrjax.UserError, match="noise or footage"):
        vmrjax.write_ood("custom", tmp_path / "other", data, insert="frames")
