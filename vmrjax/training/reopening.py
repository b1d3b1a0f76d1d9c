"""`evaluate`: a run's best weights, tried on its own data again or on other data."""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from vmrjax.config import load_config, override
from vmrjax.data.annotations.queries import ReadOptions
from vmrjax.data.custom import read_tables
from vmrjax.data.downloads import vector_file
from vmrjax.data.examples import Dataset
from vmrjax.data.prepare import prepare
from vmrjax.data.vocabulary import LEARNED, Vocabulary
from vmrjax.debias.model import Model
from vmrjax.errors import UserError, first_few
from vmrjax.evaluation.table import Results
from vmrjax.training.learners import Learner, checked_model, make_learner
from vmrjax.training.results import score_tests
from vmrjax.training.step import Params
from vmrjax.training.workdir import Workdir

# Everything else was fixed by training.
_FREE_IN_EVALUATION = (
    *(f"data.{name}" for name in ("dataset", "annotations", "features", "words", "missing", "insert_")),
    *(f"data.{name}" for name in ("seconds_per_row", "swap_val_and_test", *dataclasses.asdict(ReadOptions()))),
    *("evaluation.", "model.convolution", "model.precision"),
)

_log = logging.getLogger(__name__)


def evaluate(
    workdir: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Results:
    """Scores a run's best checkpoint again, or on other data, with overrides such as `{"data.features": PATH}`.

    The run's own files are left alone. Predictions and metrics are written to `out`, if given.
    """
    target = Workdir(out) if out is not None else None
    if target and target.has_run:
        raise UserError(f"{target.path} holds a run, whose results are never overwritten. Choose another --out.")
    return open_run(workdir, overrides or {}).score(target)


@dataclasses.dataclass(frozen=True)
class OpenRun:
    """A run's best weights, with the data to try them on."""

    config: ConfigDict
    dataset: Dataset
    learner: Learner
    params: Params
    step: int
    chosen_on: str | None

    def score(self, out: Workdir | None) -> Results:
        about = {"step": self.step, "chosen_on": self.chosen_on}
        return score_tests(functools.partial(self.learner.predict, self.params), self.dataset, self.config, about, out)


def open_run(workdir: str | os.PathLike[str], overrides: Mapping[str, Any]) -> OpenRun:
    folder = Workdir(workdir)
    trained, about = folder.read_run()
    config = override(trained, overrides)
    if config.data.dataset != trained.data.dataset:
        config = override(_with_dataset(config), overrides)
    if fixed := [name for name in overrides if not name.startswith(_FREE_IN_EVALUATION)]:
        raise UserError(f"--config.{fixed[0]} was fixed by training. Only the data and the metrics can change here.")
    model = checked_model(config)
    step, params, _ = folder.read_best()

    other_data = any(config.data[name] != trained.data[name] for name in ("dataset", "annotations", "features"))
    seen = folder.read_training_videos()
    dataset = prepare(config, tests_only=other_data and not _is_the_training_table(config.data, seen))
    if leaked := sorted(seen & {example.video.name for split in dataset.tests.values() for example in split.examples}):
        _log.warning("The model was trained on %s of these test videos: %s", f"{len(leaked):,}", first_few(leaked, 3))
    changed = [name for name, digest in dataset.fingerprints.items() if about["fingerprints"].get(name) != digest]
    if changed and not other_data:
        _log.warning("The data has changed since training: %s", ", ".join(changed))
    vocabulary = None
    if isinstance(model, Model):
        if model.backbone.watches and dataset.feature_width != about["run"]["feature_width"]:
            raise UserError(
                f"{config.data.features}: the features have width {dataset.feature_width}, but the model was trained "
                f"on {about['run']['feature_width']}. Use features from the same encoder."
            )
        vocabulary = folder.read_vocabulary(config.data)
        if changed or "data.words" in overrides:
            vocabulary = _with_new_words(vocabulary, dataset, config.data.words, insist="data.words" in overrides)
        vocabulary.report(dataset.tests)
    learner = make_learner(config, dataset, vocabulary, about["run"]["window_seconds"])
    return OpenRun(config, dataset, learner, params, step, about["run"]["chosen_on"])


def _is_the_training_table(data: ConfigDict, training_videos: set[str]) -> bool:
    """Wherever it lies now, it must be split as it was for training, and not be taken as all test."""
    files = read_tables(data.annotations, ReadOptions.of(data)) if data.dataset == "custom" else []
    return training_videos <= {query.video for file in files for query in file.queries}


def _with_dataset(config: ConfigDict) -> ConfigDict:
    """Another dataset brings its own insertion and its own protocol."""
    own = load_config(f"{config.data.dataset}:predict_all")
    for name in ("insert_seconds", "insert_below_share"):
        config.data[name] = own.data[name]
    config.evaluation.update(own.evaluation)
    return config


def _with_new_words(kept: Vocabulary, dataset: Dataset, words: str, insist: bool) -> Vocabulary:
    """The run's own words need no file. New ones are looked up in the vector file, if it is still at hand."""
    if kept.is_learned != (words == LEARNED):
        raise UserError("--config.data.words: a model keeps to learned or to frozen words, as it was trained.")
    try:
        return kept if kept.is_learned else kept.extended(vector_file(words), dataset.all_examples())
    except UserError as error:
        if insist:
            raise
        _log.warning("Only the run's own words are known. %s", error)
        return kept
