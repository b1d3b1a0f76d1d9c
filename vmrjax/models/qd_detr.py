"""QD-DETR: Query-Dependent Video Representation for Moment Retrieval and Highlight Detection (Moon et al., CVPR 2023).

Its decoder is DAB-DETR's (Liu et al., ICLR 2022), in one dimension.
"""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from vmrjax.layers.basic import Dense
from vmrjax.layers.text import Text
from vmrjax.layers.transformer import Attention, FeedForward, Keys, Linear, Mlp, Norm, Sizes, States, Visible, sinusoids
from vmrjax.models.base.backbone import Cells, Term
from vmrjax.models.base.detr import Detr, Slots, Windows
from vmrjax.models.inputs.batches import Arrays
from vmrjax.ops.kernels.packing import Packed, Packing
from vmrjax.ops.precision import at_least_float32

# Three annotators' grades add up to 12 at most. The original divides by that, though it leaves the top level out.
_LEVELS = 12
_TEMPERATURE = 0.5


class WithRival(NamedTuple):
    """In training, each video also reads the next query of the batch, for which none of its clips is salient."""

    own: Text
    rival: Text


class Memory(NamedTuple):
    """The encoded clips, as the decoder reads them."""

    states: Packed
    positions: Packed
    mask: Bool[Array, "batch clips"]
    packing: Packing


class QdDetr(Detr):
    """QD-DETR (Moon et al., CVPR 2023): clips read the words first, and each slot refines a window of its own."""

    batch_padding: bool = False  # Whether other examples' padding masks some words, as in the original.

    learns_slope: ClassVar[bool] = True

    def queries_for_training(self, queries: Text) -> WithRival:
        return WithRival(queries, jax.tree.map(lambda array: jnp.roll(array, -1, axis=0), queries))

    @nn.compact
    def match(self, encoded: Cells, queries: Text | WithRival) -> Slots:
        texts = list(queries) if isinstance(queries, WithRival) else [queries]
        positions = self.clip_positions(encoded)
        # A video's passes are neighbours, so that a device's share of the batch stays together.
        passes = [
            (encoded.values, positions, encoded.mask, text.values, self._visible(encoded, text)) for text in texts
        ]
        joined = jax.tree.map(lambda *parts: jnp.stack(parts, 1).reshape(-1, *parts[0].shape[1:]), *passes)
        memory, saliency = self._encode(encoded, *joined)
        decoder = Decoder(self.sizes, self.decoder_layers, self.slots, name="decoder")
        packing = self.packing(encoded, encoded.mask)
        states, anchors = decoder(
            Memory(packing.pack(memory[:: len(texts)]), packing.pack(positions), encoded.mask, packing)
        )
        windows = nn.sigmoid(self.span_head(states) + _logit(anchors))
        own, *rival = (saliency[index :: len(texts)] for index in range(len(texts)))
        return Slots(self.class_head(at_least_float32(states)), windows, own, encoded.mask, *rival)

    def loss(self, output: Slots, targets: Arrays, weights: Float[Array, " queries"]) -> dict[str, Term]:
        """Adds the loss on negative pairs (section 3.3) and the rank-aware contrastive loss (section 3.4)."""
        assert output.rival_saliency is not None
        negative = jnp.where(output.mask, nn.softplus(output.rival_saliency), 0).sum(axis=1)
        rank = rank_loss(
            jnp.concatenate([output.saliency, output.rival_saliency], axis=1),
            jnp.concatenate([targets["grades"], jnp.zeros_like(targets["grades"])], axis=1),
            jnp.tile(output.mask, 2),
        )
        return super().loss(output, targets, weights) | {
            "saliency_negative": Term(jnp.mean(weights * negative), self.saliency_weight),
            "saliency_rank": Term(jnp.mean(weights * rank), self.saliency_weight),
        }

    @nn.nowrap
    def _encode(
        self,
        encoded: Cells,
        clips: States,
        positions: States,
        mask: Bool[Array, "batch steps"],
        words: Keys,
        visible: Visible,
    ) -> tuple[States, Float[Array, "batch steps"]]:
        """Sections 3.2 and 3.4: returns the clips that have read the words, and their match with a leading token."""
        # The token's place is there from the start, so that one packing serves.
        mask = jnp.pad(mask, ((0, 0), (1, 0)), constant_values=True)
        packing = self.packing(encoded, mask)
        is_token = packing.pack(jnp.zeros((*mask.shape, 1)).at[:, 0].set(1)) > 0
        clips, positions = (packing.pack(jnp.pad(own, ((0, 0), (1, 0), (0, 0)))) for own in (clips, positions))
        if visible.shape[2] > 1:
            visible = jnp.concatenate([visible[:, :, :1], visible], axis=2)
        for layer in range(self.encoder_layers):
            clips += Attention(self.sizes, name=f"reading_{layer}")(clips + positions, words, words, visible, packing)
            normed = Norm(name=f"reading_norm_{layer}")(clips)
            clips += FeedForward(self.sizes, name=f"feed_forward_{layer}")(normed, packing)
            clips = Norm(name=f"feed_forward_norm_{layer}")(clips)
        clips, positions = (
            jnp.where(is_token, self.param(name, nn.initializers.normal(1.0), (self.width,)), own)
            for name, own in (("token", clips), ("token_position", positions))
        )
        memory = packing.unpack(self.encoder(clips, positions, mask, packing))
        token = Dense(self.width, name="token_saliency")(at_least_float32(memory[:, :1]))
        saliency = Dense(self.width, name="clip_saliency")(
            memory[:, 1:], then=lambda weights: jnp.atleast_2d(weights) @ token.mT
        )[..., 0]
        return memory[:, 1:], saliency / self.width**0.5

    @nn.nowrap
    def _visible(self, encoded: Cells, words: Text) -> Visible:
        visible = words.mask[:, None, None]
        if not self.batch_padding:
            return visible
        others = np.arange(len(visible) * self.heads).reshape(-1, self.heads) % len(visible)
        return visible & (encoded.mask[others][..., None] | words.mask[others][:, :, None])


def rank_loss(
    saliency: Float[Array, "queries clips"], grades: Int[Array, "queries clips"], mask: Bool[Array, "queries clips"]
) -> Float[Array, " queries"]:
    """At each level, the clips with at least that grade should take the softmax over all clips."""
    logits = jnp.where(mask, saliency / _TEMPERATURE, -jnp.inf)
    logits -= logits.max(axis=1, keepdims=True)
    surprise = jnp.log(jnp.exp(logits).sum(axis=1, keepdims=True) + 1e-6) - logits
    reaches = mask[:, None] & (grades[:, None] >= np.arange(1, _LEVELS)[:, None])
    by_level = jnp.where(reaches, surprise[:, None], 0).sum(axis=2) / (reaches.sum(axis=2) + 1e-6)
    return by_level.sum(axis=1) / _LEVELS


class Decoder(nn.Module):
    """Each slot has an anchor window, which tells it where to look, and which each layer moves."""

    sizes: Sizes
    layers: int
    slots: int

    @nn.compact
    def __call__(
        self, memory: Memory
    ) -> tuple[Float[Array, "batch layers slots width"], Float[Array, "batch layers slots 2"]]:
        """Returns each layer's states, and the anchors that it began with."""
        batch, width, dtype = len(memory.mask), memory.states.shape[-1], memory.states.dtype
        first = at_least_float32(self.param("slots", nn.initializers.normal(1.0), (self.slots, 2)))
        anchors = jnp.broadcast_to(nn.sigmoid(first), (batch, self.slots, 2))
        place_of, scale_of = Mlp(2, width, name="anchor_place"), Mlp(2, width, name="anchor_scale")
        width_of, move_of = Mlp(2, 1, name="anchor_width"), Mlp(3, 2, name="anchor_move")
        states, by_layer = jnp.zeros((batch, self.slots, width), dtype), []
        for layer in range(self.layers):
            fixed = jax.lax.stop_gradient(anchors) if layer else anchors
            code = sinusoids(fixed, width // 2).reshape(states.shape)
            focus = code * (scale_of(states) if layer else 1) * nn.sigmoid(width_of(states)) / fixed[..., 1:]
            place = place_of(code.astype(dtype)).astype(dtype)
            step = DecoderLayer(self.sizes, is_first=not layer, name=f"layer_{layer}")
            states = step(states, place, focus.astype(dtype), memory)
            by_layer.append((states, anchors))
            anchors = nn.sigmoid(move_of(states) + _logit(fixed))
        states, anchors = jax.tree.map(lambda *parts: jnp.stack(parts, axis=1), *by_layer)
        return Norm(name="norm")(states), anchors


class DecoderLayer(nn.Module):
    sizes: Sizes
    is_first: bool

    @nn.compact
    def __call__(self, states: States, place: States, focus: States, memory: Memory) -> States:
        def project(name: str, values: Packed) -> Packed:
            return Linear(states.shape[-1], name=name)(values)

        def within_heads(content: Packed, where: Packed) -> Packed:
            parts = [part.reshape(*part.shape[:-1], self.sizes.heads, -1) for part in (content, where)]
            return jnp.concatenate(parts, axis=-1).reshape(*content.shape[:-1], -1)

        query = project("own_query", states) + project("own_query_place", place)
        key = project("own_key", states) + project("own_key_place", place)
        states += Attention(self.sizes, projects=False, name="attention")(query, key, project("own_value", states))
        states = Norm(name="attention_norm")(states)

        query, key = project("query", states), project("key", memory.states)
        key_place, value = project("key_place", memory.positions), project("value", memory.states)
        if self.is_first:
            query, key = query + project("query_place", place), key + key_place
        query, key = within_heads(query, project("query_focus", focus)), within_heads(key, key_place)
        reading = Attention(self.sizes, projects=False, name="reading")
        states = Norm(name="reading_norm")(
            states + reading(query, key, value, memory.mask[:, None, None], read=memory.packing)
        )
        return Norm(name="feed_forward_norm")(states + FeedForward(self.sizes, name="feed_forward")(states))


def _logit(windows: Windows) -> Windows:
    return jnp.log(jnp.maximum(windows, 1e-3) / jnp.maximum(1 - windows, 1e-3))
