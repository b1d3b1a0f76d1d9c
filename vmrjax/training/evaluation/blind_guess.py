"""The blind priors, fitted together, and the best of them: the score that a model has to beat."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vmrjax.config.loading import build_model, preset
from vmrjax.data.dataset import Dataset
from vmrjax.inference.predictor import FittedPrior
from vmrjax.metrics.conventions import Conventions
from vmrjax.metrics.protocols import compute_metrics, recall_name
from vmrjax.models.base.prior import Prior
from vmrjax.models.inputs.examples import Example

WORD_PRIOR = "word_prior"
# What each prior answers with.
PRIORS = {
    "predict_all": "the whole video",
    "freq_prior": "the most frequent place",
    "kde_prior": "the densest place",
    WORD_PRIOR: "the words' likeliest place",
}


class BlindGuess(NamedTuple):
    name: str
    metrics: dict[str, float]


def fit_blind(
    train: Sequence[Example], protocol: str, count: int, names: Iterable[str] = tuple(PRIORS)
) -> dict[str, FittedPrior]:
    """Returns the priors by name, each with the defaults for that protocol, and giving `count` answers."""
    dataset = "custom" if protocol == "standard" else protocol
    fitted = {}
    for name in names:
        prior = build_model(preset(f"{dataset}:{name}"))
        assert isinstance(prior, Prior)
        fitted[name] = FittedPrior(prior, prior.fit(train), count)
    return fitted


def best_blind_guess(dataset: Dataset, tests: Sequence[Example], conventions: Conventions) -> BlindGuess | None:
    """Returns the prior that is best on these very examples, or None if the dataset has no `train` to fit it on.

    The best has the highest R@1 at IoU 0.5. mIoU breaks a tie, and decides alone if that recall is not measured.
    """
    if "train" not in dataset.splits:
        return None
    truths, durations = [example.spans for example in tests], [example.video.duration for example in tests]
    guesses = (
        BlindGuess(name, compute_metrics(prior.predict(tests), truths, durations, conventions))
        for name, prior in fit_blind(dataset.whole_train(), conventions.protocol, conventions.answers_needed).items()
    )
    return max(guesses, key=lambda guess: (guess.metrics.get(recall_name(1, 0.5), 0), guess.metrics["mIoU"]))
