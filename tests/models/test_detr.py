"""What Moment-DETR and QD-DETR do around their networks: targets, settings, and the fit with methods."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from tiny import TinyModel, example

import vmrjax
from vmrjax._support.errors import UserError
from vmrjax.config.loading import build_model, preset, with_defaults
from vmrjax.config.settings import Settings, TrainSettings
from vmrjax.inference.predictor import Predictor
from vmrjax.inference.record import SavedModel
from vmrjax.inference.windowed import Windowed
from vmrjax.models.base.model import DRAWN_TARGETS
from vmrjax.models.inputs.windows import Windows
from vmrjax.ops.spans import Moment
from vmrjax.storage.migrations.runs import record_of
from vmrjax.training.setup import settled
from vmrjax.training.step import loss_and_gradients, make_optimiser


def drawn(examples, name="moment_detr", seeds=30, **overrides):
    tiny = TinyModel(name, overrides, examples)
    return [tiny.make_batch(examples, seed).drawn[DRAWN_TARGETS] for seed in range(seeds)]


def seen(draws, name, row=0, pair=slice(None)):
    return set(np.ravel([one[name][row, pair] for one in draws]).tolist())


def test_without_grades_the_first_windows_clips_are_the_salient_ones():
    draws = drawn([example(span=(2.5, 6.9)), example(span=(3.2, 3.8)), example(span=(0.0, 11.0))])
    assert [np.flatnonzero(row).tolist() for row in draws[0]["grades"]] == [[2, 3, 4, 5], [2], list(range(11))]
    assert seen(draws, "positives") == {2, 3, 4, 5}
    assert seen(draws, "negatives") == {0, 1, *range(6, 12)}
    assert all(len(set(one[name][0])) == 2 for one in draws for name in ("positives", "negatives"))
    assert seen(draws, "positives", 1) == {2}
    # With one clip outside, the positives stand in.
    assert all((one["negatives"][2] == one["positives"][2]).all() for one in draws)


GRADED = dataclasses.replace(example(span=(4.0, 10.0), rows=20), highlights={2: (1, 1, 0), 3: (4, 4, 4), 4: (2, 2, 2)})


def test_grades_give_the_best_and_the_worst_clip_and_then_one_inside_and_one_outside():
    video = dataclasses.replace(GRADED.video, duration=40.0)
    draws = drawn([dataclasses.replace(GRADED, video=video)], **{"model.clip_seconds": 2.0})
    assert draws[0]["grades"][0].tolist() == [0, 0, 2, 12, 6] + [0] * 15
    assert (seen(draws, "positives", pair=0), seen(draws, "negatives", pair=0)) == ({3}, {2})
    assert seen(draws, "positives", pair=1) == {2, 3, 4}
    assert not seen(draws, "negatives", pair=1) & {2, 3, 4}


def test_shift_moves_the_grades_with_the_moment():
    draws = drawn([GRADED], "qd_detr+shift")
    starts = [round(20 * (one["windows"][0, 0, 0] - one["windows"][0, 0, 1] / 2)) for one in draws]
    assert len(set(starts)) > 5
    for start, one in zip(starts, draws, strict=True):
        assert one["grades"][0].tolist() == [0] * start + [2, 2, 12, 12, 6, 6] + [0] * (14 - start)


def test_five_of_more_windows_are_drawn_and_shares_are_of_the_clips_that_are_kept():
    many = dataclasses.replace(example(rows=30), spans=tuple((4.0 * index, 4.0 * index + 2) for index in range(7)))
    draws = drawn([many, example()], **{"model.max_clips": 20, "model.cut_videos": True})
    assert draws[0]["is_window"].sum(axis=1).tolist() == [5, 1]
    centres = [tuple(np.round(20 * one["windows"][0, :, 0])) for one in draws]
    assert {len(set(own)) for own in centres} == {5}
    assert {centre for own in centres for centre in own} == set(range(1, 26, 4))


@pytest.mark.parametrize("seconds", [0, 1])
def test_a_long_video_is_averaged_and_not_cut_or_clamped(seconds):
    long = example(span=(20.0, 30.0), rows=30)
    settings = {"model.max_clips": 10, "model.clip_seconds": seconds, "model.latest_second": 20}
    tiny = TinyModel("moment_detr", settings, [long])
    np.testing.assert_allclose(tiny.batch.videos["rows"][0], long.video.read().reshape(10, 3, -1).mean(1), atol=1e-6)
    np.testing.assert_allclose(tiny.batch.drawn[DRAWN_TARGETS]["windows"][0, 0], [25 / 30, 10 / 30])
    assert tiny.model.backbone.in_seconds(np.array([[-0.1, 1.2]]), long.video).tolist() == [[0, 30]]


def as_released(settings):
    """Returns the run as format 1 stored it, which had none of these."""
    newer = ("model.cut_videos", "model.unit_clips", "model.unit_tokens")
    flat = {name: value for name, value in settings.flat().items() if name not in newer}
    run = {"feature_width": 5, "origin": None, "longest_seconds": 300}
    return record_of({"format": 1, "fingerprints": {}, "run": run}, flat)


@pytest.mark.parametrize("dataset", ["activitynet", "activitynet_cd", "charades_sta", "qvhighlights"])
def test_only_a_stored_run_and_who_asks_for_it_get_lighthouses_cut(dataset):
    today, video = preset(f"{dataset}:qd_detr"), example(rows=120).video
    asked, run = today.overridden({"model.cut_videos": True}), as_released(today)
    stored, resumed = run.settings, with_defaults(today, run.kept_defaults)
    assert with_defaults(asked, run.kept_defaults) == resumed == stored
    last_rows = [build_model(one).backbone.row_edges(video)[-1] for one in (today, asked, stored, resumed)]
    assert last_rows == [120, 75, 75, 75]


def test_a_stored_run_searches_the_whole_of_a_long_video():
    tiny = TinyModel("moment_detr", {"model.decoder_layers": 1})
    run = as_released(Settings.of(tiny.config))
    params = jax.device_get(tiny.params)
    # Every slot answers about the last fifth.
    head = params["backbone"]["span_head"]["layer_2"]
    head |= {"kernel": 0 * head["kernel"], "bias": np.log([9, 1 / 4], dtype=np.float32)}
    retriever = vmrjax.Retriever(SavedModel(run, params, tiny.vocabulary), None, None)
    rows = example(rows=300).video.read()
    whole, other_end = (
        retriever.search(vmrjax.EncodedVideo("long", 300, one), "opens a door")[0]
        for one in (rows, np.concatenate([rows[:200], -rows[200:]]))
    )
    assert (whole.start, whole.end) == (240, 300)
    assert whole.score != other_end.score


def test_a_search_gives_no_moment_that_is_empty_or_outside_the_video():
    class Answering(Predictor):
        def predict(self, examples, description=""):
            return [
                [Moment(4, 4, 0.9), Moment(10, 12, 0.8), Moment(-2, 6, 0.7)][: len(one.sentence)] for one in examples
            ]

    video = vmrjax.EncodedVideo("short", 9, np.ones((9, 2)))
    search = Windowed(Answering(), Windows(9), 0.5, 5, whole_seconds=9).search
    assert [search([video], sentence, 1)[0][1:] for sentence in ("all", "1")] == [(0, 6, 0.7), (0, 9, 0.9)]


def test_features_at_another_rate_are_refused_and_the_advice_works():
    videos = [dataclasses.replace(example().video, duration=3.0)]
    with pytest.raises(UserError, match=r"covers 0.25 s.*clip_seconds=0"):
        build_model(preset("charades_sta:qd_detr")).backbone.check_videos(videos)
    build_model(preset("charades_sta:qd_detr").overridden({"model.clip_seconds": 0})).backbone.check_videos(videos)


def test_joined_streams_each_keep_length_one():
    settings = settled(preset("qvhighlights:moment_detr").overridden({"data.features": "clip,slowfast"}))
    rows = np.array([[[0.6, 0.8, 0.0, 1.0]]], np.float32)
    read = build_model(settings).backbone.read_clips({"rows": rows, "mask": np.ones((1, 1), bool)})
    np.testing.assert_allclose(read[0, 0], [0.6, 0.8, 0, 1, 0, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("method", "reason"), [("dcm", "no proposals"), ("dfm", "one to one"), ("negatives", "nowhere")]
)
def test_a_method_that_cannot_apply_says_why(method, reason):
    with pytest.raises(UserError, match=reason):
        build_model(preset(f"qvhighlights:qd_detr+{method}"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["moment_detr", "qd_detr"])
def test_packing_changes_neither_the_losses_nor_the_gradients_even_with_dropout(name):
    tiny = TinyModel(name)
    tiny.pad_shapes = tiny.pad_shapes._replace(mean_rows=16)
    packed = tiny.make_batch(tiny.examples)
    assert (packed.videos["room"].shape, tiny.batch.videos["room"].shape) == ((4, 16), (4, 30))
    assert tiny.make_batch(tiny.examples[2:]).videos["room"].shape == (2, 30)
    params = jax.tree.map(lambda array: np.asarray(array, np.float64), tiny.params)

    @jax.jit
    def compute(batch):
        outcome, gradients = loss_and_gradients(tiny.model, params, batch, jax.random.key(0))
        return outcome.terms, gradients

    with jax.enable_x64():
        found, expected = jax.device_get((compute(packed), compute(tiny.batch)))
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, rtol=1e-9, atol=1e-11), found, expected)


def test_the_step_never_calls_the_host():
    tiny = TinyModel("moment_detr", examples=[dataclasses.replace(example(), spans=((1.0, 3.0), (5.0, 9.0)))])
    program = jax.make_jaxpr(lambda params: loss_and_gradients(tiny.model, params, tiny.batch, None))(tiny.shapes()[1])
    assert "scan" in str(program)
    assert "callback" not in str(program)


def test_the_rate_drops_to_a_tenth_after_so_many_epochs_and_biases_decay_too():
    train = TrainSettings(learning_rate=1.0, drop_every=2, weight_decay=0.5, decayed="all")
    optimiser, params, steps = make_optimiser(train, 9, per_epoch=2), {"bias": np.ones(1)}, []
    state = optimiser.init(params)
    for _ in range(9):
        updates, state = optimiser.update(optax.tree.zeros_like(params), state, params)
        steps.append(-2 * float(updates["bias"][0]))
    assert steps == pytest.approx([1] * 4 + [0.1] * 4 + [0.01])
