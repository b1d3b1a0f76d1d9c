"""The config that `DATASET:MODEL` stands for, and the model that settings describe."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from vmrjax._support.errors import UserError, check_known
from vmrjax.config.overrides import override
from vmrjax.config.presets import config_from_file, dataset_presets
from vmrjax.config.settings import Settings
from vmrjax.data.features.source import stream_paths
from vmrjax.data.text.vocabulary import Vocabulary
from vmrjax.models.base.configurable import EVERY_DATASET, Configurable, presets_of
from vmrjax.models.base.prior import Prior
from vmrjax.models.base.registry import build, classes_of, defaults_of, section_of

if TYPE_CHECKING:
    from vmrjax.models.base.model import Model


def load_config(name: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Returns the config that `--config=NAME` gives, with overrides such as `{"model.width": 64}`.

    `name` is `DATASET:MODEL`, or a Python file that defines `get_config()`, as `FILE.py` or `FILE.py:ARGUMENT`.
    """
    name = os.fspath(name)
    file, _, argument = name.partition(".py:")
    if name.endswith(".py") or argument:
        config = config_from_file(Path(f"{file}.py" if argument else name), argument)
    else:
        config = preset(name).as_config()
    return override(config, overrides or {})


def preset(name: str) -> Settings:
    """Returns the defaults of `DATASET:MODEL`. `docs/how-to/train-on-a-benchmark.md` orders their sources."""
    dataset, colon, model = ("custom:robust" if name == "custom" else name).partition(":")
    if not colon or not model:
        raise UserError(
            f"--config={name}: expected DATASET:MODEL, such as charades_cd:tcn+dcm, or the path of a .py file."
        )
    classes = classes_of(model, f"--config={name}")
    check_known(dataset, dataset_presets(), f"--config={name}: unknown dataset '{dataset}'")
    (backbone_name, *names), backbone = model.split("+"), classes["model"]
    methods = [part for section, part in classes.items() if section != "model"]
    flat = Settings().flat() | {"data.dataset": dataset, "model.backbone": backbone_name, "model.methods": tuple(names)}
    flat |= defaults_of(classes)

    def apply(part: type[Configurable], key: str) -> None:
        for setting, value in presets_of(part, key, flat).items():
            check_known(setting, flat, f"{part.__name__}.presets: there is no setting '{setting}'")
            flat[setting] = value

    flat |= dataset_presets()[dataset].usual
    for method in methods:
        apply(method, EVERY_DATASET)
        apply(method, dataset)
    apply(backbone, EVERY_DATASET)
    flat |= dataset_presets()[dataset].settings
    apply(backbone, dataset)
    return Settings.from_flat(flat)


def with_settled_parts(settings: Settings) -> Settings:
    flat, data = settings.flat(), settings.data
    found = _backbone(settings).settled(flat, len(stream_paths(data.features)), data.shared_space == "yes")
    return Settings.from_flat(flat | found)


def with_defaults(settings: Settings, defaults: Mapping[str, Any]) -> Settings:
    """Returns the settings as their command would give them with these defaults in place of the preset's."""
    if not defaults:
        return settings
    own, usual = settings.flat(), preset(f"{settings.data.dataset}:{settings.model.name}").flat()
    untouched = {name: value for name, value in defaults.items() if own.get(name) == usual.get(name)}
    return Settings.from_flat(own | untouched)


def for_search(settings: Settings) -> Settings:
    return Settings.from_flat(settings.flat() | dict(_backbone(settings).for_search))


def build_model(settings: Settings, vocabulary: Vocabulary | None = None) -> "Model | Prior":
    """Checks the backbone's and the methods' settings, and joins them.

    Without a vocabulary, the model is good for that check, and for frozen word vectors.
    """
    shared = model_values(settings) | (vocabulary.model_fields if vocabulary else {})
    shared["shared_space"] = shared.get("whole_sentences", False) and settings.data.shared_space == "yes"
    shared["from_key_frames"] = not settings.data.exact and bool(settings.data.videos or settings.data.features)
    return build(settings.model.name, settings.flat(), shared)


def model_values(settings: Settings) -> dict[str, Any]:
    """Returns what fills the fields of the backbone and its methods, by name."""
    others = {"seed": settings.seed, "max_words": settings.data.max_words, "decoding": settings.evaluation.decoding}
    return others | section_of(settings.flat(), "model")


def _backbone(settings: Settings) -> type[Configurable]:
    return classes_of(settings.model.name)["model"]
