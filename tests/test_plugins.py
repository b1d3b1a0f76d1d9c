import json

import jax
import numpy as np
import pytest
from tiny import TinyModel, code_block, read_lines

from vmrjax import UserError, extend, load_config, models, prepare
from vmrjax.config.loading import build_model, preset
from vmrjax.methods.dcm import Dcm
from vmrjax.models.base import registry


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    def forget_plugins():
        monkeypatch.setattr(registry, "_REGISTERED", {kind: {} for kind in registry._REGISTERED})

    forget_plugins()
    return forget_plugins


def test_the_documented_plugin_trains_and_never_runs_unasked(cli, tmp_path, forget):
    source = code_block("docs/how-to/add-a-backbone.md", "class Cosine")
    assert len(source.splitlines()) < 40
    plugin, workdir = tmp_path / "mine.py", tmp_path / "run"
    plugin.write_text(source)
    flags = ["--config.train.steps=150", "--config.sparse.weight=0.01", "--config.model.temperature=0.2", "--json"]
    trained = cli("train", f"--plugin={plugin}", "--config=toy:cosine+sparse", f"--workdir={workdir}", *flags)
    line = read_lines(workdir / "train.jsonl")[-1]
    assert line["loss"] == pytest.approx(line["bce"] + 0.01 * line["sparsity"])
    assert "cosine" in cli("list", f"--plugin={plugin}").out
    forget()
    assert cli("evaluate", f"--workdir={workdir}").refused("'cosine'", "--plugin=FILE")
    assert json.loads(cli("evaluate", f"--workdir={workdir}", f"--plugin={plugin}", "--json").out) == json.loads(
        trained.out
    )


def test_the_documented_backbone_without_a_map_trains_evaluates_audits_exports_and_searches(cli, tmp_path, forget):
    plugin, workdir, export = tmp_path / "pointer.py", tmp_path / "run", tmp_path / "export"
    plugin.write_text(code_block("docs/how-to/add-a-backbone.md", "class Pointer"))

    def succeeded(command, *flags):
        forget()
        finished = cli(command, f"--plugin={plugin}", *flags)
        assert finished.status == 0, finished.err
        return json.loads(finished.out) if "--json" in flags else None

    trained = succeeded("train", "--config=toy:pointer", f"--workdir={workdir}", "--config.train.steps=300", "--json")
    # Here the habits of the training set point to the wrong place, so the hits come from watching.
    assert trained["test_ood"]["R@1,IoU=0.5"] > 50
    assert succeeded("evaluate", f"--workdir={workdir}", "--json") == trained
    succeeded("audit", f"--model={workdir}", f"--out={tmp_path / 'audit'}")
    assert "watches the video" in (tmp_path / "audit" / "index.html").read_text()
    succeeded("export", f"--workdir={workdir}", f"--out={export}")

    example = prepare(load_config("toy:pointer")).splits["test_iid"].examples[0]
    np.save(tmp_path / "video.npy", example.video.read())
    asked = [f"--video={tmp_path / 'video.npy'}", "--seconds_per_row=1", f"--query={example.sentence}"]
    found = succeeded("predict", f"--model={export}", *asked, "--json")
    expected = read_lines(workdir / "predictions" / "test_iid.jsonl")[0]
    np.testing.assert_allclose(found["moments"][0], expected["moments"][0], atol=1e-3)


def test_a_plugin_states_its_ranges_and_what_changes_by_dataset(cli, tmp_path):
    (tmp_path / "pointer.py").write_text(code_block("docs/how-to/add-a-backbone.md", "class Pointer"))
    train = ["train", f"--plugin={tmp_path / 'pointer.py'}", "--config=toy:pointer", f"--workdir={tmp_path / 'run'}"]
    assert cli(*train, "--config.model.clips=0").refused("--config.model.clips=0", "1 or more")
    charades, tacos = load_config("charades_cd:pointer"), load_config("tacos:pointer")
    assert (charades.model.clips, tacos.model.clips, tacos.train.learning_rate) == (32, 128, 3e-3)


def test_a_subclass_of_a_built_in_method_inherits_its_settings():
    class Gentler(Dcm):
        softness: float = 0.5

    extend.register("gentler", Gentler)
    method = build_model(preset("toy:cmi+gentler").overridden({"gentler.heads": 2})).methods["gentler"]
    assert (method.softness, method.heads, method.dependence, method.equations) == (0.5, 2, "dcor", "released")


@pytest.mark.parametrize(("name", "part"), [("tcn", Dcm), ("train", Dcm), ("a+b", Dcm), ("mine", dict)])
def test_a_bad_registration(name, part):
    with pytest.raises(UserError, match="register"):
        extend.register(name, part)


def test_a_method_without_a_hook_and_a_backbone_without_its_required_methods_are_refused():
    class Idle(extend.Method):
        def losses(self, logits, targets):
            return {}

    class Half(extend.Backbone):
        def match(self, cells, queries):
            return cells.values

    with pytest.raises(UserError, match=r"would do nothing. Override one of draw, .*loss"):
        extend.register("idle", Idle)
    with pytest.raises(UserError, match="Half lacks decode, encode_queries, encode_videos, loss"):
        extend.register("half", Half)


@pytest.mark.parametrize("backbone", ["tcn", "cmi+dfm", "tan", "blind_tan"])
def test_the_product_of_experts_fits_every_map_backbone(backbone):
    source = code_block("docs/tutorials/your-own-method.md", "class ProductOfExperts")
    assert len(source.splitlines()) <= 30
    exec(source, {})
    outcome, params = TinyModel(f"{backbone}+experts").shapes()
    assert {"bce", "expert"} <= outcome.terms.keys()
    assert params["methods_experts"]


def test_the_expert_learns_where_moments_lie_and_changes_the_logits_in_training_alone():
    exec(code_block("docs/tutorials/your-own-method.md", "class ProductOfExperts"), {})
    plain, joined = (models.create(name, width=8, clips=4, text_layers=1) for name in ("cmi", "cmi+experts"))
    inputs = np.ones((2, 4, 3)), np.ones((2, 4), bool), np.ones((2, 1, 3)), np.ones((2, 1), bool)

    def loss(model, variables):
        return model.apply(variables, *inputs, np.tile([0, 0.5], (2, 1)), method="loss")

    def train(variables, _):
        slopes = jax.grad(lambda own: loss(joined, own)[0])(variables)["params"]["methods_experts"]
        expert = jax.tree.map(lambda value, slope: value - slope, variables["params"]["methods_experts"], slopes)
        return {"params": variables["params"] | {"methods_experts": expert}}, None

    @jax.jit
    def compare():
        variables = jax.lax.scan(train, joined.init(jax.random.key(0), *inputs), length=200)[0]
        return [(model.apply(variables, *inputs), loss(model, variables)[1]["bce"]) for model in (plain, joined)]

    (logits, alone), (same_logits, with_expert) = compare()
    np.testing.assert_array_equal(logits, same_logits)
    assert with_expert < alone / 2


def test_a_method_that_only_draws_on_the_host_is_refused_on_arrays():
    class Drawing(extend.Method):
        def draw(self, draft, random):
            return {}

    extend.register("drawing", Drawing)
    with pytest.raises(UserError, match="Drawing draws on the host"):
        models.create("cmi+drawing").init(jax.random.key(0), *[np.ones((1, 2, 3)), np.ones((1, 2), bool)] * 2)


def test_a_fault_in_a_plugin_is_named_by_its_line(cli, tmp_path):
    (tmp_path / "mine.py").write_text("\nundefined\n")
    assert cli("list", f"--plugin={tmp_path / 'mine.py'}").refused("mine.py, line 2", "NameError")
