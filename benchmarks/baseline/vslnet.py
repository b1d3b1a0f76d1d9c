"""VSLNet with its LSTM predictor, padded to each batch's longest video, sentence and word."""

from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baseline.weights import named

_FILTERS = {1: 10, 2: 20, 3: 30, 4: 40}
_CONVOLUTIONS = 4


def _masked(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, -1e30)


class _Embedding(nn.Module):
    def __init__(self, model: SimpleNamespace, word_width: int) -> None:
        super().__init__()
        self.drop = nn.Dropout(model.dropout)
        self.unknown_word = nn.Parameter(torch.zeros(1, word_width))
        self.table = named(nn.Embedding(model.alphabet_rows, model.character_width, 0), weight="characters")
        self.filters = [nn.Conv1d(model.character_width, channels, size) for size, channels in _FILTERS.items()]
        for size, layer in zip(_FILTERS, self.filters, strict=True):
            names = {"weight": f"character_kernel_{size}", "bias": f"character_bias_{size}"}
            self.add_module(f"filter_{size}", named(layer, **names))
        self.projection = nn.Linear(word_width + sum(_FILTERS.values()), model.width)

    def forward(self, words: Tensor, ids: Tensor, characters: Tensor) -> Tensor:
        letters = self.drop(self.table(characters) * (characters != 0)[..., None]).flatten(0, 1).mT
        maxima = [layer(letters).relu().amax(dim=2).unflatten(0, ids.shape) for layer in self.filters]
        vectors = self.drop(torch.where(ids[..., None] == 1, self.unknown_word, words))
        return self.projection(torch.cat([vectors, *maxima], dim=2))


class _Encoder(nn.Module):
    def __init__(self, model: SimpleNamespace) -> None:
        super().__init__()
        width, self.heads, self.drop = model.width, model.heads, nn.Dropout(model.dropout)
        self.positions = nn.Parameter(torch.zeros(model.max_positions, width))
        self.layers = []
        for index in range(_CONVOLUTIONS):
            depthwise = nn.Conv1d(width, width, 7, padding=3, groups=width, bias=False)
            layers = nn.LayerNorm(width, 1e-6), named(depthwise, weight=f"depthwise_{index}"), nn.Linear(width, width)
            for name, layer in zip(("norm", "depthwise", "pointwise"), layers, strict=True):
                self.add_module(f"{name}_{index}", layer)
            self.layers.append(layers)
        self.attention_norm, self.output_norm = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        values = values + self.positions[: values.shape[1]]
        for norm, depthwise, pointwise in self.layers:
            values = values + self.drop(pointwise(depthwise(norm(values).mT).mT).relu())
        normed = self.drop(self.attention_norm(values))
        heads = (
            layer(normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(*heads, mask[:, None, None], self.drop.p * self.training)
        values = values + self.drop(attended.transpose(1, 2).flatten(2))
        return values + self.drop(self.output(self.drop(self.output_norm(values))))


class _Attention(nn.Module):
    def __init__(self, model: SimpleNamespace) -> None:
        super().__init__()
        width, self.drop = model.width, nn.Dropout(model.dropout)
        self.on_clip, self.on_word, self.on_product, self.pooling = (
            nn.Parameter(torch.zeros(width, 1)) for _ in range(4)
        )
        self.fusion, self.with_sentence = nn.Linear(4 * width, width), nn.Linear(2 * width, width)

    def forward(self, clips: Tensor, clip_mask: Tensor, words: Tensor, word_mask: Tensor) -> Tensor:
        some_clips, some_words = self.drop(clips), self.drop(words)
        similarity = some_clips @ self.on_clip + (some_words @ self.on_word).mT
        similarity = similarity + (some_clips * self.on_product.T) @ some_words.mT
        over_words = _masked(similarity, word_mask[:, None]).softmax(dim=2)
        over_clips = _masked(similarity, clip_mask[..., None]).softmax(dim=1)
        attended, related = over_words @ words, over_words @ (over_clips.mT @ clips)
        fused = self.fusion(torch.cat([clips, attended, clips * attended, clips * related], dim=2))
        sentence = _masked(words @ self.pooling, word_mask[..., None]).softmax(dim=1).mT @ words
        return self.with_sentence(torch.cat([fused, sentence.expand_as(fused)], dim=2))


class VslNet(nn.Module):
    def __init__(self, config: SimpleNamespace, feature_width: int, word_width: int) -> None:
        super().__init__()
        self.settings = model = config.model
        width, self.drop = model.width, nn.Dropout(model.dropout)
        self.embedding, self.encoder, self.attention = _Embedding(model, word_width), _Encoder(model), _Attention(model)
        self.clip_projection, self.highlight = nn.Linear(feature_width, width), nn.Linear(width, 1)
        self.start_lstm, self.end_lstm = (nn.LSTM(width, width, batch_first=True) for _ in range(2))
        self.start_hidden, self.end_hidden = (nn.Linear(2 * width, width) for _ in range(2))
        self.start_logit, self.end_logit = (nn.Linear(width, 1) for _ in range(2))

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The loss, and the logits of the start."""
        mask, word_mask = inputs["mask"], inputs["ids"] != 0
        clips = self.encoder(self.clip_projection(self.drop(inputs["rows"])), mask)
        words = self.encoder(self.embedding(inputs["words"], inputs["ids"], inputs["characters"]), word_mask)
        fused = self.attention(clips, mask, words, word_mask)
        highlight = self.highlight(fused)[..., 0]
        fused = fused * (highlight.sigmoid() * mask)[..., None]
        starting = self.start_lstm(fused)[0]
        ending = self.end_lstm(starting)[0]
        start = _masked(self.start_logit(self.start_hidden(torch.cat([starting, fused], dim=2)).relu())[..., 0], mask)
        end = _masked(self.end_logit(self.end_hidden(torch.cat([ending, fused], dim=2)).relu())[..., 0], mask)
        labels = inputs["highlight"].to(highlight.dtype)
        per_clip = functional.binary_cross_entropy_with_logits(highlight, labels, (1 + labels) * mask, reduction="sum")
        boundaries = functional.cross_entropy(start, inputs["start"]) + functional.cross_entropy(end, inputs["end"])
        return boundaries + self.settings.highlight_weight * per_clip / mask.sum(), start
