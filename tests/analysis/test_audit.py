import dataclasses
import json

import numpy as np
import pytest
from tiny import read_lines, small_config

import vmrjax
from benchmarks import insertion, verdicts
from vmrjax.analysis.audits import findings
from vmrjax.analysis.audits.baselines import BlindBaselines, fit_priors, hits_of
from vmrjax.analysis.audits.watching import analyse_answers, probe
from vmrjax.analysis.labels import read_labels
from vmrjax.analysis.outcomes import per_query_metrics
from vmrjax.data.dataset import Dataset, Provenance, Split
from vmrjax.inference.predictor import Predictor
from vmrjax.metrics.conventions import Conventions
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.queries import Query
from vmrjax.ops.spans import Moment

RECALL = "R@1,IoU=0.5"


def write_labels(path, early_word, videos=150, columns="video,start,end,sentence,duration"):
    """Moments lie anywhere, but for those of one word."""
    random, rows = np.random.default_rng(0), []
    for video in range(videos):
        for word in ("opens", "closes", "eats"):
            start = random.uniform(0, 2 if word == early_word else 24)
            rows.append([f"v{video}", f"{start:.1f}", f"{start + 6:.1f}", f"someone {word}", "30"])
    path.write_text("\n".join([columns, *(",".join(row[: columns.count(",") + 1]) for row in rows)]))
    return path


def write_answers(path, labels, answer):
    lines = (
        {"video": one["vid"], "sentence": one["query"], "moments": [answer(index, *one["relevant_windows"][0])]}
        for index, one in enumerate(read_lines(labels))
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.fixture(scope="module")
def cheat(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("cheat")
    overrides = {
        "model.clips": 16,
        "model.layers": 1,
        "model.width": 16,
        "train.steps": 150,
        "train.learning_rate": 1e-2,
    }
    assert vmrjax.train(small_config("toy:blind_tan", overrides), workdir)["test_iid"][RECALL] > 70
    return workdir


def test_blind_tan_and_an_unbiased_oracle_get_opposite_verdicts_though_the_cheat_scores_more(cheat, tmp_path):
    labels = cheat / "labels"
    blind = vmrjax.audit(labels, predictions=cheat / "predictions")
    # Right two times in three, wherever the moment lies.
    third = np.random.default_rng(0).random(300) < 1 / 3
    answers = write_answers(
        tmp_path / "a.jsonl",
        labels / "test_iid.jsonl",
        lambda at, start, end: [end, end + 1] if third[at] else [start, end],
    )
    oracle = vmrjax.audit(labels, predictions=answers)
    assert (blind.facts["verdict"], oracle.facts["verdict"]) == ("guesses", "watches")
    assert str(blind).startswith("This system guesses")
    of_blind, of_oracle = (one.facts["system"]["answers"]["test_iid"] for one in (blind, oracle))
    assert of_blind["recall"] > of_oracle["recall"]
    assert of_blind["answers_at_prior"] > 90 > of_oracle["answers_at_prior"]


def test_a_blind_model_loses_nothing_with_the_wrong_video_and_everything_to_a_shift(cheat):
    facts = vmrjax.audit(model=cheat).facts
    probes = facts["system"]["probes"]
    assert facts["verdict"] == "guesses"
    assert [(probes[name]["unmoved"], probes[name]["loss"]["value"]) for name in ("swapped", "shuffled")] == [
        (100, 0)
    ] * 2
    assert probes["curves"]["noise"] == probes["curves"]["footage"]
    assert probes["curves"]["noise"][-1] < probes["curves"]["noise"][0] / 2
    assert probes["curves"]["noise_behind"] == probes["curves"]["footage_behind"] != probes["curves"]["footage"]


def baselines_of(queries):
    return BlindBaselines("test", queries, Conventions(), fit_priors(queries, "standard", 1)(queries))


def test_jittered_truth_does_not_lean_though_rare_moments_are_short_and_it_misses_them():
    random = np.random.default_rng(0)
    lengths = random.uniform(2, 24, 900)
    starts = random.beta(1, 3, 900) * (60 - lengths)
    truths = np.stack([starts, starts + lengths], axis=1)
    baselines = baselines_of([Query(f"v{at}", "opens", (tuple(span),), 60) for at, span in enumerate(truths)])
    answers = (truths + random.uniform(-6, 6, (900, 1)))[:, None].tolist()
    by_expectation = baselines.hits(answers)[np.argsort(baselines.guesses.expected)]
    assert by_expectation[:300].mean() < by_expectation[-300:].mean() / 2
    found = analyse_answers(baselines, answers)
    assert found.verdict == "watches"
    assert found.common_above_rare.low < 0 < found.common_above_rare.high


@pytest.mark.parametrize("even", [False, True])
def test_a_few_videos_are_not_said_to_lean_and_the_verdict_says_that_it_cannot_tell(even):
    queries = [Query(f"v{at}", "opens", ((at % 3 and 10.0 * at, (at % 3 and 10.0 * at) + 9),), 300) for at in range(24)]
    answers = [query.spans if even or at % 6 != 5 else [] for at, query in enumerate(queries)]
    found = analyse_answers(baselines_of(queries), answers)
    assert found.verdict == "watches"
    assert "too few videos to rule out" in findings.system_verdict("It", "test", found, None).reasons


@dataclasses.dataclass(frozen=True, eq=False)
class Brightest(Predictor):
    """Answers with the brightest row, which may be another video's. `slope` favours late rows, or early ones."""

    slope: float = 0.0

    def predict(self, examples, description=""):
        curves = (example.video.read()[:, 0] for example in examples)
        rows = (int(np.argmax(curve + self.slope * np.arange(len(curve)))) for curve in curves)
        return [[Moment(row, row + 1, 1.0)] for row in rows]


@pytest.fixture(scope="module")
def bright_rows():
    """Each video has one bright row, in its first half, so any footage that is added holds a rival."""
    random, examples = np.random.default_rng(0), []
    for index in range(150):
        row, features = int(random.integers(10)), np.zeros((20, 1), np.float32)
        features[row] = random.uniform(1, 2)
        examples.append(Example(Video(f"v{index}", 20.0, 20, features.copy), "glows", ((row, row + 1),)))
    return tuple(examples)


@pytest.mark.parametrize(("slope", "verdict"), [(0, "watches"), (-0.02, "leans"), (0.02, "leans")])
def test_a_model_leans_if_front_and_behind_differ_and_not_if_a_longer_video_costs_it_half(bright_rows, slope, verdict):
    baselines, model = baselines_of([example.as_query() for example in bright_rows]), Brightest(slope)
    dataset = Dataset({"test": Split(bright_rows, Provenance(""))}, 1, False, {}, "")
    answers = model.predict(bright_rows)
    found = probe(model, dataset, baselines, answers, analyse_answers(baselines, answers))
    assert found.verdict == verdict
    assert found.curves["footage"][0] == 100
    assert (found.sides.front + found.sides.behind) / 2 < 65
    assert np.sign(found.sides.front_above_behind.value) == np.sign(slope)


def test_the_insertion_benchmark_pairs_each_seed_with_itself(bright_rows):
    videos = [example.video.name for example in bright_rows]
    fair, early = (insertion.side_hits(Brightest(slope), bright_rows, Conventions(), (0, 10)) for slope in (0, -0.02))
    # A seed that finds nothing differs from the first by much, but has no gap of its own.
    even = insertion.Insertion.of([fair, 0 * fair], videos, (0, 10))
    assert even.front == even.behind == [50, fair[0, 1].mean() / 2]
    assert -3 < even.front_minus_behind[1].low < 0 < even.front_minus_behind[1].high < 3
    assert insertion.Insertion.of([early], videos, (0, 10)).front_minus_behind[1].high < -20


def test_the_insertion_benchmark_takes_a_runs_two_test_splits_together(cheat):
    found, scored = insertion.measure(cheat, (0, 15)), json.loads((cheat / "metrics.json").read_text())
    counts, recalls = ([scored[split][key] for split in ("test_iid", "test_ood")] for key in ("n", RECALL))
    assert (found.seeds, found.queries) == (1, sum(counts))
    assert found.front[0] == found.behind[0] == pytest.approx(np.average(recalls, weights=counts))
    assert f"{found.front[1] - found.behind[1]:+.1f}" in insertion.table({"cheat": found})
    assert insertion.picture({"cheat": found}).png.startswith(b"\x89PNG")


@pytest.mark.parametrize("protocol", ["standard", "didemo", "qvhighlights"])
@pytest.mark.parametrize("ties", ["hit", "miss"])
def test_an_audits_hits_are_the_scorers(protocol, ties):
    random, conventions = np.random.default_rng(0), Conventions(protocol, ties)

    def spans(count):
        return tuple((5.0 * start, 5.0 * (start + random.integers(1, 3))) for start in random.integers(3, size=count))

    queries = [Query("v", "", spans(random.integers(1, 5)), 30) for _ in range(100)]
    answers = [spans(random.integers(3)) for _ in queries]
    np.testing.assert_array_equal(
        hits_of(queries, answers, conventions), per_query_metrics(queries, answers, conventions)[RECALL]
    )


@pytest.fixture(scope="module")
def charades(reference):
    return verdicts.Bench(read_labels(reference / "data" / "charades_cd", {}), "test_iid")


@pytest.mark.parametrize(
    ("right", "name"), [(right, name) for right, systems in verdicts.SYSTEMS.items() for name in systems]
)
def test_made_up_systems_get_the_right_verdict_on_real_labels(charades, right, name):
    trials = list(charades.trials(verdicts.SYSTEMS[right][name], videos=300, count=5))
    for found in zip(*(trial.verdicts for trial in trials), strict=True):
        assert found.count(right) >= 3


def test_the_true_spans_with_six_seconds_of_jitter_do_not_lean(charades):
    trials = charades.trials(verdicts.jittered(lambda _: 6.0), videos=300, count=20)
    assert [trial.verdicts for trial in trials].count(("watches", "watches")) >= 18


@pytest.mark.slow
def test_a_model_that_watches_loses_with_the_wrong_video_and_its_export_says_the_same(files, tmp_path, cli):
    for split in ("train", "val", "test_iid", "test_ood"):
        videos, random = {}, np.random.default_rng(len(split))
        for index in range(40):
            start, features = int(random.integers(13)), random.normal(0, 0.1, (16, 5)).astype(np.float32)
            features[:, 0] += 1
            features[start : start + 4, 1] += 3
            videos[f"{split}{index}"] = {"duration": 16, "timestamps": [[start, start + 4]], "sentences": ["opens"]}
            np.save(files.features / f"{split}{index}.npy", features)
        files.file(split).write_text(json.dumps(videos))
    vmrjax.train(files.config("tcn", {"model.clips": 16, "model.layers": 1, "train.epochs": 25}), tmp_path / "run")
    facts = vmrjax.audit(model=tmp_path / "run").facts
    probes = facts["system"]["probes"]
    assert facts["verdict"] in ("watches", "leans")
    assert probes["curves"]["noise"][0] > 80 > 40 > max(probes["swapped"]["recall"], probes["shuffled"]["recall"])
    vmrjax.export(tmp_path / "run", tmp_path / "export")
    data = [f"--annotations={files.annotations}", f"--features={files.features}"]
    exported = json.loads(
        cli("audit", f"--model={tmp_path / 'export'}", *data, f"--out={tmp_path / 'a'}", "--json").out
    )
    assert (exported["system"], exported["baselines"]["word_prior"]["test_ood"]) == (
        facts["system"],
        facts["baselines"]["word_prior"]["test_ood"],
    )


def test_one_table_is_biased_only_if_a_word_gives_the_place_away(tmp_path):
    biased, even = (vmrjax.audit(write_labels(tmp_path / "a.csv", word)).facts for word in ("opens", None))
    assert (biased["verdict"], even["verdict"], even["words"]) == ("biased", "unbiased", [])
    assert biased["words"][0]["word"] == "opens"
    assert biased["queries"] == {"all": 450}
    assert biased["baselines"]["word_prior"]["all"][RECALL] > 40 > 25 > even["baselines"]["word_prior"]["all"][RECALL]
    assert vmrjax.audit(write_labels(tmp_path / "a.csv", None, videos=3)).facts["verdict"] == "unclear"
    undated = vmrjax.audit(write_labels(tmp_path / "a.csv", None, 9, "video,start,end,sentence"))
    assert "9 videos have no duration" in str(undated)
    undated = vmrjax.audit(write_labels(tmp_path / "a.csv", "opens", columns="video,start,end,sentence"))
    assert (undated.facts["verdict"], "can be guessed" in undated.facts["summary"]) == ("unclear", False)


def test_leaks_and_bad_spans_are_counted_and_the_priors_are_those_of_train(files, tmp_path, cli):
    files.change(
        "val", "train1", video_duration=9, timestamps=[[5, 2], [1, 12], [1, 2], [1, 2]], sentences=list("abcc")
    )
    assert cli("audit", f"--annotations={files.annotations}", f"--out={tmp_path / 'audit'}").status == 0
    facts = json.loads((tmp_path / "audit" / "audit.json").read_text())
    assert facts["queries"] == {"train": 20, "val": 10, "test_iid": 11, "test_ood": 10}
    assert facts["leaks"] == ["1 video(s) are in both train and val: train1"]
    assert [facts["splits"]["val"][name] for name in ("clipped", "dropped", "repeated")] == [1, 1, 1]
    for prior in ("predict_all", "freq_prior", "kde_prior", "word_prior"):
        config = vmrjax.load_config(f"charades_cd:{prior}", {"data.annotations": files.annotations})
        trained = vmrjax.train(config, tmp_path / prior)["test_ood"]
        assert facts["baselines"][prior]["test_ood"].items() <= trained.items()


def test_mistakes_are_named(cheat, files, tmp_path, cli):
    out, labels = f"--out={tmp_path / 'out'}", cheat / "labels"
    assert cli("audit", out).refused("--annotations is required")
    assert cli("audit", out, f"--annotations={write_labels(tmp_path / 'a.csv', None, 1)}").refused("one video")
    foreign = [f"--annotations={files.annotations}", f"--predictions={cheat / 'predictions' / 'test_iid.jsonl'}"]
    assert cli("audit", out, *foreign).refused("test_iid.jsonl", "answer no query")
    assert cli("audit", out, *foreign, f"--model={cheat}").refused("not both")
    assert not (tmp_path / "out").exists()
    shares = write_answers(tmp_path / "a.jsonl", labels / "val.jsonl", lambda *_: [0.1, 0.4])
    assert "Times must be seconds" in cli("audit", out, f"--annotations={labels}", f"--predictions={shares}").err


@pytest.mark.slow
def test_released_predictions_and_the_videos_that_charades_trains_on(reference, tmp_path):
    data = reference / "data"
    facts = vmrjax.audit(
        data / "charades_cd", predictions=data / "predictions/shuffling_charades_cd_test_ood.jsonl"
    ).facts
    assert facts["queries"] == {"train": 11_071, "val": 859, "test_iid": 823, "test_ood": 3_375}
    assert facts["splits"]["test_ood"]["videos"] - facts["unseen_videos"]["test_ood"] == 1_156
    assert [found["n"] for found in facts["system"]["metrics"].values()] == [3_372, 742]
    assert facts["system"]["metrics"]["test_ood"][RECALL] == pytest.approx(46.59, abs=0.005)
    assert (facts["verdict"], facts["bias"]["verdict"]) == ("leans", "biased")
    facts = vmrjax.audit(data / "charades_sta", predictions=data / "predictions/cbp_charades_sta_test.jsonl").facts
    assert facts["system"]["metrics"]["test"][RECALL] == pytest.approx(36.64, abs=0.005)
    assert facts["system"]["answers"]["test"]["margin"]["value"] < 0
