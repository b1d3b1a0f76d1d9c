"""CLIP with a vision transformer (Radford et al., ICML 2021), and the text tower of X-CLIP (Ni et al., ECCV 2022)."""

import unicodedata
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from vmrjax.data.published_encoders import TOKENIZER
from vmrjax.video.encoders.family import Family, Part, Picture
from vmrjax.video.encoders.layers import Patches, Pictures, States, Tower, norm


class Stem(nn.Module):
    """Puts the class token, with its position added already, before the patches."""

    patches: Patches

    @nn.compact
    def __call__(self, pictures: Pictures) -> States:
        states = self.patches(pictures)
        token = self.param("class_token", nn.initializers.zeros, states.shape[-1:])
        tokens = jnp.broadcast_to(token, (len(states), 1, len(token)))
        return norm(self.patches.tower, "norm")(jnp.concatenate([tokens, states], axis=1))


class Clip(Family):
    name = "clip"
    tokenizer_files = (TOKENIZER,)
    default_vision = Tower(layer_norm_eps=1e-5, hidden_act="quick_gelu", patch_size=32)
    default_text = default_vision._replace(hidden_size=512, intermediate_size=2048, num_attention_heads=8)
    default_preparation: ClassVar = {
        "resample": Image.Resampling.BICUBIC,
        "image_mean": (0.48145466, 0.4578275, 0.40821073),
        "image_std": (0.26862954, 0.26130258, 0.27577711),
    }
    opening = ("<|startoftext|>",)
    closing = padding = "<|endoftext|>"
    reads_left_to_right = True
    sentence_projection, has_biases = "text_projection", False

    @property
    def width(self) -> int:
        return self.settings.get("projection_dim", 512)

    def resized(self, picture: Picture) -> UInt8[np.ndarray, "side side 3"]:
        """Returns the square in the picture's middle, as in training. What lies beside it is not seen."""
        side, stated = self.vision.image_size, self.preparation.get("size", self.vision.image_size)
        stated = stated if isinstance(stated, dict) else {"shortest_edge": stated}
        if edge := stated.get("shortest_edge"):
            height, width = (int(edge * length / min(picture.shape[:2])) for length in picture.shape[:2])
        else:
            height, width = stated["height"], stated["width"]
        top, left = (height - side) // 2, (width - side) // 2
        scaled = Image.fromarray(picture).resize((width, height), self.preparation["resample"])
        return np.asarray(scaled.crop((left, top, left + side, top + side)))

    def picture_parts(self) -> list[Part]:
        weights, prefix = self.weights, "vision_model.embeddings"
        positions = weights.tensor(f"{prefix}.position_embedding.weight")
        stem = {
            "patches": {"projection": weights.tree(f"{prefix}.patch_embedding"), "positions": positions[1:]},
            "class_token": weights.tensor(f"{prefix}.class_embedding") + positions[0],
            # That is how transformers spells it.
            "norm": weights.tree("vision_model.pre_layrnorm"),
        }
        # It projects the class token, which stands for the picture.
        head = self.head(self.vision, "vision_model.post_layernorm", "visual_projection")
        return [(Stem(self.patches()), [stem]), self.picture_blocks(), head]

    def knows(self, letter: str) -> bool:
        """Its pieces can spell any letter, but it was trained on English."""
        return letter.isascii() or unicodedata.name(letter, "").startswith("LATIN")


class XclipText(Clip):
    """X-CLIP reads sentences as CLIP does. Its vision tower is another, which looks at eight frames at once."""

    takes_pictures = False
