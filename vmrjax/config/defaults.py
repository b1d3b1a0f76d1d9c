"""Settings that every run has, and groups of settings that several presets share. `docs/config.md` explains each."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def default_config() -> ConfigDict:
    return ConfigDict(
        {
            "seed": 0,
            "data": {
                "dataset": "",
                "annotations": "",
                "features": "",
                "missing": "error",
                "words": "glove.6B",
                "tokenizer": "whitespace",
                "max_words": 128,
                "validation_share": 0.1,
                "insert_seconds": (),
            },
            "model": {"backbone": "", "methods": (), "width": 512},
            "train": {
                "epochs": 25,
                "steps": placeholder(int),
                "batch_size": 32,
                "learning_rate": 1e-4,
                "schedule": "constant",
                "weight_decay": 0.0,
                "clip_norm": 0.0,
                "estimator_speed": 10.0,
                "log_every": 10,
                "checkpoint_every": 500,
                "validations_per_epoch": 1,
                "select_on": "val",
                "select_by": ("R@1,IoU=0.5", "R@1,IoU=0.7"),
            },
            "evaluation": {"thresholds": (0.3, 0.5, 0.7), "ranks": (1, 5), "batch_size": 64},
        }
    )


def add_map_settings(config: ConfigDict) -> None:
    """What 2D-TAN set, and every model that scores a map of candidates inherited."""
    config.model.update(
        rows=256,
        clips=16,
        text_layers=3,
        iou_low=0.5,
        iou_high=1.0,
        nms=0.45,
        convolution="auto",
    )


def disentangling_settings(*, dependence: str, reconstruction_weight: float, dependence_weight: float) -> ConfigDict:
    """The section of a method that splits content from location. The weights are the papers' λ₁ and λ₂."""
    return ConfigDict(
        {
            "disentangle": True,
            "reconstruction_weight": reconstruction_weight,
            "dependence": dependence,
            "dependence_weight": dependence_weight,
            "estimator_width": 256,
        }
    )


def add_charades_settings(config: ConfigDict) -> None:
    """What Charades-STA and Charades-CD share. The backbones' own defaults are already those for Charades."""
    config.data.insert_seconds = (10.0, 15.0)
