"""DCM as its authors released it, and DFM with sentence mixup and CLUB."""

import math
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.baseline.weights import named

Videos = dict[str, Tensor]
# For each pair: its video, its query, its labels and its weight.
Pairs = tuple[Tensor, Tensor, Tensor, Tensor]


def position_code(cells: Tensor, clips: int, width: int) -> Tensor:
    angles = 2 * math.pi * (cells.double() + 1) / (clips + 1e-6)
    phases = angles[..., None] / 10_000 ** (4 * torch.arange(width // 4, dtype=torch.float64) / width)
    return torch.stack([phases.sin(), phases.cos()], dim=-1).reshape(len(cells), width)


def distance_correlation(first: Tensor, second: Tensor) -> Tensor:
    def centred_distances(rows: Tensor) -> Tensor:
        norms = rows.square().sum(dim=1)
        squared = torch.addmm(norms[:, None] + norms, rows, rows.T, alpha=-2)
        distances = (squared.clamp(min=0) + 1e-9).sqrt()
        means = distances.mean(dim=0)
        return (distances - means - (means - means.mean())[:, None]).ravel()

    a, b = centred_distances(first), centred_distances(second)
    covariance, first_variance, second_variance = ((x @ y / len(a)).sqrt() for x, y in ((a, b), (a, a), (b, b)))
    return covariance / (first_variance * second_variance + 1e-9).sqrt()


class Disentangling(nn.Module):
    def __init__(self, settings: SimpleNamespace, width: int, clips: int, cells: Tensor) -> None:
        super().__init__()
        self.settings, self.clips = settings, clips
        self.register_buffer("cells", cells)
        self.register_buffer("positions", position_code(cells, clips, width))
        self.content, self.location = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)

    def rows(self, square: Tensor) -> Tensor:
        """The valid cells, as (videos, cells, width)."""
        return square[:, :, self.cells[:, 0], self.cells[:, 1]].mT

    def project(self, square: Tensor, mask: Tensor) -> Videos:
        content = self.content(square) * mask
        return {"content": content, "rows": self.rows(content), "location": self.rows(self.location(square).tanh())}

    def reconstruction(self, location: Tensor) -> Tensor:
        return self.settings.reconstruction_weight * functional.pairwise_distance(location, self.positions).mean()


class Dcm(Disentangling):
    def __init__(self, settings: SimpleNamespace, width: int, clips: int, cells: Tensor) -> None:
        super().__init__(settings, width, clips, cells)
        self.from_query, self.from_content, self.attention_value = (nn.Linear(width, width) for _ in range(3))
        self.attention_query, self.attention_key = (nn.Linear(width, width, bias=False) for _ in range(2))

    def project(self, square: Tensor, mask: Tensor) -> Videos:
        videos = super().project(square, mask)
        return videos | {
            "probes": self.from_content(videos["rows"].relu()),
            "keys": self.attention_key(videos["location"]),
            "effects": self.attention_value(videos["location"]).relu(),
        }

    def pair(self, inputs: dict[str, Tensor], queries: Tensor) -> Pairs:
        labels, negatives = inputs["labels"], self.settings.negative_weight * inputs["dcm.found"]
        return (
            torch.cat([inputs["video_index"], inputs["dcm.video_index"]]),
            queries.repeat(2, 1),
            torch.cat([labels, torch.zeros_like(labels)]),
            torch.cat([torch.ones_like(negatives), negatives]),
        )

    def intervene(self, videos: Videos, index: Tensor, queries: Tensor) -> Tensor:
        probes = self.attention_query(videos["probes"][index] + self.from_query(queries.relu())[:, None])
        effects = videos["effects"][index]
        heads = (
            part.unflatten(2, (self.settings.heads, -1)).transpose(1, 2)
            for part in (probes, videos["keys"][index], effects)
        )
        expected = functional.scaled_dot_product_attention(*heads, dropout_p=self.settings.dropout * self.training)
        change = (expected.transpose(1, 2).flatten(2) + self.settings.location_weight * effects).relu()
        square = change.new_zeros(len(index), change.shape[2], self.clips, self.clips)
        square[:, :, self.cells[:, 0], self.cells[:, 1]] = change.mT
        return videos["content"][index] + square

    def terms(self, videos: Videos, examples: int) -> Tensor:
        content, location = videos["rows"][:examples], videos["location"][:examples]
        return (
            self.reconstruction(location)
            + self.settings.dependence_weight * distance_correlation(content.flatten(0, 1), location.flatten(0, 1))
            + self.settings.frobenius_weight * (content.norm() + location.norm())
        )


class _Estimate(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.hidden = named(nn.Linear(width, hidden), weight="hidden_kernel", bias="hidden_bias")
        self.output = named(nn.Linear(hidden, width), weight="output_kernel", bias="output_bias")

    def forward(self, content: Tensor, frozen: bool) -> Tensor:
        for layer in (self.hidden, self.output):
            weights = (layer.weight.detach(), layer.bias.detach()) if frozen else (layer.weight, layer.bias)
            content = functional.linear(content.relu() if layer is self.output else content, *weights)
        return content


class Dfm(Disentangling):
    def __init__(self, settings: SimpleNamespace, width: int, clips: int, cells: Tensor) -> None:
        super().__init__(settings, width, clips, cells)
        self.decoder_hidden, self.decoder_output = nn.Linear(width, width), nn.Linear(width, width)
        networks = {name: _Estimate(width, settings.estimator_width) for name in ("mean", "log_variance")}
        self.club = nn.ModuleDict({"estimator": nn.ModuleDict(networks)})

    def project(self, square: Tensor, mask: Tensor) -> Videos:
        return super().project(square, mask) | {"entangled": self.rows(square).detach()}

    def pair(self, inputs: dict[str, Tensor], queries: Tensor) -> Pairs:
        own, examples, partners = inputs["examples"], inputs["dfm.examples"], inputs["dfm.partners"]

        def with_mixed(values: Tensor) -> Tensor:
            shares = inputs["dfm.shares"].reshape(-1, *[1] * (values.ndim - 1))
            # Autocast leaves `lerp` alone, and cuDNN's LSTM returns float16.
            values = values.to(shares.dtype)
            return torch.cat([values[own], torch.lerp(values[partners], values[examples], shares)])

        index = inputs["video_index"][torch.cat([own, examples])]
        weights = queries.new_full(index.shape, 1 / (1 + self.settings.rounds))
        return index, with_mixed(queries), with_mixed(inputs["labels"]), weights

    def intervene(self, videos: Videos, index: Tensor, queries: Tensor) -> Tensor:
        return videos["content"][index]

    def terms(self, videos: Videos, examples: int) -> Tensor:
        """The estimator's own loss is among them."""
        content, location = videos["rows"].flatten(0, 1), videos["location"].flatten(0, 1)
        mean, log_variance = self._estimate(content, frozen=True)
        unpaired = location.var(dim=0, correction=0) + (location.mean(dim=0) - mean).square()
        bound = ((unpaired - (location - mean).square()) * (-log_variance).exp()).sum(dim=1).mean() / 2
        mean, log_variance = self._estimate(content.detach(), frozen=False)
        fit = ((location.detach() - mean).square() * (-log_variance).exp() + log_variance).sum(dim=1).mean()
        decoded = self.decoder_output(self.decoder_hidden(videos["rows"]).relu())
        decoder = (videos["entangled"] - decoded).square().sum(dim=2).mean() / 2
        return self.reconstruction(videos["location"]) + self.settings.dependence_weight * (bound + decoder) + fit

    def _estimate(self, content: Tensor, frozen: bool) -> tuple[Tensor, Tensor]:
        estimator = self.club["estimator"]
        return estimator["mean"](content, frozen), estimator["log_variance"](content, frozen).tanh()
