"""Moment-DETR: Detecting Moments and Highlights in Videos via Natural Language Queries (Lei et al., NeurIPS 2021)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from vmrjax.layers.basic import Dense
from vmrjax.layers.text import Text
from vmrjax.layers.transformer import Attention, FeedForward, Norm, Sizes
from vmrjax.models.base.backbone import Cells
from vmrjax.models.base.detr import Detr, Slots
from vmrjax.ops.kernels.packing import Packed, Packing
from vmrjax.ops.precision import at_least_float32


class MomentDetr(Detr):
    """Moment-DETR (Lei et al., NeurIPS 2021): a transformer over clips and words, with a slot for each answer."""

    @nn.compact
    def match(self, encoded: Cells, queries: Text) -> Slots:
        """Section 4.1. Words have no position."""
        mask = jnp.concatenate([encoded.mask, queries.mask], axis=1)
        packing = self.packing(encoded, mask)
        positions = packing.pack(
            jnp.concatenate([self.clip_positions(encoded), jnp.zeros_like(queries.values)], axis=1)
        )
        memory = packing.pack(jnp.concatenate([encoded.values, queries.values], axis=1))
        memory = self.encoder(memory, positions, mask, packing)
        saliency = packing.unpack(Dense(1, name="saliency")(at_least_float32(memory)))[:, : encoded.mask.shape[1], 0]
        states = Decoder(self.sizes, self.decoder_layers, self.slots, name="decoder")(memory, positions, mask, packing)
        logits = self.class_head(at_least_float32(states))
        return Slots(logits, nn.sigmoid(self.span_head(states)), saliency, encoded.mask)


class Decoder(nn.Module):
    """The slots start from zero, and differ only in their learned positions."""

    sizes: Sizes
    layers: int
    slots: int

    @nn.compact
    def __call__(
        self, memory: Packed, positions: Packed, mask: Bool[Array, "batch keys"], packing: Packing
    ) -> Float[Array, "batch layers slots width"]:
        slots = self.param("slots", nn.initializers.normal(1.0), (self.slots, memory.shape[-1]))
        states, by_layer = jnp.zeros((len(mask), *slots.shape), memory.dtype), []
        for layer in range(self.layers):
            states += Attention(self.sizes, name=f"attention_{layer}")(states + slots, states + slots, states)
            states = Norm(name=f"attention_norm_{layer}")(states)
            reading = Attention(self.sizes, name=f"reading_{layer}")
            states += reading(states + slots, memory + positions, memory, mask[:, None, None], read=packing)
            states = Norm(name=f"reading_norm_{layer}")(states)
            states += FeedForward(self.sizes, name=f"feed_forward_{layer}")(states)
            states = Norm(name=f"feed_forward_norm_{layer}")(states)
            by_layer.append(states)
        return Norm(name="norm")(jnp.stack(by_layer, axis=1))
