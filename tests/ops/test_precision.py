"""Every product of a lowered program has the precision that was asked for. On a CPU, no result would show it."""

import collections
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import NETWORKS, TinyModel
from videos import plain

import vmrjax
from vmrjax._support.compilation import Compiled
from vmrjax._support.sharding import make_mesh
from vmrjax.extend import Method, Term
from vmrjax.models.base.model import Model
from vmrjax.training.step import Step, initial_state, make_optimiser, train_step
from vmrjax.video.encoders.encoder import Encoder

EXACT = {"HIGHEST"}
# The gradients of both paths, of the LSTM and of distance correlation are written out.
QUICK = [("tcn+dcm", "direct", "float32"), ("tcn", "winograd", "float32")]


def cases():
    for name in NETWORKS:
        paths = ("direct", "winograd") if name.startswith(("tcn", "tan", "blind_tan")) else (None,)
        for path in paths:
            for precision in ("float32", "tf32", "bfloat16"):
                marks = [] if (name, path, precision) in QUICK else [pytest.mark.slow]
                yield pytest.param(name, path, precision, marks=marks)


def lowered(traced):
    return traced.lower(lowering_platforms=("cuda",)).as_text()


def products(program):
    """How many products and convolutions have each kind, type and precision."""
    found = collections.Counter()
    for line in program.splitlines():
        if kind := re.search(r"stablehlo\.(dot_general|dot|convolution)\b", line):
            operand = re.search(r": \(tensor<(?:[\d?]+x)*(\w+)>", line)[1]
            found[kind[1], operand, *set(re.findall("DEFAULT|HIGHEST|HIGH", line) or ["DEFAULT"])] += 1
    return found


def precisions(program):
    return {precision for _, _, precision in products(program)}


def prepared(name, path, precision="float32"):
    settings = {"model.precision": precision} | ({"model.convolution": path} if path else {})
    tiny = TinyModel(name, settings | ({"model.layers": 2} if "tan" in name else {}))
    optimiser = make_optimiser(tiny.config.train, 10)
    start = jax.jit(lambda batch: initial_state(tiny.model, optimiser, 0, batch)).trace(tiny.batch)
    return tiny, optimiser, start.out_info


@pytest.mark.parametrize(("name", "path", "precision"), list(cases()))
def test_the_whole_step(name, path, precision):
    tiny, optimiser, state = prepared(name, path, precision)
    step = Step(tiny.model, optimiser, 0, make_mesh()).whole.jitted
    program = lowered(step.trace(state, tiny.batch, np.uint32(0)))
    found = products(program)
    assert found
    # Winograd's products, layer norms and distances are always exact.
    allowed = {"HIGH", "HIGHEST"} if precision == "tf32" else {"HIGHEST"}
    assert {level for _, _, level in found} <= allowed, found
    if path == "direct":
        expected = {"float32": ("f32", "HIGHEST"), "tf32": ("f32", "HIGH"), "bfloat16": ("bf16", "HIGHEST")}
        taps = f"{tiny.model.backbone.kernel**2 * tiny.model.backbone.width}x"
        convolutions = products("\n".join(line for line in program.splitlines() if taps in line))
        assert {(operand, level) for _, operand, level in convolutions} == {expected[precision]}
    assert ("dot_general", "f32", "HIGH") in found or precision != "tf32"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "path"), [("tcn+dcm", "direct"), ("vslnet", None)])
def test_every_other_way_to_run_a_model(name, path):
    tiny, optimiser, state = prepared(name, path)
    model, batch, seed = tiny.model, tiny.batch, np.uint32(0)
    step = Step(model, optimiser, 0, make_mesh())
    first_microbatch = step._first.jitted.trace(state, batch, seed)
    stacked = jax.tree.map(lambda array: jax.ShapeDtypeStruct((1, *array.shape), array.dtype), (state, batch))

    def answer(params, batch):
        cells = model.run(params, Model.encode_videos, batch.videos)
        return model.run(params, Model.answer, cells, batch.video_index, batch.tokens, 5)

    # A user's own default does not reach the model.
    with jax.default_matmul_precision("bfloat16"):
        programs = {
            "first microbatch": first_microbatch,
            "next microbatch": step._next.jitted.trace(state, first_microbatch.out_info, batch, seed, seed),
            "jit": jax.jit(lambda *both: train_step(model, optimiser, *both, 0)).trace(state, batch),
            "answer": jax.jit(answer).trace(state.params, batch),
        }
        texts = {use: lowered(traced) for use, traced in programs.items()}
        mapped = jax.pmap(lambda *both: train_step(model, optimiser, *both, 0, "devices"), "devices")
        texts["pmap"] = mapped.lower(*stacked).as_text()
    assert {use: precisions(text) for use, text in texts.items()} == dict.fromkeys(texts, EXACT)


def test_weights_that_are_computed_at_the_start():
    class Squared(Method):
        def terms(self, cells, backbone):
            return {"size": Term(self.matrix.sum(), 1.0)}

        def setup(self):
            self.matrix = self.param("matrix", lambda key: jnp.linalg.matrix_power(jax.random.normal(key, (2, 2)), 2))

    tiny = TinyModel("cmi")
    tiny.model = tiny.model.clone(methods={"squared": Squared()})
    optimiser, batch = make_optimiser(tiny.config.train, 1), tiny.make_batch(tiny.examples)
    start = jax.jit(lambda seed: initial_state(tiny.model, optimiser, seed, batch))
    assert precisions(start.lower(np.uint32(0)).as_text()) == EXACT


@pytest.mark.slow
def test_an_export(files, tmp_path):
    vmrjax.train(files.config("tcn+dcm", {"train.steps": 1, "model.precision": "tf32"}), tmp_path / "run")
    exported = vmrjax.export(tmp_path / "run", tmp_path / "export", stablehlo=True) / "model.stablehlo"
    assert precisions(jax.export.deserialize(bytearray(exported.read_bytes())).mlir_module()) == EXACT


def test_the_encoder_never_falls_to_bfloat16(tiny_encoder, monkeypatch):
    programs, compile_it = [], Compiled._compile
    monkeypatch.setattr(Compiled, "_compile", lambda self, one: programs.append(one.as_text()) or compile_it(self, one))
    encoder = Encoder(tiny_encoder)
    encoder.encode_pictures([encoder.resized(plain("red"))])
    encoder.encode_sentence("red")
    assert precisions("\n".join(programs)) - EXACT == {"HIGH"}
