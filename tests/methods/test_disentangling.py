"""The settings that keep DCM and DFM from harming their backbone, and the stored runs that lack them."""

import jax
import numpy as np
import pytest
from tiny import TinyModel

from vmrjax import layers
from vmrjax.config.loading import preset, with_defaults
from vmrjax.inference.record import RunRecord
from vmrjax.storage.migrations.runs import record_of

GENTLE = {"dcm.identity_start": True, "dcm.detach_location": True, "dcm.gated": True, "dcm.frobenius_weight": 0.0}


@pytest.mark.parametrize("is_detached", [False, True])
def test_a_detached_location_trains_its_own_layer_and_not_the_proposals(is_detached):
    layer, proposals = layers.Disentangler(4, detach_location=is_detached), np.ones((1, 3, 4), np.float32)
    variables = layer.init(jax.random.key(0), proposals)
    own, shared = jax.grad(lambda *both: layer.apply(*both)[1].sum(), (0, 1))(variables, proposals)
    assert own["params"]["location"]["kernel"].all()
    assert shared.any() != is_detached


def test_a_gated_dcm_starts_as_its_backbone_and_fully_open_is_the_released_one():
    def logits(tiny):
        return tiny.outcome().outputs[""]

    gated, plain, released = TinyModel("cmi+dcm", GENTLE), TinyModel("cmi"), TinyModel("cmi+dcm")
    plain.params = {"backbone": gated.params["backbone"]}
    np.testing.assert_allclose(logits(gated), logits(plain), atol=1e-6)

    released.params = gated.params
    gated.params = gated.params | {"methods_dcm": gated.params["methods_dcm"] | {"gate": np.float32(1)}}
    opened = gated.outcome()
    np.testing.assert_allclose(opened.outputs[""], logits(released), atol=1e-6)
    assert opened.terms["gate"] == 1
    assert not np.allclose(opened.outputs[""], logits(plain), atol=1e-3)


def test_only_dfm_on_a_map_model_of_ones_own_data_detaches_its_location():
    names = "custom:tan+dfm", "custom:cmi+dfm", "custom:vslnet+dfm", "charades_cd:tan+dfm", "custom:tan"
    assert [preset(name).of_parts.get("dfm.detach_location") for name in names] == [True, True, False, False, None]


@pytest.mark.parametrize("method", ["dcm", "dfm"])
def test_a_run_of_format_2_keeps_the_papers_values_and_its_command_resumes_it(method):
    today = preset(f"custom:cmi+{method}")
    papers = {name: value for name, value in preset(f"charades_cd:cmi+{method}").flat().items() if method in name}
    added = [f"{method}.{name}" for name in ("identity_start", "detach_location", "gated")]
    added += (of_maps := ["model.centre", "model.feature_dropout", "model.ranking_weight"])
    assert all(today.flat()[name] for name in of_maps)
    papers |= {name: preset("charades_cd:cmi").flat()[name] for name in of_maps}
    config = {name: value for name, value in (today.flat() | papers).items() if name not in added}
    run = record_of({"format": 2, "fingerprints": {}, "run": RunRecord(today, {}, 5).stored_facts()}, config)
    assert run.settings == today.overridden(papers) == with_defaults(today, run.kept_defaults)
    assert not any(run.settings.of_parts.get(name) for name in added)
