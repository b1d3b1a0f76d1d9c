"""Turns a published Whisper into the 8-bit model that CTranslate2 runs. Its own converter would need PyTorch."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from safetensors import safe_open
from tokenizers import Tokenizer

from vmrjax.data.published_encoders import GENERATION, PREPARATION, SETTINGS, TOKENIZER, WEIGHTS

Read = Callable[[str], np.ndarray]


def convert(published: Path, out: Path) -> None:
    settings, generation = (json.loads((published / name).read_bytes()) for name in (SETTINGS, GENERATION))
    spec = WhisperSpec(
        *(settings[f"{part}_{size}"] for part in ("encoder", "decoder") for size in ("layers", "attention_heads"))
    )
    with safe_open(published / WEIGHTS, "np") as weights:
        _fill(spec, lambda name: weights.get_tensor(f"model.{name}").astype(np.float32, copy=False))
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.config.alignment_heads = generation["alignment_heads"]
    tokens = {id: token for token, id in Tokenizer.from_file(str(published / TOKENIZER)).get_vocab().items()}
    # Some tokenizers leave out the timestamps, which are the last tokens.
    spec.register_vocabulary([tokens.get(id, f"<|{id}|>") for id in range(settings["vocab_size"])])
    for name in (TOKENIZER, PREPARATION[0]):
        spec.register_file(str(published / name))
    spec.validate()
    spec.optimize("int8")
    spec.save(str(out))


def _fill(spec: Any, read: Read) -> None:
    def norm(own: Any, name: str) -> None:
        own.gamma, own.beta = read(f"{name}.weight"), read(f"{name}.bias")

    def dense(own: Any, *names: str) -> None:
        """Several are joined into one product. Keys have no bias."""
        kernels = [read(f"{name}.weight") for name in names]
        biases = [
            np.zeros(len(kernel), np.float32) if name.endswith("k_proj") else read(f"{name}.bias")
            for name, kernel in zip(names, kernels, strict=True)
        ]
        own.weight, own.bias = np.concatenate(kernels), np.concatenate(biases)

    def attention(own: Any, name: str, *products: str) -> None:
        norm(own.layer_norm, f"{name}_layer_norm")
        for linear, joined in zip(own.linear, products, strict=True):
            dense(linear, *(f"{name}.{part}_proj" for part in joined.split()))

    for part in ("encoder", "decoder"):
        tower = getattr(spec, part)
        tower.position_encodings.encodings = read(f"{part}.embed_positions.weight")
        norm(tower.layer_norm, f"{part}.layer_norm")
        for number, layer in enumerate(tower.layer):
            name = f"{part}.layers.{number}"
            attention(layer.self_attention, f"{name}.self_attn", "q k v", "out")
            if part == "decoder":
                attention(layer.attention, f"{name}.encoder_attn", "q", "k v", "out")
            norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            dense(layer.ffn.linear_0, f"{name}.fc1")
            dense(layer.ffn.linear_1, f"{name}.fc2")
    dense(spec.encoder.conv1, "encoder.conv1")
    dense(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = read("decoder.embed_tokens.weight")
