"""The two ways to fit a model: a network by gradient descent, and a prior in one go. A run treats them alike."""

import functools
from collections.abc import Sequence
from typing import Protocol

import jax.numpy as jnp
from ml_collections import ConfigDict

from vmrjax.data.batches import Limits, Pool
from vmrjax.data.builder import in_distribution
from vmrjax.data.examples import Dataset, Example
from vmrjax.data.vocabulary import Vocabulary
from vmrjax.debias.model import Model
from vmrjax.debias.registry import build_model
from vmrjax.models.priors import Prior
from vmrjax.moments.spans import Moment
from vmrjax.training.checkpoints import Checkpoints
from vmrjax.training.loop import run_loop
from vmrjax.training.mesh import make_mesh
from vmrjax.training.results import measure
from vmrjax.training.scoring import Scorer
from vmrjax.training.step import Params, State
from vmrjax.training.workdir import Workdir

_LEAST_ANSWERS = 5


class Learner(Protocol):
    @property
    def chosen_on(self) -> str | None:
        """The split that the checkpoint is chosen on, if there is a choice."""

    def fit(self, workdir: Workdir, checkpoints: Checkpoints) -> None:
        """Leaves a best checkpoint behind."""

    def predict(self, params: Params, examples: Sequence[Example]) -> list[list[Moment]]: ...


def make_learner(config: ConfigDict, dataset: Dataset, vocabulary: Vocabulary | None) -> Learner:
    model = build_model(config, vocabulary)
    count = max(_LEAST_ANSWERS, *config.evaluation.ranks)
    if isinstance(model, Prior):
        return PriorLearner(model, dataset, count)
    assert vocabulary is not None
    return NetworkLearner(model, dataset, count, vocabulary, config)


def training_examples(config: ConfigDict, dataset: Dataset) -> Sequence[Example]:
    return dataset.splits["train"].examples if config.train.select_on == "val" else dataset.whole_train()


class NetworkLearner:
    def __init__(self, model: Model, dataset: Dataset, count: int, vocabulary: Vocabulary, config: ConfigDict) -> None:
        self.model, self.vocabulary, self._dataset, self._config = model, vocabulary, dataset, config
        self.limits, self._mesh = Limits.of(dataset.all_examples(), vocabulary), make_mesh()
        size = config.evaluation.batch_size
        self.scorer = Scorer(model, vocabulary, self.limits, self._mesh, batch_size=size, count=count)

    @property
    def chosen_on(self) -> str:
        return "val" if self._config.train.select_on == "val" else in_distribution(list(self._dataset.splits))

    def fit(self, workdir: Workdir, checkpoints: Checkpoints) -> None:
        examples = training_examples(self._config, self._dataset)
        make_batch = functools.partial(
            self.model.make_batch, pool=Pool(examples), vocabulary=self.vocabulary, limits=self.limits
        )
        run_loop(
            self.model,
            examples,
            make_batch,
            self._validate,
            config=self._config,
            mesh=self._mesh,
            workdir=workdir,
            checkpoints=checkpoints,
        )

    def predict(self, params: Params, examples: Sequence[Example]) -> list[list[Moment]]:
        return self.scorer.predict(params, examples)

    def _validate(self, params: Params) -> dict[str, float]:
        examples = self._dataset.splits[self.chosen_on].examples
        return measure(examples, self.scorer.predict(params, examples, "Validating"), self._config.evaluation)


class PriorLearner:
    chosen_on = None

    def __init__(self, prior: Prior, dataset: Dataset, count: int) -> None:
        self._prior, self._dataset, self._count = prior, dataset, count

    def fit(self, workdir: Workdir, checkpoints: Checkpoints) -> None:
        """There are no steps to log, and nothing to choose, so no video is held out."""
        workdir.train_log.rewind(0)
        if checkpoints.latest_step is None:
            fitted = {name: jnp.asarray(array) for name, array in self._prior.fit(self._dataset.whole_train()).items()}
            checkpoints.save(State(jnp.int32(0), fitted, optimiser=None), score=0.0)

    def predict(self, params: Params, examples: Sequence[Example]) -> list[list[Moment]]:
        return self._prior.predict(params, examples, self._count)
