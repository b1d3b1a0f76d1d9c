"""TCN, CMI and 2D-TAN on a dense (batch, channels, start, end) map, with DCM or DFM."""

from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baseline.methods import Dcm, Dfm
from benchmarks.baseline.weights import named

Inputs = dict[str, Tensor]


def valid_cells(clips: int, sparse: bool) -> Tensor:
    start, end = torch.meshgrid(torch.arange(clips), torch.arange(1, clips + 1), indexing="ij")
    stride = 2 ** torch.log2((end - start).clamp(min=16) / 16).ceil().long() if sparse else 1
    return (start < end) & (start % stride == 0) & (end % stride == 0)


class MapModel(nn.Module):
    def __init__(self, config: SimpleNamespace, feature_width: int, word_width: int) -> None:
        super().__init__()
        self.settings = model = config.model
        width = model.width
        self.register_buffer("mask", valid_cells(model.clips, model.sparse))
        self.register_buffer("cells", self.mask.nonzero())
        lengths = self.cells[:, 1] - self.cells[:, 0] + 1
        self.lengths = lengths.unique().tolist()
        self.register_buffer("by_length", self.cells[lengths.argsort(stable=True)])
        self.clip_projection = nn.Conv1d(feature_width, width, 1)
        self.sentence = nn.LSTM(word_width, width, model.text_layers, batch_first=True)
        self.query_projection = nn.Linear(width, width, bias=model.backbone != "cmi")
        self.method = None
        if model.methods:
            (name,) = model.methods
            self.method = {"dcm": Dcm, "dfm": Dfm}[name](getattr(config, name), width, model.clips, self.cells)
        elif model.backbone != "cmi":
            self.cell_projection = nn.Conv2d(width, width, 1)

    def encode_videos(self, rows: Tensor) -> Tensor:
        """Each length is one pooling of the length before it, and all are written into the map at once."""
        clips = functional.avg_pool1d(self.clip_projection(rows.mT).relu(), rows.shape[1] // self.settings.clips)
        levels, step = [clips], 1
        for shorter, length in zip(self.lengths, self.lengths[1:], strict=False):
            doubles, step = length - shorter > step, length - shorter
            levels.append(functional.max_pool1d(levels[-1], *((3, 2) if doubles else (2, 1))))
        square = clips.new_zeros(*clips.shape[:2], *self.mask.shape)
        square[:, :, self.by_length[:, 0], self.by_length[:, 1]] = torch.cat(levels, dim=2)
        return square

    def encode_queries(self, words: Tensor, lengths: Tensor) -> Tensor:
        return self.sentence(words)[0][torch.arange(len(words), device=words.device), lengths - 1]

    def project(self, square: Tensor) -> dict[str, Tensor]:
        if self.method:
            return self.method.project(square, self.mask)
        return {"content": square if self.settings.backbone == "cmi" else self.cell_projection(square)}

    def logits(self, videos: dict[str, Tensor], index: Tensor, queries: Tensor) -> Tensor:
        cells = self.method.intervene(videos, index, queries) if self.method else videos["content"][index]
        return self.match(cells, self.query_projection(queries)[:, :, None, None])

    def match(self, cells: Tensor, query: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The loss, and the logits of every pairing, the queries' own videos first."""
        videos = self.project(self.encode_videos(inputs["rows"]))
        queries = self.encode_queries(inputs["words"], inputs["lengths"])
        index, labels = inputs["video_index"], inputs["labels"]
        weights = labels.new_ones(len(index))
        loss = self.method.terms(videos, len(inputs["examples"])) if self.method else 0
        if self.method:
            index, queries, labels, weights = self.method.pair(inputs, queries)
        logits = self.logits(videos, index, queries)
        per_cell = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none") * self.mask
        return loss + per_cell.sum(dim=(1, 2)) @ weights / (len(self.cells) * len(inputs["examples"])), logits

    def answer(self, inputs: Inputs, count: int = 5) -> Tensor:
        """The best spans of clips after NMS, for the whole batch at once."""
        videos = self.project(self.encode_videos(inputs["rows"]))
        logits = self.logits(videos, inputs["video_index"], self.encode_queries(inputs["words"], inputs["lengths"]))
        starts, ends = self.cells[:, 0], self.cells[:, 1] + 1
        overlap = torch.minimum(ends[:, None], ends) - torch.maximum(starts[:, None], starts)
        clashes = overlap / (torch.maximum(ends[:, None], ends) - torch.minimum(starts[:, None], starts))
        scores, kept = logits[:, starts, ends - 1], []
        for _ in range(count):
            kept.append(scores.argmax(dim=1))
            scores = scores.masked_fill(clashes[kept[-1]] > self.settings.nms, -torch.inf)
        return torch.stack([starts, ends], dim=1)[torch.stack(kept, dim=1)]

    def add_convolutions(self, paddings: list[int]) -> list[nn.Conv2d]:
        width, kernel = self.settings.width, self.settings.kernel
        layers = [nn.Conv2d(width, width, kernel, padding=padding) for padding in paddings]
        for index, layer in enumerate(layers):
            self.add_module(f"convolution_{index}", layer)
        return layers


class Tcn(MapModel):
    def __init__(self, config: SimpleNamespace, *widths: int) -> None:
        super().__init__(config, *widths)
        model = config.model
        self.layers = self.add_convolutions([model.kernel // 2] * model.layers)
        self.residual = nn.Conv2d(model.width, model.width, 1)
        self.logit = nn.Conv2d(model.width, 1, 1, bias=False)

    def match(self, cells: Tensor, query: Tensor) -> Tensor:
        hidden = fused = functional.normalize(query * cells) * self.mask
        for layer in self.layers:
            hidden = layer(hidden).relu() * self.mask
        return self.logit(hidden + self.residual(fused).relu())[:, 0]


class Cmi(MapModel):
    def __init__(self, config: SimpleNamespace, *widths: int) -> None:
        super().__init__(config, *widths)
        width, kernel = config.model.width, config.model.kernel
        context = nn.Conv2d(width, width, kernel, padding=kernel // 2)
        self.context = named(context, weight="context_kernel", bias="context_bias")
        self.mixing = named(nn.Conv2d(2 * width, width, 1, bias=False), weight="mixing_kernel")
        self.logit = named(nn.Conv2d(width, 1, 1, bias=False), weight="logit_kernel")

    def match(self, cells: Tensor, query: Tensor) -> Tensor:
        context = self.context(cells * self.mask)
        return self.logit(self.mixing(torch.cat([query * context, query + context], dim=1)))[:, 0]


class Tan(MapModel):
    def __init__(self, config: SimpleNamespace, *widths: int) -> None:
        super().__init__(config, *widths)
        model = config.model
        self.layers = self.add_convolutions([model.layers * (model.kernel // 2)] + [0] * (model.layers - 1))
        self.logit = nn.Conv2d(model.width, 1, 1)
        mask, window = self.mask[None, None].float(), torch.ones(1, 1, model.kernel, model.kernel)
        for index, layer in enumerate(self.layers):
            counts = functional.conv2d(mask, window, padding=layer.padding).round()
            mask = (counts > 0).float()
            self.register_buffer(f"scale_{index}", mask.double() * model.gain / counts.clamp(min=1))

    def match(self, cells: Tensor, query: Tensor) -> Tensor:
        hidden = functional.normalize(query * cells) * self.mask
        for index, layer in enumerate(self.layers):
            hidden = layer(hidden).relu() * getattr(self, f"scale_{index}")
        return self.logit(hidden)[:, 0]
