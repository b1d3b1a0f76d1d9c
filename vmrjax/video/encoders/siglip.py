"""SigLIP (Zhai et al., ICCV 2023), and SigLIP 2 at a fixed resolution (Tschannen et al., 2025)."""

import re
import string
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image

from vmrjax.data.published_encoders import GEMMA_PIECES, PIECES, TOKENIZER
from vmrjax.video.encoders.family import Family, Part, Picture
from vmrjax.video.encoders.layers import Attention, Mlp, States, Tower, norm

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


class PictureHead(nn.Module):
    """Pools the patches by the attention of a learned probe."""

    tower: Tower

    @nn.compact
    def __call__(self, states: States) -> Float[Array, "batch width"]:
        probe = self.param("probe", nn.initializers.zeros, (1, 1, states.shape[-1]))
        probes = jnp.broadcast_to(probe, (len(states), *probe.shape[1:]))
        attention = Attention(self.tower.num_attention_heads, name="attention")
        pooled = attention(probes, norm(self.tower, "post_layernorm")(states))
        return (pooled + Mlp(self.tower, name="mlp")(norm(self.tower, "layernorm")(pooled)))[:, 0]


class Siglip2(Family):
    name = "siglip2"
    # They cut alike, and the first is read many times faster.
    tokenizer_files: ClassVar[tuple[str, ...]] = (GEMMA_PIECES, TOKENIZER)
    default_preparation: ClassVar = {"resample": Image.Resampling.BILINEAR, "image_mean": 0.5, "image_std": 0.5}
    closing, padding = "<eos>", "<pad>"
    sentence_projection = "text_model.head"

    @property
    def width(self) -> int:
        return self.vision.hidden_size

    def resized(self, picture: Picture) -> UInt8[np.ndarray, "side side 3"]:
        """Returns the picture squeezed into a square, not cropped, as in training."""
        side = self.vision.image_size
        return np.asarray(Image.fromarray(picture).resize((side, side), self.preparation["resample"]))

    def picture_parts(self) -> list[Part]:
        weights = self.weights
        patches = {
            "projection": weights.tree("vision_model.embeddings.patch_embedding"),
            "positions": weights.tensor("vision_model.embeddings.position_embedding.weight"),
        }
        head = weights.tree("vision_model.head") | {"post_layernorm": weights.tree("vision_model.post_layernorm")}
        kernels, biases = (np.split(head["attention"].pop(f"in_proj_{name}"), 3) for name in ("weight", "bias"))
        for name, kernel, bias in zip(("q_proj", "k_proj", "v_proj"), kernels, biases, strict=True):
            head["attention"][name] = {"kernel": kernel.T, "bias": bias}
        return [(self.patches(), [patches]), self.picture_blocks(), (PictureHead(self.vision), [head])]


class Siglip(Siglip2):
    """The first generation has the same towers, with another tokenizer and another way of resizing."""

    name = "siglip"
    tokenizer_files = (PIECES,)
    default_preparation: ClassVar = Siglip2.default_preparation | {"resample": Image.Resampling.BICUBIC}
    closing = padding = "</s>"

    def normalised(self, sentence: str) -> str:
        return re.sub(r"\s+", " ", sentence.lower().translate(_WITHOUT_PUNCTUATION).replace("▁", " ")).strip()

    def fingerprint(self) -> str:
        """Libraries and models store it, so it stays a hash of every tensor."""
        return self.weights.fingerprint()

    def _own_preparation(self) -> dict[str, Any]:
        """Stored features were made without that file, and new ones must match them."""
        return {}
