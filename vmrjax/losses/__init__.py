"""Every loss of DCM and DFM as a plain array function, for use in any JAX model.

All but `contrastive_loss` take an optional mask. Masking an entry is the same as deleting it.
"""

from vmrjax.losses.club import club_bound, club_estimator_loss, init_club_estimator, standardised
from vmrjax.losses.disentangling import decoder_loss, frobenius_norm, reconstruction_loss
from vmrjax.losses.matching import (
    contrastive_loss,
    counterfactual_loss,
    mixup_loss,
    proposal_labels,
    proposal_loss,
    ranking_loss,
)
from vmrjax.ops.kernels.distance_correlation import distance_correlation

__all__ = [
    "club_bound",
    "club_estimator_loss",
    "contrastive_loss",
    "counterfactual_loss",
    "decoder_loss",
    "distance_correlation",
    "frobenius_norm",
    "init_club_estimator",
    "mixup_loss",
    "proposal_labels",
    "proposal_loss",
    "ranking_loss",
    "reconstruction_loss",
    "standardised",
]
