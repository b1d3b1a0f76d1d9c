"""A model gets its streams of features in the order and at the scale of its training."""

import json

import numpy as np
import pytest
from shortcuts import train_at_random

import vmrjax
from vmrjax.data.features.source import open_features
from vmrjax.inference.streams import FeatureSet, in_order, read_streams
from vmrjax.storage.exports import read_model
from vmrjax.storage.official import detr, importing
from vmrjax.storage.official.weights import convert_state_dict

OWN = (FeatureSet("slowfast", 3), FeatureSet("clip", 2))
CLIP, SLOWFAST = FeatureSet("clip", 512), FeatureSet("slowfast", 2304)


def write(root, **widths):
    for name, width in widths.items():
        (root / name).mkdir()
        np.save(root / name / "v.npy", np.random.default_rng(width).normal(size=(4, width)).astype(np.float32))
    return ",".join(str(root / name) for name in widths)


@pytest.mark.parametrize(
    ("own", "given", "expected"),
    [
        (OWN, {"a": 2, "b": 3}, "b,a"),
        (OWN, {"clip": 3, "slowfast": 2}, "clip,slowfast"),
        ((FeatureSet("rgb", 2), FeatureSet("flow", 2)), {"val_flow": 2, "val_RGB": 2}, "val_RGB,val_flow"),
        ((FeatureSet("rgb"), FeatureSet("flow")), {"b": 2, "a": 2}, "b,a"),
    ],
)
def test_widths_decide_the_order_and_then_names(tmp_path, own, given, expected):
    assert in_order(own, write(tmp_path, **given)).replace(f"{tmp_path}/", "") == expected


def test_other_streams_and_an_array_that_was_joined_otherwise_are_refused(tmp_path):
    folders = write(tmp_path, clip=2, slowfast=3, resnet=4).split(",")
    for given in (folders, folders[1:]):
        with pytest.raises(vmrjax.UserError, match=r"the model reads slowfast \(width 3\), then clip"):
            in_order(OWN, ",".join(given))
    right, swapped = (",".join(folders[:2][::step]) for step in (-1, 1))
    expected, joined = open_features(right).read("v"), tmp_path / "joined.npy"
    np.testing.assert_array_equal(read_streams(OWN, True, f"{folders[0]}/v.npy,{folders[1]}/v.npy"), expected)
    np.save(joined, expected.astype(np.float16))
    assert read_streams(OWN, True, str(joined)).shape == (4, 5)
    for wrong in (open_features(swapped), open_features(right, unit_streams=False)):
        np.save(joined, wrong.read("v"))
        with pytest.raises(vmrjax.UserError, match="each scaled to length 1 and then joined"):
            read_streams(OWN, True, str(joined))


def test_each_kind_of_checkpoint_tells_its_order_or_is_refused():
    def streams(options):
        return detr.streams_of(detr.folders_in(options, 2816), 2816, "best.ckpt")

    assert streams({"model_name": "qd_detr"}) == (CLIP, SLOWFAST)
    assert streams({"v_feat_dirs": ["/data/clip_slowfast/slowfast/", "D:\\clip_slowfast\\clip"]}) == (SLOWFAST, CLIP)
    with pytest.raises(vmrjax.UserError, match="does not say in which order"):
        streams({})


def test_an_import_that_was_trained_unscaled_reads_its_features_so(reference, tmp_path, monkeypatch):
    arrays = np.load(reference / "goldens" / "detr" / "moment_detr.npz")
    state = {name[8:]: arrays[name] for name in arrays if name.startswith("weights/")}
    options = {"nheads": 2, "v_feat_dirs": ["x/slowfast", "x/clip"], "no_norm_vfeat": True, "no_norm_tfeat": True}
    monkeypatch.setattr(importing, "read_official_weights", lambda _: convert_state_dict(state, options=options))
    export = vmrjax.import_checkpoint("best.ckpt", tmp_path / "export", dataset="qvhighlights")
    own = read_model(export).run.settings.of_parts
    assert (own["model.unit_clips"], own["model.unit_tokens"]) == (False, False)
    files = [f"{folder}/v.npy" for folder in write(tmp_path, clip=8, slowfast=4).split(",")]
    video = vmrjax.load(export).encode_video(",".join(files), seconds_per_row=2)
    np.testing.assert_array_equal(video.features, np.hstack([np.load(file) for file in files[::-1]]))


@pytest.mark.slow
def test_a_run_and_its_export_take_their_streams_in_any_order(files, tmp_path, monkeypatch):
    train_at_random(monkeypatch)
    (other := tmp_path / "flow").mkdir()
    for path in files.features.iterdir():
        np.save(other / path.name, np.load(path)[::-1, :3])
    config = files.config(overrides={"data.features": f"{files.features},{other}", "train.steps": 1})
    results = vmrjax.train(config, run := tmp_path / "run")
    swapped = {"data.annotations": files.annotations, "data.features": f"{other},{files.features}"}
    found = vmrjax.evaluate(vmrjax.export(run, tmp_path / "export"), swapped)
    assert found["test_iid"]["mIoU"] == results["test_iid"]["mIoU"]
    # Version 0.1 recorded only the folders.
    stored = json.loads((run / "config.json").read_text())
    del stored["run"]["streams"]
    (run / "config.json").write_text(json.dumps(stored | {"format": 1}))
    assert read_model(run).run.streams == (FeatureSet("features"), FeatureSet("flow"))
