"""The encoders that have a name, and the files that an encoder consists of."""

from typing import NamedTuple

SETTINGS, WEIGHTS, PICKLED_WEIGHTS = "config.json", "model.safetensors", "pytorch_model.bin"
PIECES, GEMMA_PIECES, TOKENIZER = "spiece.model", "tokenizer.model", "tokenizer.json"
PREPARATION = ("preprocessor_config.json", "processor_config.json")


class Published(NamedTuple):
    repository: str
    size: str
    licence: str
    files: tuple[str, ...]
    width: int = 768
    takes_pictures: bool = True


ENCODERS = {
    "siglip": Published("google/siglip-base-patch16-224", "813 MB", "Apache-2.0", (WEIGHTS, SETTINGS, PIECES)),
    "siglip-multilingual": Published(
        "google/siglip-base-patch16-256-multilingual", "1.5 GB", "Apache-2.0", (WEIGHTS, SETTINGS, PIECES)
    ),
    "siglip2": Published("google/siglip2-base-patch16-224", "1.5 GB", "Apache-2.0", (WEIGHTS, SETTINGS, GEMMA_PIECES)),
    # Its main branch has no safetensors.
    "clip": Published("openai/clip-vit-base-patch32", "607 MB", "MIT", (PICKLED_WEIGHTS, SETTINGS, TOKENIZER), 512),
    "xclip-text": Published(
        "microsoft/xclip-base-patch32", "789 MB", "MIT", (WEIGHTS, SETTINGS, TOKENIZER), 512, takes_pictures=False
    ),
}


def short_name(encoder: str) -> str | None:
    """Returns a published encoder's key in `ENCODERS`, or None for a folder."""
    return next((name for name, known in ENCODERS.items() if encoder in (name, known.repository)), None)
