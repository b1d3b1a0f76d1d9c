"""Video moment retrieval in JAX. Names are imported on first use, so importing the package costs nothing."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vmrjax.config import load_config
    from vmrjax.data.prepare import prepare
    from vmrjax.errors import UserError
    from vmrjax.evaluation.scoring import score
    from vmrjax.serving.official_weights import read_official_weights
    from vmrjax.training.reopening import evaluate
    from vmrjax.training.run import make_job, train

__version__ = "0.1.0"
__all__ = ["UserError", "evaluate", "load_config", "make_job", "prepare", "read_official_weights", "score", "train"]

_HOMES = {
    "UserError": "vmrjax.errors",
    "evaluate": "vmrjax.training.reopening",
    "load_config": "vmrjax.config",
    "make_job": "vmrjax.training.run",
    "prepare": "vmrjax.data.prepare",
    "read_official_weights": "vmrjax.serving.official_weights",
    "score": "vmrjax.evaluation.scoring",
    "train": "vmrjax.training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vmrjax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
