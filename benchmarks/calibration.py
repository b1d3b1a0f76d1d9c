"""Shows by simulation that a report's intervals cover, and that its test holds its level.

    python -m benchmarks.calibration

Videos differ in how hard they are, and in which system they suit, and each training run is a little better or worse.
Two shortcuts are tried beside ours: taking queries as independent, and leaving the seeds out.
"""

import numpy as np
from jaxtyping import Int
from scipy import special, stats

from vmrjax._support.tables import Table
from vmrjax.metrics.uncertainty import Values, compare, estimate

# Standard deviations, in log odds.
_HARDNESS, _SUITING, _TRAINING = 1.5, 0.7, 0.15
# A recall of 7%.
_RARE = -3.5


def _videos(random: np.random.Generator, count: int) -> Int[np.ndarray, " queries"]:
    return np.repeat(np.arange(count), random.geometric(1 / 2.8, count))


def _outcomes(random: np.random.Generator, log_odds: np.ndarray) -> Values:
    return 100.0 * (random.random(log_odds.shape) < special.expit(log_odds))


def coverage(videos: int, trials: int, log_odds: float = 0.0) -> dict[str, float]:
    """How often a 95% interval holds the true recall, in percent. With `log_odds` at 0, that recall is 50%."""
    random, held = np.random.default_rng(0), []
    truth = 100 * stats.norm(log_odds, _HARDNESS).expect(special.expit)
    for _ in range(trials):
        owners = _videos(random, videos)
        values = _outcomes(random, random.normal(log_odds, _HARDNESS, videos)[None, owners])
        found = (estimate(values, units.tolist()) for units in (owners, np.arange(len(owners))))
        held.append([one.low <= truth <= one.high for one in found])
    return dict(zip(("ours", "by query"), 100 * np.mean(held, axis=0), strict=True))


def rejections(videos: int, seeds: int, trials: int, lead: float = 0.0) -> dict[str, float]:
    """How often p < 0.05, in percent, when one system leads by this much in log odds."""
    random, rejected = np.random.default_rng(0), []
    for _ in range(trials):
        owners, hardness = _videos(random, videos), random.normal(0, _HARDNESS, videos)
        first, second = (
            _outcomes(
                random,
                (hardness + random.normal(0, _SUITING, videos))[owners] + random.normal(mean, _TRAINING, (seeds, 1)),
            )
            for mean in (lead, 0)
        )
        pooled = (side.mean(axis=0, keepdims=True) for side in (first, second))
        rejected.append([compare(*sides, owners.tolist()).p < 0.05 for sides in ((first, second), pooled)])
    return dict(zip(("ours", "without seeds"), 100 * np.mean(rejected, axis=0), strict=True))


def main() -> None:
    rows = [
        [
            "videos",
            "covered at 7%",
            "at 50%",
            "by query",
            "false alarms",
            "without seeds",
            "with 10 seeds",
            "found a lead of 0.5",
        ]
    ]
    for videos in (2, 3, 5, 10, 20, 100, 1000):
        figures = [
            coverage(videos, 400, _RARE)["ours"],
            *coverage(videos, 400).values(),
            *rejections(videos, 3, 2000).values(),
        ]
        figures += [rejections(videos, 10, 2000)["ours"], rejections(videos, 3, 500, lead=0.5)["ours"]]
        rows.append([str(videos), *(f"{figure:.1f}" for figure in figures)])
    print(Table.of(rows).as_text())


if __name__ == "__main__":
    main()
