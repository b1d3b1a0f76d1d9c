"""DCM (Yang et al., SIGIR 2021): a causal intervention on location, and counterfactual negatives."""

from ml_collections import ConfigDict


def apply(config: ConfigDict) -> None:
    config.dcm = ConfigDict(
        {
            "heads": 4,
            "dropout": 0.1,
            "location_weight": 1.0,  # η
            "negatives": "batch",
            "negative_weight": 1.0,
            "reconstruction_weight": 1.0,  # λ₁
            "dependence_weight": 1e-3,  # λ₂
            "frobenius_weight": 1e-5,
        }
    )
