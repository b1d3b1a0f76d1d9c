import numpy as np
import pytest
from tiny import example, read_lines

import vmrjax
from vmrjax.config.loading import build_model, preset
from vmrjax.data.dataset import Dataset, Provenance, Split
from vmrjax.metrics.conventions import Conventions
from vmrjax.models.base.verbs import verbs_of
from vmrjax.ops.spans import iou
from vmrjax.training.evaluation.blind_guess import best_blind_guess


def test_freq_prior_gives_the_papers_figures_on_charades_sta(reference, tmp_path):
    config = vmrjax.load_config("charades_sta:freq_prior", {"data.annotations": reference / "data" / "charades_sta"})
    results = vmrjax.train(config, tmp_path)
    found = [results["test"][name] for name in ("R@1,IoU=0.5", "R@1,IoU=0.7", "mIoU")]
    found += [results[split]["mIoU"] for split in ("test_ood1", "test_ood2")]
    assert found == pytest.approx([29.7, 16.3, 30.1, 7.7, 2.5], abs=0.3)


@pytest.mark.parametrize(
    ("dataset", "ties", "expected"),
    [
        # The published 27.16 counts one exact tie, 9.3 s of 31, that floating point rounds up.
        ("charades_cd", "rounded", [10.94, 0, 0, 27.16, 0.06, 0]),
        ("charades_cd", "miss", [10.94, 0, 0, 27.15, 0.06, 0]),
        pytest.param("activitynet_cd", "rounded", [29.63, 19.84, 12.45, 9.01, 0, 0], marks=pytest.mark.slow),
    ],
)
def test_predict_all_gives_the_known_figures(reference, tmp_path, dataset, ties, expected):
    overrides = {"data.annotations": reference / "data" / dataset, "evaluation.ties": ties}
    results = vmrjax.train(vmrjax.load_config(f"{dataset}:predict_all", overrides), tmp_path)
    found = [results[split][f"dR@1,IoU={iou}"] for split in ("test_iid", "test_ood") for iou in (0.3, 0.5, 0.7)]
    assert np.round(found, 2).tolist() == expected


@pytest.mark.parametrize("model", ["freq_prior", "kde_prior", "word_prior", "predict_all", "blind_tan"])
def test_blind_baselines_need_no_features_and_write_the_same_files(files, tmp_path, model):
    words = files.words if model == "blind_tan" else "glove.6B"
    results = vmrjax.train(files.config(model, {"data.features": "", "data.words": words}), tmp_path / "run")
    assert {"config.json", "train.jsonl", "metrics.json", "predictions", "checkpoints"} <= {
        path.name for path in (tmp_path / "run").iterdir()
    }
    assert [found["n"] for found in results.values()] == [11, 10, 11, 11]
    assert vmrjax.evaluate(tmp_path / "run") == results


def test_the_shift_is_exact_without_features_and_the_watching_models_with_them(files, tmp_path):
    def lengthened(name, overrides):
        vmrjax.train(files.config("predict_all", overrides), tmp_path / name)
        return [line["moments"][0][1] for line in read_lines(tmp_path / name / "predictions" / "test_ood1.jsonl")]

    durations = [video["video_duration"] for video in files.read("test_iid").values() for _ in video["sentences"]]
    assert lengthened("without", {"data.features": ""}) == pytest.approx(np.add(durations, 10))
    (files.features / "test_iid1.npy").unlink()
    watched = vmrjax.prepare(files.config("tcn", {"data.missing": "skip"})).splits["test_ood1"].examples
    assert lengthened("with", {"data.missing": "skip"}) == [found.video.duration for found in watched]


@pytest.mark.parametrize("per_verb", [False, True])
def test_kde_prior_follows_the_density_of_the_querys_verb(per_verb):
    jitter = np.random.default_rng(0).normal(0, 0.2, (100, 2))
    train = [example("a man opens a door", tuple(np.add((1, 4), noise))) for noise in jitter[:70]]
    train += [example("someone closed it", tuple(np.add((8, 11), noise))) for noise in jitter[70:]]
    # A verb with a single moment has no spread of its own.
    train.append(example("a person sneezes", (5.0, 7.0)))
    prior = build_model(preset("toy:kde_prior").overridden({"model.per_verb": per_verb}))
    queries = [example(sentence) for sentence in ("opening it", "she is closing it", "he sneezed", "the cat sleeps")]
    best = [answers[0][:2] for answers in prior.predict(prior.fit(train), queries, 5)]
    np.testing.assert_allclose(best, [(1, 4), (8, 11), (5, 7), (1, 4)] if per_verb else [(1, 4)] * 4, atol=0.5)


def test_word_prior_trains_exports_and_searches_by_the_words_of_the_query(tmp_path):
    rows = [f"v{video},{row},30" for video in range(60) for row in ("0,6,she opens it", "21,30,he leaves")]
    (tmp_path / "labels.csv").write_text("\n".join(["video,start,end,sentence,duration", *rows]))
    config = vmrjax.load_config("custom:word_prior", {"data.annotations": tmp_path / "labels.csv"})
    assert vmrjax.train(config, tmp_path / "run")["test"]["R@1,IoU=0.7"] == 100
    np.save(tmp_path / "video.npy", np.ones((60, 4), np.float32))
    retriever = vmrjax.load(vmrjax.export(tmp_path / "run", tmp_path / "export"))
    video = retriever.encode_video(tmp_path / "video.npy", seconds_per_row=1)
    for sentence, span in (("She OPENS the door", (0, 12)), ("he leaves.", (42, 60))):
        moments = np.array(retriever.search(video, sentence))
        assert iou(moments[0, :2], span) >= 0.7
        assert ((moments[:, 2] >= 0) & (moments[:, 2] <= 1)).all()


@pytest.mark.parametrize("conventions", [Conventions(), Conventions(ranks=(3,), thresholds=(0.6,))])
def test_the_best_blind_guess_reads_the_words_where_they_tell_and_needs_only_one_label(conventions):
    def best(train, tests):
        splits = {"train": Split(tuple(train), Provenance(""))} if train else {}
        return best_blind_guess(Dataset(splits, 0, False, {}, ""), tests, conventions)

    places = {"opens": (0.0, 2.0), "eats": (3.0, 5.0), "sits": (6.0, 8.0), "leaves": (10.0, 12.0)}
    tests = [example(word, span) for word, span in places.items()]
    found = best(tests * 30, tests)
    assert (found.name, found.metrics["n"]) == ("word_prior", 4)
    assert found.metrics["mIoU"] >= 70
    assert best(tests[:1], tests[:1]).metrics["mIoU"] >= 70
    assert best(tests[:1], [example(span=(0.0, 12.0))]).name == "predict_all"
    assert best([], tests) is None


@pytest.mark.parametrize(
    ("sentence", "verbs"),
    [
        ("person turn a light on.", ["turn"]),
        ("A young man is opening the book and sits", ["open", "sit"]),
        ("Man drinks from a glass", ["drink"]),
        ("", []),
    ],
)
def test_verbs(sentence, verbs):
    assert verbs_of(sentence) == verbs
