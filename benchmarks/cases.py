"""What is timed, and generated data with the sizes of the real benchmarks."""

import dataclasses
from typing import Any

from vmrjax.config.loading import preset
from vmrjax.config.settings import Settings
from vmrjax.data.generated import like_charades
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.models.inputs.examples import Example

_VIDEOS = 4000
_STEPS_ON_AN_ACCELERATOR = 40


@dataclasses.dataclass(frozen=True)
class Case:
    title: str
    preset: str
    feature_width: int
    rows_per_second: float
    # The batch for both sides on a CPU, where the papers' would take PyTorch most of a minute or more.
    cpu_batch: int | None = None
    # How many different batches there are. A CPU's turn takes a step on each.
    batches: int = 1
    # If not 0, this many queries are scored, instead of training.
    scored: int = 0
    # Whether vmrjax pays for its loader. The baseline's batches are always ready on the device.
    through_loader: bool = False
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    by_default: bool = True

    def is_loaded(self, platform: str) -> bool:
        """On an accelerator, the small models take several steps in a call, which needs the loader."""
        return self.through_loader or (platform != "cpu" and self.batches > 1)

    def steps_of_a_turn(self, platform: str) -> int:
        return 1 if self.scored else self.batches if platform == "cpu" else _STEPS_ON_AN_ACCELERATOR

    def settings_with(self, overrides: dict[str, Any]) -> Settings:
        return preset(self.preset).overridden(self.settings | overrides)


CASES = {
    "tcn+dcm": Case("TCN+DCM step", "charades_sta:tcn+dcm", 1024, 1, through_loader=True),
    "scoring": Case("TCN+DCM scoring", "charades_sta:tcn+dcm", 1024, 1, scored=256),
    "tan": Case("2D-TAN step", "charades_sta:tan", 4096, 6, cpu_batch=16),
    "tan+dfm": Case("2D-TAN+DFM step", "charades_sta:tan+dfm", 1024, 1, cpu_batch=4),
    "cmi+dcm": Case("CMI+DCM step", "charades_sta:cmi+dcm", 1024, 1),
    # The baseline's padding leaks into its results as the original's does, so ours must too.
    "vslnet": Case("VSLNet step", "charades_sta:vslnet", 1024, 1, batches=20, settings={"model.batch_padding": True}),
    "moment_detr": Case("Moment-DETR step", "charades_sta:moment_detr", 512, 1, batches=10),
    "qd_detr": Case("QD-DETR step", "charades_sta:qd_detr", 512, 1, batches=10),
    "tan64": Case("2D-TAN step, N = 64", "activitynet:tan", 500, 15, cpu_batch=1, by_default=False),
    "tan128": Case("2D-TAN step, N = 128", "tacos:tan", 4096, 24, cpu_batch=1, by_default=False),
    "dcm64": Case("TCN+DCM step, ActivityNet", "activitynet:tcn+dcm", 500, 15, by_default=False),
}


def generate(case: Case, settings: Settings, videos: int = _VIDEOS) -> tuple[list[Example], Vocabulary]:
    examples, vocabulary = like_charades(settings.data, videos, case.feature_width, case.rows_per_second)
    return examples[: case.scored or None], vocabulary
