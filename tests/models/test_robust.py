import json
import re

import jax
import numpy as np
import pytest
from tiny import TinyModel, example, read_lines, small_config
from videos import COLOURS, plain, teach_colours, write_scenes

import vmrjax
from vmrjax.config.loading import build_model, preset
from vmrjax.config.settings import Settings
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.text.vocabulary import WHOLE_SENTENCES, Vocabulary
from vmrjax.inference.presence import best_scores, calibrate, mismatched, presence_metrics
from vmrjax.inference.record import RunRecord, SavedModel
from vmrjax.methods.negatives import Negatives
from vmrjax.methods.shift import Shift
from vmrjax.models.base.model import Model
from vmrjax.models.base.untrained import span_variety
from vmrjax.models.inputs.batches import Draft, Pool
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.models.robust import Robust, SpanScores
from vmrjax.models.zero_shot import ZeroShot
from vmrjax.ops.decoder import Decoder
from vmrjax.ops.evidence import ACTION, variety
from vmrjax.ops.grid import Grid
from vmrjax.ops.resampling import even_edges, resample, unit_rows
from vmrjax.ops.spans import Moment, iou
from vmrjax.ops.stretches import find_stretches
from vmrjax.storage.warm_start import WarmStart
from vmrjax.training.setup import settled
from vmrjax.training.step import loss_and_gradients
from vmrjax.video.encoders.encoder import Encoder

RECALL = "R@1,IoU=0.5"
STILL = {"shift.share": 0}
UNSHARPENED = {"model.sharpening": 0.0}
OF_CUSTOM = {"model.feature_scale": 0.3, "model.contrastive_weight": 1.0, "model.presence_weight": 1.0}
OF_CHARADES = {"model.offset_weight": 1.0, "model.sharpening": 0.65}


def model_of(tiny, variant):
    settings = Settings.from_flat(Settings.of(tiny.config).flat() | {"model.variant": variant})
    return build_model(settings, tiny.vocabulary)


def of_rows(features, sentence="opens", span=(0.0, 1.0), name="video"):
    return Example(Video(name, float(len(features)), len(features), lambda: features), sentence, (span,))


@pytest.mark.parametrize(
    ("more", "variant"),
    [(UNSHARPENED, ""), (OF_CHARADES | OF_CUSTOM, ""), (OF_CHARADES | OF_CUSTOM | UNSHARPENED, "whitened")],
    ids=["plain", "with all parts", "as stored with whitening"],
)
def test_a_spans_score_depends_on_what_it_shows_and_not_on_where_it_lies_or_on_padding(more, variant):
    random = np.random.default_rng(0)
    event, still = random.normal(size=(6, 5)), np.tile(random.normal(size=5), (14, 1))
    videos = [np.insert(still, at, event, axis=0).astype(np.float32) for at in (0, 4, 9)]
    examples = [of_rows(rows, name=str(at)) for at, rows in enumerate(videos)]
    tiny = TinyModel("robust", STILL | more, examples)
    tiny.model = model_of(tiny, variant)
    logits = tiny.outcome().outputs[""].logits
    np.testing.assert_allclose(np.triu(logits[1, 1:13, 1:13]), np.triu(logits[2, 6:18, 6:18]), atol=1e-4)
    assert not np.allclose(np.triu(logits[1]), np.triu(logits[2]), atol=1e-2)
    tiny.pad_shapes = tiny.pad_shapes._replace(rows=31)
    padded = tiny.outcome(tiny.make_batch(examples)).outputs[""]
    np.testing.assert_allclose(np.triu(padded.logits[:, :20, :20]), np.triu(logits), atol=1e-4)
    assert padded.mask.sum(axis=(1, 2)).tolist() == [210] * 3


def answer_in_a_shared_space(features, sentence, changes, variant=""):
    tiny = TinyModel("robust", STILL | {"data.shared_space": "yes"} | changes, [of_rows(features)])
    tiny.vocabulary = Vocabulary(WHOLE_SENTENCES, 1, ("opens",), 3 * sentence, "", "encoder")
    tiny.model = model_of(tiny, variant)
    tiny.batch = tiny.make_batch(tiny.examples)
    answer = jax.jit(
        lambda cells: tiny.model.run(tiny.params, Model.answer, cells, np.zeros(1, int), tiny.batch.tokens, 1)
    )
    return answer(tiny.call(Model.encode_videos, tiny.batch.videos))


def best_untrained(output):
    first, last = np.unravel_index(np.where(output.mask, output.untrained, -np.inf).argmax(), output.mask.shape[1:])
    return first, last + 1


@pytest.mark.parametrize(("by_variety", "variant"), [(True, ""), (False, ""), (False, "by_thresholds")])
def test_with_the_encoders_sentences_it_starts_from_the_zero_shot_answer(by_variety, variant):
    random = np.random.default_rng(0)
    sentence, features = np.eye(1, 64, dtype=np.float32), random.normal(size=(40, 64)).astype(np.float32)
    features[:, 0] = random.normal(0, 0.05, 40)
    features[23:31, 0] += 1
    # All of it is one shot.
    features[:, 1] += 30 * by_variety
    decoded, output = answer_in_a_shared_space(features, sentence, {"model.variety": by_variety}, variant)
    ((_, stretch),) = find_stretches([features[:, 0] / np.linalg.norm(features, axis=1)], 1)
    if variant:
        assert decoded.edges[0, 0].tolist() == list(stretch[:2]) == [23, 31]
        return
    video = EncodedVideo("", 40.0, features)
    in_one_shot = Decoder(by_expected_iou=False, by_shots=by_variety, action=ACTION._replace(hump=0))
    found = next(in_one_shot.spans(video.similarity(sentence[0]), video.directions, video.cues, 1))
    assert best_untrained(output) == found
    # With no cut to go by, a row takes in some of the next one's likeness, so a span may begin one row early.
    (place,) = ZeroShot(decoding="likeliest", by_shots=by_variety).find([video], sentence[0], 1)
    assert {found, (place.first, place.stop)} <= {(22, 30), (22, 31), (23, 31)}
    assert output.ranking().max() == pytest.approx(output.logits.max(where=output.mask, initial=-np.inf))


def test_on_custom_a_shot_that_stands_out_is_not_answered_whole():
    random, sentence = np.random.default_rng(0), np.eye(1, 64, dtype=np.float32)
    features = random.normal(size=(45, 64)).astype(np.float32)
    # After other footage comes one shot that matches throughout.
    features[:, 0] = random.normal(0, 0.05, 45)
    features[15:, :2] += 8, 30
    today, by_cues = (
        best_untrained(answer_in_a_shared_space(features, sentence, {"model.variety": by_variety})[1])
        for by_variety in (preset("custom").of_parts["model.variety"], False)
    )
    assert today[0] >= 15
    assert today[1] - today[0] == pytest.approx(8, abs=2)
    assert by_cues == (15, 45)


def test_the_variety_of_every_span_is_that_of_its_rows_and_a_cut_adds_none():
    rows = unit_rows(20 * np.eye(8)[[0] * 6 + [1] * 3] + np.random.default_rng(0).normal(size=(9, 8))).astype("f")
    found = span_variety(np.pad(rows, ((0, 3), (0, 0)))[None], np.arange(12)[None] < 9)[0]
    changes = np.vstack([shot - shot.mean(axis=0) for shot in (rows[:6], rows[6:])])
    for first, last in zip(*np.triu_indices(9), strict=True):
        own = variety(changes[first : last + 1].var(axis=0).sum(), changes.var(axis=0).sum(), last + 1 - first)
        assert found[first, last] == pytest.approx(own, abs=2e-3)


def test_by_shots_other_footage_changes_neither_how_a_shot_is_read_nor_its_scene():
    random = np.random.default_rng(0)
    own, other = (unit_rows(30 * np.eye(16)[at] + random.normal(size=(12, 16))).astype("f") for at in (0, 1))

    def read(*shots, **settings):
        rows = np.concatenate(shots)
        padded, mask = np.pad(rows, ((0, 3), (0, 0)))[None], np.arange(len(rows) + 3)[None] < len(rows)
        changes, means = Robust(**settings).apply({}, padded, mask, method="_changes")
        return changes[0, : len(rows)], np.broadcast_to(means, padded.shape)[0, : len(rows)]

    alone, mean = read(own)
    np.testing.assert_allclose(read(own, by_shots=True, shared_space=True)[0], alone, atol=1e-4)
    for shots, at in (((own, other), slice(12)), ((other, own), slice(12, 24))):
        changes, means = read(*shots, by_shots=True, shared_space=True)
        np.testing.assert_allclose(changes[at] / changes[at].std(), alone, atol=1e-4)
        assert changes[at].std() == pytest.approx(1, abs=0.2)
        np.testing.assert_allclose(means[at], mean, atol=1e-6)
        # Other features have no known distance at which a shot ends.
        np.testing.assert_array_equal(read(*shots, by_shots=True)[0], read(*shots)[0])
        assert read(*shots)[0][at].var(axis=0).mean() < 0.1


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0.5, 1, 1, 0, 0]),
        ({"data.shared_space": "yes"}, [0.75, 0, 0, 0.65, 1]),
        ({"data.shared_space": "yes", "model.contrastive_weight": "1", "model.dropout": "0.5"}, [0.5, 1, 0, 0.65, 1]),
        ({"data.shared_space": "yes", "model.sharpening": "0"}, [0.75, 0, 0, 0, 1]),
        ({"model.presence_weight": "0"}, [0.5, 1, 0, 0, 0]),
    ],
)
def test_on_custom_some_defaults_follow_whether_there_is_a_shared_space(changes, expected):
    flat = settled(preset("custom").overridden({"data.text_features": "sentences.npz"} | changes)).flat()
    names = ("dropout", "contrastive_weight", "presence_weight", "sharpening", "offset_weight")
    assert [flat[f"model.{name}"] for name in names] == expected
    assert (flat["model.feature_scale"], flat["train.later_bonus"]) == (0.3, 3)


def test_presence_is_the_odds_of_all_spans_together_against_how_well_the_best_one_fits():
    backbone = Robust(presence_weight=1.0, row_weight=0.0)
    mask = np.tile(np.tri(3, dtype=bool).T & [True, True, False], (2, 1, 1))
    output = SpanScores(np.where(mask, 2 - np.log(3), 9)[:, None] + 1, mask, None, None, None)
    labels = np.where(mask, np.array([0.5**3, 0])[:, None, None], 1)
    there, absent = (np.logaddexp(0, 1) - target for target in (0.5, 0))
    found = backbone.loss(output, {"labels": labels}, np.array([1.0, 3]))["presence"].value
    assert found == pytest.approx((there + 3 * absent) / 2, rel=1e-5)


def test_the_true_offsets_of_a_moments_rows_cost_nothing_and_vote_for_it():
    backbone = Robust(offset_weight=1.0)
    # The second query has two moments, and the third is absent.
    spans = np.array([[[2, 6], [2, 6]], [[0, 3], [7, 12]], [[2, 6], [2, 6]]]) / 12
    targets = backbone.label(spans, np.full(3, 12), 14)
    np.testing.assert_allclose(targets["offsets"][0, 2:6], [[0.5, 3.5], [1.5, 2.5], [2.5, 1.5], [3.5, 0.5]], atol=1e-5)
    np.testing.assert_allclose(targets["offsets"][1, [1, 7]], [[1.5, 1.5], [0.5, 4.5]], atol=1e-5)
    targets = {name: part * np.array([1, 1, 0]).reshape(-1, *[1] * (part.ndim - 1)) for name, part in targets.items()}
    mask = np.tile(np.tri(14, dtype=bool).T & (np.arange(14) < 12), (3, 1, 1))
    # Padding is sure that it lies in the moment.
    inside = 20 * np.where(np.arange(14) < 12, targets["inside"], 2)[:, None]
    output = SpanScores(
        np.zeros((3, 1, 14, 14), "f"), mask, inside.astype("f"), None, None, None, targets["offsets"][:, None]
    )

    def loss(error):
        return backbone.loss(output._replace(offsets=output.offsets + error), targets, np.ones(3))["offsets"].value

    assert (loss(0), loss(5)) == pytest.approx((0, 2 / 3), abs=1e-5)
    assert [np.unravel_index(own.argmax(), own.shape) for own in output.ranking()[:2]] == [(2, 5), (7, 11)]
    assert output.ranking().max() == pytest.approx(0, abs=1e-6)


def test_each_member_learns_as_if_alone_and_they_answer_with_their_mean():
    pair, single = (TinyModel("robust", OF_CUSTOM | {"model.members": count}) for count in (2, 1))
    shapes = single.shapes()[1]

    def member(tree, index):
        return jax.tree.map(lambda array, own: array[index] if array.ndim > own.ndim else array, tree, shapes)

    def trained(tiny):
        return jax.jit(lambda params: loss_and_gradients(tiny.model, params, tiny.batch, None))

    together, gradients = trained(pair)(pair.params)
    alone = list(map(trained(single), (member(pair.params, index) for index in range(2))))
    logits = [outcome.outputs[""].logits for outcome, _ in alone]
    assert not np.allclose(*logits, atol=0.01)
    np.testing.assert_allclose(together.outputs[""].logits, np.mean(logits, axis=0), atol=1e-5)
    for index, (_, own) in enumerate(alone):
        kernels = (tree["backbone"]["row_projection"]["kernel"] for tree in (member(gradients, index), own))
        np.testing.assert_allclose(2 * next(kernels), next(kernels), atol=1e-5)


@pytest.mark.parametrize(("theirs", "ours"), [(1, 3), (3, 1), (2, 3)])
def test_init_from_takes_a_run_with_another_number_of_members(theirs, ours, caplog):
    donor, own = (TinyModel("robust", {"model.members": count}) for count in (theirs, ours))
    random = np.random.default_rng(0)
    given, fresh = (jax.tree.map(lambda one: random.normal(size=one.shape), tiny.shapes()[1]) for tiny in (donor, own))
    saved = SavedModel(RunRecord(Settings.of(donor.config), {}, 5), given, donor.vocabulary)
    found = WarmStart({}, saved, ours).weights(fresh, own.vocabulary)
    assert "start afresh" not in caplog.text
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, fresh)
    before, after = (tree["backbone"]["fusion"]["kernel"].reshape(-1, 8, 4) for tree in (given, found))
    np.testing.assert_array_equal(after, before[np.arange(ours) % theirs])


@pytest.mark.slow
def test_absent_labels_about_other_things_teach_it_to_reject_such_sentences(tmp_path):
    """The encoder gives these sentences higher cosines than present ones, so only the labels can tell."""
    random, (usual, other) = np.random.default_rng(0), np.eye(2, 32)
    (tmp_path / "features").mkdir()
    lines, vectors = {"with": [], "without": []}, {}
    for index in range(90):
        split, rows, start = ("train", "val", "test")[index % 3], random.normal(size=(20, 32)), index % 13
        rows[start : start + 6, 2] += 6
        np.save(tmp_path / "features" / f"{index}.npy", rows + 3 * usual + 4 * other)
        for kind, topic, times in (("here", usual, f"{start},{start + 6}"), ("away", other, "absent,")):
            vectors[f"{kind} {index}"] = topic + random.normal(0, 0.1, 32)
            for name in lines if kind == "here" or split == "test" else ["with"]:
                lines[name].append(f"{index},{times},{kind} {index},20,{split}")
    np.savez(tmp_path / "text.npz", sentences=list(vectors), vectors=list(vectors.values()))
    found = {}
    for name, rows in lines.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(["video,start,end,sentence,duration,split", *rows]))
        data = {"annotations": f"{name}.csv", "features": "features", "text_features": "text.npz"}
        overrides = {f"data.{key}": tmp_path / place for key, place in data.items()} | {"data.shared_space": "yes"}
        found[name] = vmrjax.train(small_config("custom", overrides | {"train.epochs": 40}), tmp_path / name)["test"]
    assert found["without"]["absent rejected at 95% kept"] < 50 < 90 <= found["with"]["absent rejected at 95% kept"]
    assert "less likely to be there" in found["with"]["notes"][1]


def test_labels_and_reach_follow_the_rows_of_a_long_video():
    tiny = TinyModel("robust", STILL | {"model.max_positions": 8}, [example(span=(3.0, 13.0), rows=20)])
    overlaps = Grid(8).overlaps(20, [(3, 13)])
    assert tiny.model.backbone.best_iou(tiny.examples[0]) == pytest.approx(overlaps.max())
    expected = Grid(8).unpack(np.clip((overlaps - 0.3) / 0.6, 0, 1) ** tiny.config.model.label_power)
    np.testing.assert_allclose(np.triu(tiny.batch.targets["labels"][0]), expected, atol=1e-6)
    np.testing.assert_allclose(tiny.batch.targets["inside"][0], [0, 0.8, 1, 1, 1, 0.2, 0, 0], atol=1e-6)
    np.testing.assert_allclose(resample(np.arange(3.0)[:, None], even_edges(3, 2)), [[1 / 3], [5 / 3]])


@pytest.mark.parametrize("footage", [0, 1])
def test_shift_moves_a_moment_anywhere_with_its_rows_and_its_label(footage):
    own, other = (of_rows(np.arange(first, first + 10.0)[:, None], span=(1, 4), name=str(first)) for first in (0, 100))
    starts = set()
    for seed in range(80):
        draft = Draft(Pool([other]), [own], random := np.random.default_rng(seed))
        Shift(1.0, footage, "dataset").draw(draft, random)
        rows, ((start, end),) = draft.videos[0].read()[:, 0], draft.queries[0].spans
        assert rows[int(start) : int(end)].tolist() == [1, 2, 3]
        assert (len(rows), (rows >= 100).sum()) == (10, footage * abs(start - 1))
        starts.add(start)
    assert starts == set(range(8))
    assert own.video.read()[:, 0].tolist() == list(range(10))


def test_shift_fills_the_gap_from_the_batch_so_that_no_further_video_is_read():
    first, second, third = (of_rows(np.full((10, 1), at), span=(1, 4), name=str(at)) for at in range(3))
    seen = set()
    for seed in range(20):
        draft = Draft(Pool([first, second, third]), [first, second], random := np.random.default_rng(seed))
        Shift().draw(draft, random)
        seen |= set(draft.videos[0].read()[:, 0])
    assert seen == {0, 1}


@pytest.mark.parametrize("name", ["tcn", "cmi", "tan", "vslnet", "blind_tan", "tcn+dcm", "robust"])
def test_shift_fits_every_backbone_and_changes_no_shape(name):
    moved, plain = TinyModel(f"{name}+shift", {"shift.share": 1}), TinyModel(name, STILL if name == "robust" else {})
    assert jax.tree.map(np.shape, moved.batch[:3]) == jax.tree.map(np.shape, plain.batch[:3])
    assert not all(jax.tree.leaves(jax.tree.map(np.array_equal, moved.batch.targets, plain.batch.targets)))


def test_shift_moves_mixups_partners_too_whichever_is_named_first():
    first, second = (TinyModel(name).batch for name in ("tcn+shift+dfm", "tcn+dfm+shift"))
    labels, drawn = first.targets["labels"], first.drawn["dfm"]
    np.testing.assert_array_equal(labels, second.targets["labels"])
    alone = drawn["examples"] >= 2
    np.testing.assert_array_equal(labels[drawn["examples"][alone]], labels[drawn["partners"][alone]])


def test_a_video_with_the_same_sentence_is_never_the_wrong_one():
    examples = [example(sentence, name=name) for sentence, name in (("Opens.", "a"), ("opens", "b"), ("eats", "b"))]
    drawn = Negatives(1.0).draw(Draft(Pool(examples), examples, random := np.random.default_rng(0)), random)
    assert (drawn["found"].tolist(), drawn["video_index"][2]) == ([0, 0, 1], 0)
    wrong = mismatched(examples)
    assert [(one.video.name, one.video.rows) for one in wrong] == [
        ("a without opens", 8),
        ("b without opens", 8),
        ("a", 12),
    ]
    np.testing.assert_array_equal(wrong[0].video.read(), np.delete(examples[0].video.read(), range(2, 6), axis=0))


def test_calibration_recovers_the_true_probability_and_its_error_shows_a_wrong_one():
    random = np.random.default_rng(0)
    present, absent = (1 / (1 + np.exp(-random.normal(mean, 1, size))) for mean, size in ((-2, 4000), (-4, 12000)))
    calibration = calibrate(present, absent)
    assert calibration == pytest.approx((2, 6), rel=0.05)
    fitted, raw = presence_metrics(calibration(present), calibration(absent)), presence_metrics(present, absent)
    assert fitted["presence AUROC"] == raw["presence AUROC"] == pytest.approx(92.1, abs=0.7)
    assert fitted["presence ECE"] < 2 < 30 < raw["presence ECE"]
    assert calibrate(np.array([0.9] * 3), np.array([0.1] * 3))(np.array([0.9])) == pytest.approx(0.8, abs=1e-3)
    near, far = (best_scores([[Moment(0, 1, one)] for one in found], True) for found in ((0.08, 0.1), (-0.05, 0.01)))
    assert calibrate(near, far)(far).max() < 0.5 < calibrate(near, far)(near).min()
    assert calibration(present, chances=10).mean() < calibration(present).mean()


DULL = {name: tuple(np.clip(colour, 42, 188)) for name, colour in COLOURS.items()}


@pytest.fixture(scope="module")
def hundred_labels(tmp_path_factory):
    """Fifty videos, each with two of the four colours among grey scenes.

    In a few, whose colours are not neighbours in `COLOURS`, they are dull.
    """
    root, random, rows = tmp_path_factory.mktemp("hundred"), np.random.default_rng(0), ["video,start,end,sentence"]
    for index in range(50):
        pair = random.choice(len(COLOURS), 2, replace=False)
        shown = [*(list(COLOURS)[at] for at in pair), *[(level,) * 3 for level in (60, 160)]]
        scenes = [(shown[at], int(random.integers(4, 10))) for at in random.permutation(4)]
        shades = DULL if pair.sum() % 2 == 0 and index % 3 == 0 else {}
        write_scenes(root / "videos" / f"{index}.mp4", [(shades.get(one, one), n) for one, n in scenes], rate=1)
        ends = np.cumsum([length for _, length in scenes])
        rows += [
            f"{index}.mp4,{end - n},{end},it is {colour}"
            for (colour, n), end in zip(scenes, ends, strict=True)
            if colour in COLOURS
        ]
    (root / "labels.csv").write_text("\n".join(rows))
    write_scenes(root / "new.mp4", [("red", 7), ((100,) * 3, 9), ("yellow", 6), ((200,) * 3, 4)], rate=1)
    return root


@pytest.mark.slow
@pytest.mark.parametrize("encoder_knows", [True, False])
def test_a_custom_run_keeps_zero_shot_only_where_validation_prefers_it(
    hundred_labels, tiny_encoder, hour, tmp_path, monkeypatch, cli, encoder_knows
):
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path / "home"))
    teach_colours(monkeypatch)
    if not encoder_knows:
        # It takes each colour's name for a neighbour's dull shade, so luck never gives it a right video.
        names = list(COLOURS)

        def confused(self, text):
            shade = DULL[names[names.index(text.split()[-1]) - 1]]
            return unit_rows(self.encode_pictures([self.resized(plain(shade))]))[0]

        monkeypatch.setattr(Encoder, "encode_sentence", confused)
    data = {"annotations": hundred_labels / "labels.csv", "videos": hundred_labels / "videos", "encoder": tiny_encoder}
    # Exactly five videos each for `val` and `test`.
    flags = [f"--config.data.{name}={value}" for name, value in (data | {"hold_out": "by_rank"}).items()]
    trained = cli("train", "--config=custom", f"--workdir={tmp_path / 'run'}", *flags)
    test = json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]
    assert test["intervals"][RECALL][0] <= test[RECALL] <= test["intervals"][RECALL][1]
    assert test[RECALL] >= 90
    assert test["presence AUROC"] > 90
    assert ("this run answers by that" in trained.out) == encoder_knows
    assert re.search(rf"95% interval .*\n +{'trained model' if encoder_knows else 'zero-shot'} ", trained.out)
    assert test["trained"][RECALL] >= 90 if encoder_knows else test["zero_shot"][RECALL] < 30
    assert test["blind"][RECALL] < 60
    assert f"best blind guess ({test['blind']['name']})" in trained.out
    assert ("and zero-shot search for 0." in trained.out) != encoder_knows
    assert ("So the model chooses the videos" in trained.out) != encoder_knows
    assert vmrjax.evaluate(tmp_path / "run")["test"] == test

    retriever = vmrjax.load(vmrjax.export(tmp_path / "run", tmp_path / "export"), encoder=str(tiny_encoder))
    line = read_lines(tmp_path / "run" / "predictions" / "test.jsonl")[0]
    found = retriever.search(hundred_labels / "videos" / line["video"], line["sentence"])
    np.testing.assert_allclose([*found[0], found.presence], [*line["moments"][0], line["presence"]], atol=1e-3)
    there, absent = (retriever.search(hundred_labels / "new.mp4", f"it is {colour}") for colour in ("yellow", "blue"))
    assert iou(there[0][:2], (16, 22)) > 0.7
    assert there.presence > 0.5 > absent.presence
    assert iou(retriever.search(hour, "it is yellow")[0][:2], (2711, 2716)) > 0.5

    asked = ["predict", f"--model={tmp_path / 'run'}", f"--video={hundred_labels / 'new.mp4'}", "--query=it is blue"]
    said = cli(*asked).out
    assert ("strength" in said, "Nothing matches" in said) == (True, False)
    assert json.loads(cli(*asked, "--json").out)["presence"] == pytest.approx(absent.presence, abs=1e-3)
