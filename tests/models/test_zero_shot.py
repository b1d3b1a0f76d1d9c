"""`zero_shot` as a model, and the choice of decoding."""

import json

import jax
import numpy as np
import pytest
from tiny import TinyModel, read_lines
from videos import COLOURS, teach_colours, write_scenes

import vmrjax
from vmrjax.models.base.model import Model
from vmrjax.ops.spans import iou

RECALL = "R@1,IoU=0.5"


@pytest.mark.slow
def test_it_is_scored_on_real_features_and_beats_the_blind_guess_out_of_distribution(reference, tmp_path):
    data = reference / "data"
    places = {"annotations": "charades_cd", "features": "charades_clip", "text_features": "charades_clip_text.npz"}
    overrides = {f"data.{name}": data / place for name, place in places.items()} | {"data.missing": "skip"}
    results = vmrjax.train(vmrjax.load_config("charades_cd:zero_shot", overrides), tmp_path / "run")
    blind = vmrjax.train(vmrjax.load_config("charades_cd:word_prior", overrides), tmp_path / "blind")
    assert results["test_ood"][RECALL] > blind["test_ood"][RECALL] + 10
    assert results["test_ood1"][RECALL] > 33
    line = read_lines(tmp_path / "run" / "predictions" / "test_ood.jsonl")[0]
    features = data / "charades_clip" / f"{line['video']}.npy"
    retriever = vmrjax.load(tmp_path / "run")
    found = retriever.search(retriever.encode_video(features, seconds_per_row=1), line["sentence"])
    assert iou(found[0][:2], line["moments"][0][:2]) > 0.75


def test_a_run_answers_as_predict_does_without_a_model(cli, tiny_encoder, tmp_path, monkeypatch):
    teach_colours(monkeypatch)
    rows = ["video,start,end,sentence,split"]
    for index, (colour, split) in enumerate(zip(COLOURS, ("train", "val", "val", "test"), strict=True)):
        write_scenes(tmp_path / "videos" / f"{index}.mp4", [((90,) * 3, 2 + index), (colour, 4), ((20,) * 3, 5)])
        rows.append(f"{index}.mp4,{2 + index},{6 + index},it is {colour},{split}")
    (tmp_path / "labels.csv").write_text("\n".join([*rows, "3.mp4,absent,absent,it is blue,test"]))
    data = {"annotations": tmp_path / "labels.csv", "videos": tmp_path / "videos", "encoder": tiny_encoder}
    command = ["train", "--config=custom:zero_shot", *(f"--config.data.{name}={value}" for name, value in data.items())]
    assert cli(*command, f"--workdir={tmp_path / 'run'}").status == 0
    test = json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]
    assert (test[RECALL], test["n_absent"], test["absent rejected"], test["present kept"]) == (100, 1, 100, 100)
    asked = tmp_path / "videos" / "3.mp4", "it is yellow"
    scored, absent = read_lines(tmp_path / "run" / "predictions" / "test.jsonl")
    assert absent["presence"] < 0.5 < scored["presence"]
    for model in (None, tmp_path / "run", vmrjax.export(tmp_path / "run", tmp_path / "export")):
        found = vmrjax.load(model, encoder=str(tiny_encoder)).search(*asked)
        np.testing.assert_allclose(found[0], scored["moments"][0], atol=1e-3)
        assert sorted(moment[:2] for moment in found) == [(0, 5), (5, 9), (9, 14)]
    assert cli(*command, f"--workdir={tmp_path / 'other'}", "--config.data.words=learned").refused("one encoder")


@pytest.mark.parametrize("name", ["tcn", "vslnet", "robust"])
def test_any_model_that_scores_spans_decodes_by_expected_iou(name):
    tiny = TinyModel(name)
    assert tiny.model.decoding == ("expected_iou" if name == "robust" else "likeliest")

    def answers(params, batch):
        cells = tiny.model.run(params, Model.encode_videos, batch.videos)
        asked = params, Model.answer, cells, batch.video_index, batch.tokens, 3
        (likeliest, output), (voted, _) = (
            tiny.model.clone(decoding=decoding).run(*asked) for decoding in ("likeliest", "expected_iou")
        )
        return likeliest, voted, tiny.model.backbone.span_logits(output, cells), cells.grid.edges

    likeliest, voted, logits, edges = jax.device_get(jax.jit(answers)(tiny.params, tiny.batch))
    for row, spans in enumerate(voted.edges):
        voters = np.argsort(-logits[row], kind="stable")[:100]
        weights = np.exp(logits[row, voters] - logits[row].max())
        expected = iou(edges[voters, None], edges[voters]) @ weights
        assert iou(spans[0], edges[voters]) @ weights == pytest.approx(expected[weights > 0].max(), rel=1e-4)
        assert (iou(spans[0], spans[1:]) <= tiny.model.backbone.merge_threshold)[voted.scores[row, 1:] >= 0].all()
    np.testing.assert_array_equal(voted.scores[:, 0], likeliest.scores[:, 0])
    assert (np.diff(voted.scores) <= 0).all()


def test_a_prior_has_no_spans_to_weigh(cli, tmp_path):
    flags = ["--config=toy:freq_prior", f"--workdir={tmp_path}", "--config.evaluation.decoding=expected_iou"]
    assert cli("train", *flags).refused("evaluation.decoding", "freq_prior")
