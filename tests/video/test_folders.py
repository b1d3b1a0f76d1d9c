"""Tiny random models that transformers makes and saves, for the layouts that we do not download."""

import shutil

import pytest
from against_transformers import check_pictures, check_sentences
from videos import clip_pieces

from vmrjax.video.encoders.encoder import Encoder

pytestmark = pytest.mark.slow

TOWER = {"intermediate_size": 40, "num_attention_heads": 2, "num_hidden_layers": 2}


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="`make test-slow` installs it")


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


def saved(folder, torch, model, *others):
    """Transformers starts biases at 0 and weights near it, which would hide a wrong bias or activation."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    for part in (model.eval(), *others):
        part.save_pretrained(folder)
    return Encoder(folder)


def clip_of(transformers, activation="quick_gelu"):
    tokenizer, tower = transformers.CLIPTokenizer(vocab=clip_pieces(), merges=[]), TOWER | {"hidden_act": activation}
    marks = {f"{mark}_token_id": getattr(tokenizer, f"{mark}_token_id") for mark in ("bos", "eos", "pad")}
    config = transformers.CLIPConfig(
        text_config=tower | marks | {"hidden_size": 16, "vocab_size": len(tokenizer)},
        vision_config=tower | {"hidden_size": 24, "image_size": 224, "patch_size": 32},
        projection_dim=12,
    )
    return transformers.CLIPModel(config), tokenizer


@pytest.mark.parametrize(
    ("activation", "preparation"),
    [
        ("quick_gelu", {}),
        ("gelu", {"size": {"shortest_edge": 256}, "resample": 2, "image_mean": [0.4, 0.5, 0.6], "image_std": [1] * 3}),
    ],
)
def test_clip(tmp_path, torch, transformers, activation, preparation):
    (model, tokenizer), pictures = clip_of(transformers, activation), transformers.CLIPImageProcessorPil(**preparation)
    # With no file on the pictures' preparation, as in our download, CLIP's own applies.
    others = transformers.CLIPProcessor(pictures, tokenizer) if preparation else tokenizer
    encoder = saved(tmp_path, torch, model, others)
    assert encoder.family == "clip"
    check_sentences(encoder, model, tokenizer)
    check_pictures(encoder, model, pictures)


def test_clip_as_openai_published_it(tmp_path, torch, transformers):
    """Its weights are a pickle, with the positions' numbers among them, and its picture's size is a bare number."""
    model, tokenizer = clip_of(transformers)
    newer = saved(tmp_path / "newer", torch, model, tokenizer)
    folder = shutil.copytree(tmp_path / "newer", tmp_path / "older", ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = model.state_dict()
    tensors["text_model.embeddings.position_ids"] = torch.arange(77).expand(1, -1)
    torch.save(tensors, folder / "pytorch_model.bin")
    (folder / "preprocessor_config.json").write_text('{"size": 224, "crop_size": 224, "resample": 3}')
    encoder = Encoder(folder)
    assert encoder.fingerprint == newer.fingerprint
    check_sentences(encoder, model, tokenizer)
    check_pictures(encoder, model, transformers.CLIPImageProcessorPil.from_pretrained(folder))


def test_siglip2_as_transformers_saves_it(tmp_path, torch, transformers):
    """It leaves out the SentencePiece model that the published folder has."""
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *"abcdefghijklmnopqrstuvwxyz", "go"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = transformers.Siglip2Tokenizer(vocabulary, [("g", "o")], add_eos_token=True)
    config = transformers.SiglipConfig(
        text_config=TOWER | {"hidden_size": 16, "projection_size": 24, "vocab_size": len(pieces)},
        vision_config=TOWER | {"hidden_size": 24, "image_size": 44, "patch_size": 14},
    )
    model = transformers.SiglipModel(config)
    pictures = transformers.SiglipImageProcessorPil(size={"height": 44, "width": 44}, resample=2)
    encoder = saved(tmp_path, torch, model, tokenizer, pictures)
    assert encoder.family == "siglip2"
    check_sentences(encoder, model, tokenizer)
    check_pictures(encoder, model, pictures)
