"""How a backbone or a method declares its settings. The class is the only place that states them."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

from vmrjax._support.ranges import type_parts

# Keys of `Configurable.presets`, beside a single dataset's name.
EVERY_DATASET = "*"
ACTIVITYNET = ("activitynet", "activitynet_cd")
Presets = Mapping[str | tuple[str, ...], Mapping[str, Any]]

# In a field's `Annotated`: it is no setting, and is filled by name from the run.
FROM_THE_RUN = "from the run"
# In a method's: it is a setting of the section `model`, which the backbone may read too.
IN_THE_MODEL = "in the model"
# The default of a field that was declared without one.
REQUIRED: Any = object()


class Configurable:
    """A dataclass whose fields with defaults are its settings. Their types give their ranges."""

    # Other defaults, by their dotted names, for every dataset or for some. Those of the base classes apply too.
    presets: ClassVar[Presets] = {}
    # Settings that a search of users' videos takes, whatever the run's own are.
    for_search: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def settled(cls, settings: dict[str, Any], streams: int, shared_space: bool) -> dict[str, Any]:
        """Returns values for the settings that were left to the data: to its sets of features, or to their space."""
        return {}

    def __init_subclass__(cls, **options: Any) -> None:
        # A dataclass would refuse a field without a default behind those that it inherits.
        for name in inspect.get_annotations(cls):
            if not hasattr(cls, name):
                setattr(cls, name, REQUIRED)
        super().__init_subclass__(**options)


def fields_of(part: type[Configurable]) -> dict[str, Any]:
    """Returns the default of each field, but for the two that Flax adds."""
    fields = dataclasses.fields(part)  # type: ignore[arg-type]
    return {field.name: field.default for field in fields if field.name not in ("parent", "name")}


def settings_of(part: type[Configurable], section: str) -> dict[str, str]:
    """Returns the dotted name of each field that is a setting. `section` is `model`, or a method's name."""
    found = {}
    for field, default in fields_of(part).items():
        marks = [mark for mark in type_parts(part, field) if isinstance(mark, str)]
        if default not in (REQUIRED, dataclasses.MISSING) and FROM_THE_RUN not in marks:
            found[field] = f"{'model' if IN_THE_MODEL in marks else section}.{field}"
    return found


def presets_of(part: type[Configurable], dataset: str, present: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what the class and its bases set for that dataset. A base's entries count only for `present` settings."""
    found: dict[str, Any] = {}
    for owner in reversed(part.__mro__):
        for datasets, values in vars(owner).get("presets", {}).items():
            if dataset in ([datasets] if isinstance(datasets, str) else datasets):
                found |= {name: value for name, value in values.items() if owner is part or name in present}
    return found
