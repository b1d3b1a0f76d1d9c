"""Moment-DETR and QD-DETR, padded to each batch's longest video and sentence, with SciPy's matching on the host."""

from types import SimpleNamespace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baseline.weights import named


def _sinusoids(shares: Tensor, width: int) -> Tensor:
    periods = 10_000 ** (torch.arange(0, width, 2, dtype=shares.dtype, device=shares.device) / width)
    phases = 2 * torch.pi * shares[..., None] / periods
    return torch.stack([phases.sin(), phases.cos()], dim=-1).flatten(-2)


def _giou(first: Tensor, second: Tensor) -> Tensor:
    starts, ends = ([one[..., 0] + side * one[..., 1] / 2 for one in (first, second)] for side in (-1, 1))
    shared = (torch.minimum(*ends) - torch.maximum(*starts)).relu()
    union, hull = first[..., 1] + second[..., 1] - shared, torch.maximum(*ends) - torch.minimum(*starts)
    return shared / union - (hull - union) / hull


def _logit(windows: Tensor) -> Tensor:
    return (windows.clamp(min=1e-3) / (1 - windows).clamp(min=1e-3)).log()


class _Mlp(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        for index in range(len(widths) - 1):
            self.add_module(f"layer_{index}", nn.Linear(*widths[index : index + 2]))

    def forward(self, values: Tensor) -> Tensor:
        for index, layer in enumerate(self.children()):
            values = layer(values.relu() if index else values)
        return values


class _Projection(nn.Module):
    def __init__(self, model: SimpleNamespace, inputs: int) -> None:
        super().__init__()
        self.norm_0, self.layer_0 = nn.LayerNorm(inputs), nn.Linear(inputs, model.width)
        self.norm_1, self.layer_1 = nn.LayerNorm(model.width), nn.Linear(model.width, model.width)
        self.drop = nn.Dropout(model.input_dropout)

    def forward(self, values: Tensor) -> Tensor:
        return self.layer_1(self.drop(self.norm_1(self.layer_0(self.drop(self.norm_0(values))).relu())))


class _Attention(nn.Module):
    def __init__(self, model: SimpleNamespace, projects: bool = True) -> None:
        super().__init__()
        self.heads, self.drop, self.output = model.heads, nn.Dropout(model.dropout), nn.Linear(model.width, model.width)
        self.query, self.key, self.value = (
            nn.Linear(model.width, model.width) if projects else nn.Identity() for _ in range(3)
        )

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        parts = (self.query(query), self.key(key), self.value(value))
        heads = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        visible = None if mask is None else mask[:, None, None]
        attended = functional.scaled_dot_product_attention(*heads, visible, self.drop.p * self.training)
        return self.drop(self.output(attended.transpose(1, 2).flatten(2)))


class _FeedForward(nn.Module):
    def __init__(self, model: SimpleNamespace) -> None:
        super().__init__()
        self.hidden, self.output = (
            nn.Linear(model.width, model.feed_forward),
            nn.Linear(model.feed_forward, model.width),
        )
        self.activation = named(nn.PReLU(), weight="slope") if model.backbone == "qd_detr" else nn.ReLU()
        self.drop = nn.Dropout(model.dropout)

    def forward(self, states: Tensor) -> Tensor:
        return self.drop(self.output(self.drop(self.activation(self.hidden(states)))))


def _add_layers(owner: nn.Module, model: SimpleNamespace, count: int, *attentions: str) -> list[list[nn.Module]]:
    """Returns each layer's attentions and its feed-forward part, with a norm after each."""
    layers = []
    for index in range(count):
        layers.append([])
        for name in (*attentions, "feed_forward"):
            layers[-1] += [
                _FeedForward(model) if name == "feed_forward" else _Attention(model),
                nn.LayerNorm(model.width),
            ]
            owner.add_module(f"{name}_{index}", layers[-1][-2])
            owner.add_module(f"{name}_norm_{index}", layers[-1][-1])
    return layers


class _Encoder(nn.Module):
    def __init__(self, model: SimpleNamespace) -> None:
        super().__init__()
        self.layers = _add_layers(self, model, model.encoder_layers, "attention")

    def forward(self, states: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        for attention, first_norm, feed_forward, second_norm in self.layers:
            placed = states + positions
            states = first_norm(states + attention(placed, placed, states, mask))
            states = second_norm(states + feed_forward(states))
        return states


class _Detr(nn.Module):
    def __init__(self, config: SimpleNamespace, feature_width: int, word_width: int) -> None:
        super().__init__()
        self.settings = model = config.model
        self.clip_projection, self.word_projection = (
            _Projection(model, feature_width + 2),
            _Projection(model, word_width),
        )
        self.encoder, self.decoder = _Encoder(model), nn.Module()
        self.class_head, self.span_head = nn.Linear(model.width, 2), _Mlp(*[model.width] * 3, 2)
        self.decoder.norm = nn.LayerNorm(model.width)

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The loss, and each layer's logits."""
        model, rows, mask = self.settings, inputs["rows"], inputs["mask"]
        index, clips = (
            torch.arange(mask.shape[1], dtype=rows.dtype, device=rows.device),
            mask.sum(1, True).to(rows.dtype),
        )
        times = torch.stack([index / clips, (index + 1) / clips], dim=2)
        rows = torch.cat([rows / (rows.norm(dim=2, keepdim=True) + 1e-5), times], dim=2)
        positions = _sinusoids((index + 1) / (clips + 1e-6), model.width)
        logits, windows, saliency, more = self.match(
            self.clip_projection(rows), positions, self.word_projection(inputs["words"]), inputs
        )
        hinge = model.margin + saliency.gather(1, inputs["negatives"]) - saliency.gather(1, inputs["positives"])
        loss = sum(self._set_loss(*layer, inputs) for layer in zip(logits, windows, strict=True))
        return loss + model.saliency_weight * (2 * hinge.relu().mean() + more), logits

    def _set_loss(self, logits: Tensor, windows: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        model, true, is_true = self.settings, inputs["windows"], inputs["is_window"]
        with torch.no_grad():
            pairs = windows[:, None], true[:, :, None]
            costs = model.span_weight * (pairs[0] - pairs[1]).abs().sum(3) - model.giou_weight * _giou(*pairs)
            costs = (costs - model.label_weight * logits.softmax(2)[:, None, :, 0]).double().cpu().numpy()
        counts = is_true.sum(1).tolist()
        slots = [
            slot for own, count in zip(costs, counts, strict=True) for slot in linear_sum_assignment(own[:count])[1]
        ]
        taken = is_true.nonzero()[:, 0], torch.tensor(slots, device=logits.device)
        classes = torch.ones(logits.shape[:2], dtype=torch.int64, device=logits.device)
        classes[taken] = 0
        weights = logits.new_tensor([1, model.background_weight])
        label = functional.cross_entropy(logits.mT, classes, weights, reduction="none").mean()
        span, giou = (windows[taken] - true[is_true]).abs().mean(), 1 - _giou(windows[taken], true[is_true]).mean()
        return model.span_weight * span + model.giou_weight * giou + model.label_weight * label


class MomentDetr(_Detr):
    def __init__(self, config: SimpleNamespace, feature_width: int, word_width: int) -> None:
        super().__init__(config, feature_width, word_width)
        model = config.model
        self.saliency, self.decoder.slots = (
            nn.Linear(model.width, 1),
            nn.Parameter(torch.zeros(model.slots, model.width)),
        )
        self.layers = _add_layers(self.decoder, model, model.decoder_layers, "attention", "reading")

    def match(self, clips: Tensor, positions: Tensor, words: Tensor, inputs: dict[str, Tensor]) -> tuple:
        mask = torch.cat([inputs["mask"], inputs["word_mask"]], dim=1)
        positions = functional.pad(positions, (0, 0, 0, words.shape[1]))
        memory, slots = self.encoder(torch.cat([clips, words], dim=1), positions, mask), self.decoder.slots
        states, keys, by_layer = memory.new_zeros(len(memory), *slots.shape), memory + positions, []
        for attention, first_norm, reading, second_norm, feed_forward, third_norm in self.layers:
            states = first_norm(states + attention(states + slots, states + slots, states))
            states = second_norm(states + reading(states + slots, keys, memory, mask))
            states = third_norm(states + feed_forward(states))
            by_layer.append(states)
        states, saliency = self.decoder.norm(torch.stack(by_layer)), self.saliency(memory[:, : clips.shape[1]])[..., 0]
        return self.class_head(states), self.span_head(states).sigmoid(), saliency, 0


class _AnchoredLayer(nn.Module):
    def __init__(self, model: SimpleNamespace, is_first: bool) -> None:
        super().__init__()
        self.heads, self.is_first = model.heads, is_first
        own = ("own_query", "own_query_place", "own_key", "own_key_place", "own_value")
        for name in (*own, "query", "query_focus", "key", "key_place", "value", *["query_place"] * is_first):
            self.add_module(name, nn.Linear(model.width, model.width))
        self.attention, self.reading, self.feed_forward = (
            _Attention(model, False),
            _Attention(model, False),
            _FeedForward(model),
        )
        self.attention_norm, self.reading_norm, self.feed_forward_norm = (nn.LayerNorm(model.width) for _ in range(3))

    def forward(
        self, states: Tensor, place: Tensor, focus: Tensor, memory: Tensor, positions: Tensor, mask: Tensor
    ) -> Tensor:
        query, key = (
            self.own_query(states) + self.own_query_place(place),
            self.own_key(states) + self.own_key_place(place),
        )
        states = self.attention_norm(states + self.attention(query, key, self.own_value(states)))
        query, key, key_place = self.query(states), self.key(memory), self.key_place(positions)
        if self.is_first:
            query, key = query + self.query_place(place), key + key_place
        query, key = (
            torch.cat([part.unflatten(2, (self.heads, -1)) for part in parts], dim=3).flatten(2)
            for parts in ((query, self.query_focus(focus)), (key, key_place))
        )
        states = self.reading_norm(states + self.reading(query, key, self.value(memory), mask))
        return self.feed_forward_norm(states + self.feed_forward(states))


class QdDetr(_Detr):
    def __init__(self, config: SimpleNamespace, feature_width: int, word_width: int) -> None:
        super().__init__(config, feature_width, word_width)
        model, width, decoder = config.model, config.model.width, self.decoder
        self.layers = _add_layers(self, model, model.encoder_layers, "reading")
        self.token, self.token_position = (nn.Parameter(torch.zeros(width)) for _ in range(2))
        self.clip_saliency, self.token_saliency = (nn.Linear(width, width) for _ in range(2))
        decoder.slots = nn.Parameter(torch.zeros(model.slots, 2))
        decoder.anchor_place, decoder.anchor_scale = _Mlp(*[width] * 3), _Mlp(*[width] * 3)
        decoder.anchor_width, decoder.anchor_move = _Mlp(width, width, 1), _Mlp(width, width, width, 2)
        self.steps = [_AnchoredLayer(model, not index) for index in range(model.decoder_layers)]
        for index, step in enumerate(self.steps):
            decoder.add_module(f"layer_{index}", step)

    def match(self, clips: Tensor, positions: Tensor, words: Tensor, inputs: dict[str, Tensor]) -> tuple:
        mask, word_mask, decoder = inputs["mask"], inputs["word_mask"], self.decoder
        memory, saliency = self._encode(clips, positions, mask, words, word_mask)
        # The original also runs its decoder for the negative pairs, and discards the result.
        _, rival = self._encode(clips, positions, mask, words.roll(-1, 0), word_mask.roll(-1, 0))
        anchors = decoder.slots.sigmoid().expand(len(clips), -1, -1)
        states, by_layer = memory.new_zeros(*anchors.shape[:2], memory.shape[2]), []
        for index, step in enumerate(self.steps):
            fixed = anchors.detach() if index else anchors
            code = _sinusoids(fixed, memory.shape[2] // 2).flatten(2)
            focus = code * (decoder.anchor_scale(states) if index else 1) * decoder.anchor_width(states).sigmoid()
            states = step(states, decoder.anchor_place(code), focus / fixed[..., 1:], memory, positions, mask)
            by_layer.append((states, anchors))
            if step is not self.steps[-1]:
                anchors = (decoder.anchor_move(states) + _logit(fixed)).sigmoid()
        states, anchors = map(torch.stack, zip(*by_layer, strict=True))
        states, both_masks = decoder.norm(states), mask.repeat(1, 2)
        logits = (2 * torch.cat([saliency, rival], dim=1)).masked_fill(~both_masks, -1e3)
        logits = logits - logits.amax(1, keepdim=True)
        surprise = (logits.exp().sum(1, keepdim=True) + 1e-6).log() - logits
        levels = torch.arange(1, 12, device=mask.device)[:, None, None]
        reaches = (functional.pad(inputs["grades"], (0, mask.shape[1])) >= levels).to(logits.dtype)
        rank = ((reaches * surprise).sum(2) / (reaches.sum(2) + 1e-6)).sum(0).mean() / 12
        negative = (functional.softplus(rival) * mask).sum(1).mean()
        return self.class_head(states), (self.span_head(states) + _logit(anchors)).sigmoid(), saliency, rank + negative

    def _encode(self, clips: Tensor, positions: Tensor, mask: Tensor, words: Tensor, word_mask: Tensor) -> tuple:
        for reading, first_norm, feed_forward, second_norm in self.layers:
            clips = clips + reading(clips + positions, words, words, word_mask)
            clips = second_norm(clips + feed_forward(first_norm(clips)))
        states, positions = (
            torch.cat([token.expand(len(rest), 1, -1), rest], dim=1)
            for token, rest in ((self.token, clips), (self.token_position, positions))
        )
        memory = self.encoder(states, positions, functional.pad(mask, (1, 0), value=True))
        saliency = (self.clip_saliency(memory[:, 1:]) * self.token_saliency(memory[:, :1])).sum(2)
        return memory[:, 1:], saliency / memory.shape[2] ** 0.5
