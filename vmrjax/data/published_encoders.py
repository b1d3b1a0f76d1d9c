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
    revision: str = "main"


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

GENERATION = "generation_config.json"
_OF_WHISPER = (WEIGHTS, SETTINGS, TOKENIZER, GENERATION, PREPARATION[0])
# The first is the default.
WHISPERS = {
    name: Published(f"openai/{name}", size, "Apache-2.0", _OF_WHISPER, revision=revision)
    for name, size, revision in (
        ("whisper-base", "293 MB", "e37978b90ca9030d5170a5c07aadb050351a65bb"),
        ("whisper-tiny", "154 MB", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"),
        ("whisper-small", "970 MB", "973afd24965f72e36ca33b3055d56a652f456b4d"),
    )
}

# The index of speech holds its vectors, so another revision needs another name for that index.
SENTENCE_ENCODER = Published(
    "Xenova/all-MiniLM-L6-v2",
    "24 MB",
    "Apache-2.0",
    (TOKENIZER, "onnx/model_quantized.onnx"),
    width=384,
    takes_pictures=False,
    revision="751bff37182d3f1213fa05d7196b954e230abad9",
)


def short_name(encoder: str) -> str | None:
    """Returns a published encoder's key in `ENCODERS`, or None for a folder."""
    return next((name for name, known in ENCODERS.items() if encoder in (name, known.repository)), None)
