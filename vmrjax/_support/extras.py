"""The optional parts of an installation, which pyproject.toml declares."""

from importlib.util import find_spec

from vmrjax._support.errors import UserError

# What each extra is for, and the modules by which it shows.
EXTRAS = {
    "video": (
        "Video files, encoders, libraries and the page need",
        (
            "av",
            "cachetools",
            "faiss",
            "huggingface_hub",
            "onnxruntime",
            "opentimelineio",
            "starlette",
            "timecode",
            "uvicorn",
        ),
    ),
    "stablehlo": ("StableHLO needs", ("flatbuffers",)),
}


def require(extra: str) -> None:
    purpose, modules = EXTRAS[extra]
    if not all(map(find_spec, modules)):
        raise UserError(f"{purpose} the extra `{extra}`. In vmrjax's checkout, run: pip install '.[{extra}]'")
