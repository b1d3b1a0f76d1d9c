"""Prepared data as the rest of the package sees it: splits of examples."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

from vmrjax.data.features.records import Origin
from vmrjax.models.inputs.examples import Example

ABSENT_QUERIES, WRONG_ANSWERS = "absent queries", "wrong answers"


@dataclasses.dataclass(frozen=True)
class Provenance:
    """The file that a split came from, and what became of its queries."""

    annotations: str
    clipped: int = 0
    dropped: int = 0
    skipped: int = 0


@dataclasses.dataclass(frozen=True)
class Split:
    examples: tuple[Example, ...]
    provenance: Provenance
    # For an inserted split: how much noise, where, and how many long moments were left out.
    insertion: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The queries whose moment is labelled as not in their video. They have no spans.
    absent: tuple[Example, ...] = ()


@dataclasses.dataclass(frozen=True)
class Dataset:
    splits: dict[str, Split]
    feature_width: int
    # Whether `val` consists of videos taken out of the authors' `train`.
    held_out: bool
    # The annotation files by name, and the features, each with a hash of its content.
    fingerprints: dict[str, str]
    # What `tfds.data_source` takes.
    tfds_name: str
    # How the features were made, if vmrjax extracted them.
    origin: Origin | None = None
    # Where there are features, a hash for each video, which tells it under any name.
    contents: dict[str, str] = dataclasses.field(default_factory=dict)
    # Spans that are not their sentence's moment, in no video that is held out.
    wrong: tuple[Example, ...] = ()

    @property
    def tests(self) -> dict[str, Split]:
        return {name: split for name, split in self.splits.items() if name.startswith("test")}

    def all_examples(self) -> Iterator[Example]:
        for split in self.splits.values():
            yield from split.examples

    def sentences(self, tests_only: bool = False) -> list[str]:
        splits = self.tests if tests_only else self.splits
        examples = [example for split in splits.values() for example in (*split.examples, *split.absent)]
        return [example.sentence for example in (*examples, *(() if tests_only else self.wrong))]

    def absent_in_training(self, is_whole: bool = False) -> tuple[Example, ...]:
        """Returns the absent queries of `train`, or with `is_whole` those that go with `whole_train`."""
        return self.splits["train"].absent + (self.splits["val"].absent if is_whole and self.held_out else ())

    @property
    def absent_counts(self) -> dict[str, int]:
        return {name: len(split.absent) for name, split in self.splits.items() if split.absent}

    def run_fingerprints(self) -> dict[str, str]:
        """A run that has absent queries records that among its fingerprints."""
        digest = hashlib.sha256(repr(self.absent_counts).encode()).hexdigest()
        return self.fingerprints | ({ABSENT_QUERIES: digest} if self.absent_counts else {})

    def whole_train(self) -> tuple[Example, ...]:
        """Returns the authors' `train`, with any videos that were held out, for a run that chooses nothing on `val`."""
        return self.splits["train"].examples + (self.splits["val"].examples if self.held_out else ())
