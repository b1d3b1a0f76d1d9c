"""Work directories and exports. Versions 0.1 and 0.2 wrote format 1, so a migration goes by what is lacking."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from vmrjax.config.overrides import flatten
from vmrjax.data.dataset import ABSENT_QUERIES, Dataset
from vmrjax.inference.record import RunRecord
from vmrjax.inference.streams import named_streams
from vmrjax.models.base.registry import VARIANT, VARIANTS

FORMAT = 10

_Flat = dict[str, Any]

VARIANTS["by_thresholds"] = "vmrjax.storage.migrations.robust:RobustByThresholds"
VARIANTS["whitened"] = "vmrjax.storage.migrations.robust:RobustWhitened"
VARIANTS["whitened_if_shared"] = "vmrjax.storage.migrations.robust:RobustWhitenedIfShared"
VARIANTS["of_looks"] = "vmrjax.storage.migrations.few_shot:FewShotOfLooks"
_DETR = {"model.cut_videos": True, "model.unit_clips": True, "model.unit_tokens": True}
# By backbone or method: the defaults of a run that lacks any of these settings, since it is older than they are.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "dcm": {"dcm.standardise": False, "dcm.dependence_cells": 0, "train.estimator_limit": 0.0},
    "dfm": {
        "data.words": "glove.840B",
        "dfm.standardise": False,
        "dfm.dependence_cells": 0,
        "dfm.decoder_share": 1.0,
        "train.estimator_limit": 0.0,
    },
    "shift": {"shift.donors": "dataset"},
    "moment_detr": _DETR,
    "qd_detr": _DETR,
    "robust": {
        "model.members": 1,
        "model.layers": 2,
        "model.cues": False,
        "model.zero_shot_weight": 0.0,
        "model.label_power": 1.0,
        "model.bce_weight": 10.0,
        "model.row_weight": 0.0,
        "model.length_by_query": False,
        "train.epochs": 4,
        "data.windows_per_query": 6,
        "evaluation.decoding": "likeliest",
        "shift.share": 1.0,
    },
}
_DFM_BEFORE_FORMAT_3: _Flat = {"dfm.identity_start": False, "dfm.detach_location": False}
_DCM_BEFORE_FORMAT_8: _Flat = {
    "dcm.identity_start": False,
    "dcm.detach_location": False,
    "dcm.gated": False,
    "dcm.frobenius_weight": 1e-5,
}
_ROBUST_BEFORE_FORMAT_7: _Flat = {
    "model.variety": False,
    "model.cues": True,
    "model.zero_shot_weight": 0.5,
    "model.dropout": 0.5,
    "model.feature_scale": 1.0,
    "model.contrastive_weight": 0.0,
    "model.presence_weight": 0.0,
    "model.layers": 2,
    "model.offset_weight": 0.0,
    "train.learning_rate": 3e-3,
    "train.weight_decay": 0.05,
    "train.prototypes": False,
}
_ROBUST_ON_CHARADES_IN_FORMATS_4_TO_6: _Flat = {"model.zero_shot_weight": 0.25}
# By the format that changed them: its defaults on any dataset, and those on Charades.
_ROBUST_BEFORE: dict[int, tuple[_Flat, _Flat]] = {
    9: ({"model.sharpening": 0.0}, {"model.width": 64, "train.epochs": 10}),
    10: (
        {"model.by_shots": False, "model.sharpening": 0.0, "model.offset_weight": 0.0},
        {"model.members": 3, "model.max_positions": 48, "train.epochs": 24},
    ),
}
_MAPS_BEFORE_FORMAT_3: _Flat = {"model.centre": False, "model.feature_dropout": 0.0, "model.ranking_weight": 0.0}
_ZERO_SHOT_BEFORE_FORMAT_3 = {"ranking": "means", "by_shots": False}

_log = logging.getLogger(__name__)


def record_of(stored: Mapping[str, Any], config: Mapping[str, Any]) -> RunRecord:
    """Returns the run that `config.json` or `export.json` describes. `config` is its sections of settings."""
    flat, run = flatten(config), dict(stored["run"])
    kept = dict(run.get("kept_defaults", {}))
    if stored["format"] == 1:
        flat, kept = _settings_of_format_1(flat)
        run = _facts_of_format_1(run, flat)
    if stored["format"] < 3:
        run["zero_shot"] = {**_ZERO_SHOT_BEFORE_FORMAT_3, **run["zero_shot"]}
        if flat["model.backbone"] == "zero_shot":
            former = {f"model.{name}": value for name, value in _ZERO_SHOT_BEFORE_FORMAT_3.items()}
            flat, kept = flat | former, kept | former
        if "dfm" in flat["model.methods"]:
            flat, kept = _keeping(_DFM_BEFORE_FORMAT_3, flat, kept)
        # A plug-in may be a map model too, so one is known by its settings.
        if {"model.rows", "model.clips", "model.iou_low"} <= flat.keys():
            flat, kept = _keeping(_MAPS_BEFORE_FORMAT_3, flat, kept)
    if stored["format"] < 7:
        flat, kept = _keeping({"train.later_bonus": 0.0}, flat, kept)
    if stored["format"] < 7 and flat["model.backbone"] == "robust":
        for former in (_ROBUST_BEFORE_FORMAT_7, _ROBUST_ON_CHARADES_IN_FORMATS_4_TO_6):
            flat, kept = _keeping(former, flat, kept)
    if stored["format"] < 8 and "dcm" in flat["model.methods"]:
        flat, kept = _keeping(_DCM_BEFORE_FORMAT_8, flat, kept)
    if stored["format"] < 8 and flat["model.backbone"] == "robust":
        whiten = flat.pop("model.whiten", "no")
        if whiten == "yes" or (whiten == "auto" and flat["data.shared_space"] == "yes"):
            flat[VARIANT] = kept[VARIANT] = "whitened" if whiten == "yes" else "whitened_if_shared"
    if stored["format"] < 8 and flat["model.backbone"] == "few_shot":
        flat[VARIANT] = kept[VARIANT] = "of_looks"
    # A plug-in may inherit from robust, so that is known by its settings.
    if {"model.members", "model.label_power"} <= flat.keys():
        for changed_in, (anywhere, on_charades) in _ROBUST_BEFORE.items():
            if stored["format"] < changed_in:
                former = anywhere | on_charades if flat["data.dataset"].startswith("charades") else anywhere
                flat, kept = _keeping(former, flat, kept)
    if "data.mend" not in flat and flat["data.videos"]:
        # It keeps the features that it began with.
        flat["data.mend"] = kept["data.mend"] = False
    return RunRecord.from_stored(flat, stored["fingerprints"], run | {"kept_defaults": kept})


def dataset_as_begun(dataset: Dataset, earlier: RunRecord | None) -> Dataset:
    """A run that began when absent queries were dropped goes on so, since they would change its words and batches."""
    if earlier is None or ABSENT_QUERIES in earlier.fingerprints or not dataset.absent_counts:
        return dataset
    _log.info("The run goes on as it began, without the absent queries")
    splits = {name: dataclasses.replace(split, absent=()) for name, split in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits)


def window_as_begun(seconds: float | None, earlier: RunRecord | None) -> float | None:
    """Version 0.1 let a blind model train in windows."""
    if seconds or not (earlier and earlier.window_seconds):
        return seconds
    _log.warning("The run keeps its windows, which cripple a blind model. Train it again in a new work directory")
    return earlier.window_seconds


def record_as_begun(run: RunRecord, earlier: RunRecord | None) -> RunRecord:
    """Carries over what a migration found out about the run that this one resumes."""
    if earlier is None:
        return run
    return dataclasses.replace(
        run,
        kept_defaults=earlier.kept_defaults,
        zero_shot=earlier.zero_shot,
        is_validated_by_job=earlier.is_validated_by_job,
    )


def _keeping(former: _Flat, flat: _Flat, kept: _Flat) -> tuple[_Flat, _Flat]:
    """Fills in the settings that a run lacks with their `former` defaults, and notes all that are at those."""
    flat = former | flat
    return flat, kept | {name: value for name, value in former.items() if flat[name] == value}


def _settings_of_format_1(flat: _Flat) -> tuple[_Flat, _Flat]:
    """Returns all of today's settings, and those that are at a default of the run's own time."""
    parts = {flat["model.backbone"], *(name.partition(".")[0] for name in flat)}
    defaults = {"data.shared_space": "yes", "data.exact": True, "data.hold_out": flat.get("data.hold_out", "by_rank")}
    for part, values in _DEFAULTS.items():
        if part in parts and values.keys() - flat.keys():
            defaults |= values
    # Sentence vectors and rows were taken to share a space whenever they were equally wide.
    flat = defaults | {"data.shared_space": "yes" if flat["data.words"] == "siglip" else "no"} | flat
    if flat["model.backbone"] == "robust" and not flat["model.cues"] and flat["data.shared_space"] == "yes":
        flat[VARIANT] = defaults[VARIANT] = "by_thresholds"
    return flat, {name: value for name, value in defaults.items() if flat[name] == value}


def _facts_of_format_1(run: dict[str, Any], flat: Mapping[str, Any]) -> dict[str, Any]:
    # The streams had no widths, and zero-shot search went by thresholds unless validation recorded another.
    lacking = {"is_validated_by_job": False, "streams": named_streams(flat["data.features"])}
    fallback = dict(run.get("fallback") or {})
    zero_shot = fallback.pop("model", {"rule": "thresholds"})
    return lacking | run | {"zero_shot": zero_shot, "fallback": fallback or None}
