"""`init_from`: a run that starts from another's best weights."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from vmrjax._support.errors import UserError, first_few
from vmrjax.config.settings import Settings
from vmrjax.data.text.vocabulary import Vocabulary, matches_among
from vmrjax.inference.record import SavedModel
from vmrjax.models.base.model import Params
from vmrjax.storage.workdir import Workdir

_SETTING = "init_from"
_MUST_AGREE = ("model.backbone", "model.width")

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class WarmStart:
    fingerprints: dict[str, str]
    donor: SavedModel | None = None
    # How many networks this run trains side by side.
    members: int = 1

    @classmethod
    def of(cls, settings: Settings, own: Workdir) -> "WarmStart":
        """Reads the run to start from. Once this run has a checkpoint of its own, the other may change or go."""
        if not settings.init_from:
            return cls({})
        other = Workdir(settings.init_from)
        if own.has_run and own.checkpoints.steps:
            before = own.read_run()
            is_the_same = not other.has_run or Path(before.settings.init_from) == other.path.resolve()
            if _SETTING in before.fingerprints and is_the_same:
                return cls({_SETTING: before.fingerprints[_SETTING]})
        try:
            theirs, ours = other.read_run().settings.flat(), settings.flat()
            for name in _MUST_AGREE:
                if theirs[name] != ours[name]:
                    raise UserError(f"that run's {name} is {theirs[name]}, and this one's {ours[name]}.")
            donor = other.read_model()
        except UserError as error:
            raise UserError(f"--config.init_from: {error}") from None
        digest = hashlib.sha256()
        for array in jax.tree.leaves(donor.params):
            digest.update(array.tobytes())
        return cls({_SETTING: digest.hexdigest()}, donor, _members(settings))

    def check(self, vocabulary: Vocabulary | None) -> None:
        if not (self.donor and self.donor.vocabulary and vocabulary):
            return
        if not vocabulary.agrees_with(self.donor.vocabulary):
            data = self.donor.run.settings.data
            if data.text_features:
                raise UserError(
                    f"--config.init_from: that run was trained with the text features in {data.text_features}. "
                    "Name some from the same encoder in --config.data.text_features."
                )
            instead = ", in place of the text features" if vocabulary.is_precomputed else ""
            raise UserError(
                "--config.init_from: that run was trained with other word vectors. "
                f"Pass --config.data.words={data.words}{instead}."
            )
        if vocabulary.is_precomputed and not matches_among(self.donor.vocabulary.words, vocabulary.words):
            _log.warning("The two runs share no sentence, so nothing shows that one encoder made their text features")

    def weights(self, fresh: Params, vocabulary: Vocabulary | None) -> Params:
        """Returns `fresh` with the donor's weights of the same name and shape, and its rows of words and characters."""
        if self.donor is None or self.donor.vocabulary is None or vocabulary is None:
            if self.fingerprints:
                raise UserError("This run has no checkpoint left. Repeat the command to start it again from init_from.")
            return fresh
        theirs = flatten_dict(self.donor.params)
        weights = flatten_dict(jax.device_get(fresh))
        left, members = [], (_members(self.donor.run.settings), self.members)
        before = self.donor.vocabulary
        tables = {"table": (vocabulary.words, before.words), "characters": (vocabulary.alphabet, before.alphabet)}
        for path, array in weights.items():
            other = theirs.get(path)
            if other is not None and path[-1] in tables and other.shape[1:] == array.shape[1:]:
                weights[path] = _with_rows_of(array, other, *tables[path[-1]])
            elif other is not None and other.shape == array.shape:
                weights[path] = other
            elif other is not None and _is_of_members(other, array, members):
                # The donor's members serve in turn.
                weights[path] = np.resize(other, array.shape)
            else:
                left.append(".".join(path))
        _log.info("Starting from %d of another run's weights", len(weights) - len(left))
        if left:
            _log.warning(
                "That run lacks these, or has them in another shape, so they start afresh: %s", first_few(left)
            )
        return unflatten_dict(weights)


def _members(settings: Settings) -> int:
    return settings.of_parts.get("model.members", 1)


def _is_of_members(theirs: np.ndarray, ours: np.ndarray, members: tuple[int, int]) -> bool:
    """Says whether two arrays differ in nothing but their axes of members. A single network has no such axis."""
    return (
        theirs.shape[members[0] > 1 :] == ours.shape[members[1] > 1 :]
        and theirs.size * members[1] == ours.size * members[0]
    )


def _with_rows_of(table: np.ndarray, other: np.ndarray, names: Sequence[str], other_names: Sequence[str]) -> np.ndarray:
    """Returns `table` with the other's rows for the names that both have, and for the reserved rows at the start."""
    reserved = len(table) - len(names)
    table = table.copy()
    rows = dict(zip(other_names, other[reserved:], strict=True))
    table[:reserved] = other[:reserved]
    for index, name in enumerate(names, reserved):
        table[index] = rows.get(name, table[index])
    return table
