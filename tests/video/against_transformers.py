"""Holds an encoder's tokens, pixels and embeddings to those of transformers' PyTorch model."""

import numpy as np
import skimage.data
from PIL import Image

SENTENCES = [
    "A dog jumps into the lake!",
    "  it's 5 o'clock,\tisn't it? ",
    "Un café très chaud",
    "湖に飛び込む犬 🐕",
    "go " * 80,
]


def cosines(first, second):
    return np.sum(first * second, axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def check_sentences(encoder, model, tokenizer):
    length = model.config.text_config.max_position_embeddings
    options = {"padding": "max_length", "padding_side": "right", "truncation": True, "max_length": length}
    ids = tokenizer(SENTENCES, **options, return_tensors="pt").input_ids
    assert list(map(encoder.token_ids, SENTENCES)) == ids.tolist()
    expected = model.get_text_features(input_ids=ids).pooler_output.detach().numpy()
    assert cosines(np.array(list(map(encoder.encode_sentence, SENTENCES))), expected).min() > 0.9999
    states = model.text_model(input_ids=ids[:1]).last_hidden_state[0].detach().numpy()
    tokens = encoder.encode_tokens(SENTENCES[0])
    assert len(tokens) == (len(encoder.pieces(SENTENCES[0])) + 2 if encoder.family == "clip" else length)
    assert cosines(tokens, states[: len(tokens)]).min() > 0.9999
    assert np.isclose(encoder.logit_scale, model.logit_scale.exp().item())
    assert encoder.logit_bias == (model.logit_bias.item() if hasattr(model, "logit_bias") else None)


def check_pictures(encoder, model, processor):
    """The pictures are wide, square, tall and smaller than the model's, with odd margins to crop."""
    cat = skimage.data.chelsea()
    pictures = [cat, skimage.data.astronaut(), skimage.data.coffee()[:, :233], cat[:77, :301], cat[100:113, 150:170]]
    pixels = processor(list(map(Image.fromarray, pictures)), return_tensors="pt").pixel_values
    resized = list(map(encoder.resized, pictures))
    normalised = encoder._model.patches().pixels(np.array(resized))
    np.testing.assert_allclose(normalised, pixels.permute(0, 2, 3, 1), atol=1e-6)
    seen = np.concatenate([encoder.encode_pictures(resized[:4]), encoder.encode_pictures(resized[4:])])
    expected = model.get_image_features(pixel_values=pixels).pooler_output.detach().numpy()
    assert cosines(seen, expected).min() > 0.9999
    assert seen.shape[1] == encoder.width
