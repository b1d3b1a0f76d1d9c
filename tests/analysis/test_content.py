"""The probe of a network's content, on vectors of which the truth is known."""

import dataclasses

import numpy as np
import pytest
from tiny import TinyModel, example

from vmrjax._support.sharding import make_mesh
from vmrjax.analysis.audits.content import probe_content
from vmrjax.inference.network import CompiledNetwork, Network
from vmrjax.inference.predictor import Content, Predictor
from vmrjax.inference.windowed import Windowed
from vmrjax.models.inputs.windows import Windows
from vmrjax.ops.grid import Grid

ACTIONS = ("opens", "closes", "eats", "sits")
PLACES = Grid(6).edges / 6
EXAMPLES = [example(f"someone {ACTIONS[index % 4]}", name=f"video{index // 2}", seed=index) for index in range(400)]


@dataclasses.dataclass(frozen=True, eq=False)
class MadeUp(Predictor):
    tells: str

    def content(self, asked):
        random = np.random.default_rng(list(asked.video.read().view(np.uint32)[0]))
        vectors = random.normal(0, 1e-3, (len(PLACES), 8))
        if self.tells == "middle":
            vectors[:, 0] += PLACES.mean(axis=1)
        elif self.tells == "middle, but not linearly":
            vectors[:, :2] += np.c_[np.cos(12 * PLACES.mean(axis=1)), np.sin(12 * PLACES.mean(axis=1))]
            vectors[:, 2:4] += np.c_[np.cos(7 * PLACES.mean(axis=1)), np.sin(7 * PLACES.mean(axis=1))]
        elif self.tells == "length":
            vectors[:, :1] += np.diff(PLACES)
        elif self.tells == "action":
            vectors[:, ACTIONS.index(asked.sentence.split()[1])] += 1
        return asked, Content(vectors, PLACES)


@pytest.mark.parametrize("tells", ["nothing", "middle", "middle, but not linearly", "length", "action"])
def test_it_finds_what_the_vectors_hold_and_nothing_else(tells):
    found = probe_content(MadeUp(tells), EXAMPLES)
    assert found.middle > 90 if "middle" in tells else found.middle < 3
    # A cell at the video's edge is short, so the middle tells some of the length.
    assert found.length > 90 if tells == "length" else found.length < (60 if "middle" in tells else 3)
    assert found.action == pytest.approx(100 if tells == "action" else 50, abs=6)


def test_there_is_nothing_to_say_without_cells_or_of_a_few_videos():
    assert probe_content(Predictor(), EXAMPLES) is probe_content(MadeUp("middle"), EXAMPLES[:8]) is None


@pytest.mark.parametrize(("name", "cells"), [("cmi+dcm", 36), ("robust", 9)])
def test_a_network_gives_each_real_cell_and_its_place(name, cells):
    tiny = TinyModel(name)
    network = Network(
        CompiledNetwork(tiny.model, make_mesh(), 1), tiny.params, lambda _: tiny.vocabulary, tiny.pad_shapes, 4
    )
    _, (vectors, places) = network.content(tiny.examples[0])
    assert (len(vectors), len(np.unique(places, axis=0)), places.min(), places.max()) == (cells, cells, 0, 1)
    seen, _ = Windowed(network, Windows(10), 0.5, 1).content(example(span=(21, 24), rows=30))
    assert (seen.video.duration, seen.spans[0][0] + seen.video.offset) == (10, 21)
    assert 0 <= seen.spans[0][0] < seen.spans[0][1] <= 10
