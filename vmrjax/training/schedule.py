"""The steps at which a run logs, saves and validates."""

import dataclasses
import math

from vmrjax.config.settings import TrainSettings


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Steps count from 1."""

    steps: int
    validate_every: int
    # None leaves it to the clock.
    save_every: int | None
    log_every: int

    @classmethod
    def of(cls, train: TrainSettings, examples: int) -> "Schedule":
        per_epoch = math.ceil(examples / train.batch_size)
        validate_every = math.ceil(per_epoch / train.validations_per_epoch)
        return cls(train.steps or train.epochs * per_epoch, validate_every, train.checkpoint_every, train.log_every)

    def validates(self, step: int) -> bool:
        return step > 0 and (step % self.validate_every == 0 or step == self.steps)

    def saves(self, step: int) -> bool:
        return step == self.steps or (self.save_every is not None and step % self.save_every == 0)

    def logs(self, step: int) -> bool:
        return step % self.log_every == 0 or step in (1, self.steps)

    def next_snapshot(self, done: int) -> int:
        """Returns the next step that is validated or saved."""
        intervals = (self.validate_every, self.save_every or self.steps)
        return min(self.steps, *(done + every - done % every for every in intervals))
