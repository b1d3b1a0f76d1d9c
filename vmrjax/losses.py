"""The losses of DCM and DFM as plain array functions, for use in any JAX model.

Each takes rows with any leading axes and an optional mask over them. Masking a row is the same as deleting it.
"""

from vmrjax.kernels.distance_correlation import distance_correlation
from vmrjax.methods.shared.club import club_bound, club_estimator_loss, init_club_estimator, standardised
from vmrjax.methods.shared.losses import decoder_loss, reconstruction_loss

__all__ = [
    "club_bound",
    "club_estimator_loss",
    "decoder_loss",
    "distance_correlation",
    "init_club_estimator",
    "reconstruction_loss",
    "standardised",
]
