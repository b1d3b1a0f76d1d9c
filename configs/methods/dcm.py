"""DCM (Yang et al., SIGIR 2021): a causal intervention on location, and counterfactual negatives."""

from ml_collections import ConfigDict

from vmrjax.config import disentangling_settings


def apply(config: ConfigDict) -> None:
    config.model.equations = "released"
    config.dcm = disentangling_settings(dependence="dcor", reconstruction_weight=1.0, dependence_weight=1e-3)
    config.dcm.update(
        intervention=True,
        heads=4,
        dropout=0.1,
        location_weight=1.0,
        negatives="batch",
        negative_weight=1.0,
        frobenius_weight=1e-5,
    )
