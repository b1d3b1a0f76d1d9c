"""What DCM and DFM share: each proposal is split into content and location, which are trained to be independent."""

from typing import Annotated, ClassVar, Literal

import chex
import flax.linen as nn
import numpy as np
from jaxtyping import Array, Shaped

from vmrjax._support.errors import UserError
from vmrjax._support.ranges import NOT_NEGATIVE, Count, NotNegative
from vmrjax.layers.basic import check_position_width
from vmrjax.layers.deconfounding import Disentangler
from vmrjax.losses.club import Estimator, club_bound, club_estimator_loss, init_club_estimator, standardised
from vmrjax.losses.disentangling import reconstruction_loss
from vmrjax.methods.base.method import ESTIMATOR, Method
from vmrjax.models.base.backbone import Backbone, Cells, Term
from vmrjax.models.base.configurable import EVERY_DATASET, FROM_THE_RUN, Presets
from vmrjax.ops.kernels.distance_correlation import best_product, distance_correlation


class Disentangling(Method):
    width: Annotated[int, FROM_THE_RUN] = 512
    precision: Annotated[str, FROM_THE_RUN] = "float32"
    disentangle: bool = True  # Whether each proposal is split into content and location.
    # Whether the content's layer starts as the identity. A random one slows the learning of a backbone without it.
    identity_start: bool = False
    # Whether the location's gradient stops at the proposals. Its loss is over ten times the retrieval loss.
    detach_location: bool = False
    reconstruction_weight: NotNegative = 1.0  # The papers' λ₁.
    dependence: Literal["dcor", "club", "none"] = "dcor"  # The measure of dependence between content and location.
    dependence_weight: NotNegative = 1e-3  # The papers' λ₂.
    # On how many of a batch's proposals the dependence is measured. 0 is all. A few hundred make a narrow DCM much
    # quicker.
    dependence_cells: Annotated[int, NOT_NEGATIVE] = 0
    estimator_width: Count = 256  # The width of CLUB's two networks.
    # Whether CLUB reads standardised vectors. If not, a model can lower it by shrinking them, and hide nothing.
    standardise: bool = False

    # At ten times a narrow model's rate, CLUB's estimator does not settle, and reads a third of the bound.
    presets: ClassVar[Presets] = {EVERY_DATASET: {"train.estimator_limit": 5e-3}}

    def setup(self) -> None:
        self.disentangler = Disentangler(self.width, self.bounds_location, self.identity_start, self.detach_location)
        nn.share_scope(self, self.disentangler)
        self.club = _ClubEstimator(self.width, self.estimator_width)

    @property
    def bounds_location(self) -> bool:
        return True

    def check(self, backbone: Backbone) -> None:
        if not backbone.uses_video:
            raise UserError("the backbone never sees the video, so it has no content to tell from location")
        if self.disentangle and type(backbone).positions is Backbone.positions:
            raise UserError("it has no code for position to tell from content. Pass --config.dfm.disentangle=false")
        if self.replaces_projection:
            check_position_width(self.width)

    def terms(self, encoded: Cells, backbone: Backbone) -> dict[str, Term]:
        if not self.disentangle:
            return {}
        content, location, mask = encoded.values, encoded.extras["location"], encoded.mask
        chex.assert_equal_shape([content, location])
        chex.assert_shape(mask, content.shape[:2])
        reconstruction = reconstruction_loss(location, backbone.positions(encoded), mask)
        terms = {"reconstruction": Term(reconstruction, self.reconstruction_weight)}
        content, location, mask = map(self._sampled, (content, location, mask))
        if self.dependence == "dcor":
            dependence = distance_correlation(content, location, mask, product=best_product(self.precision))
            terms["dcor"] = Term(dependence, self.dependence_weight)
        elif self.dependence == "club":
            estimator = self.club()
            if self.standardise:
                content, location = standardised(content, mask), standardised(location, mask)
            terms["club"] = Term(club_bound(estimator, content, location, mask), self.dependence_weight)
            terms["club_estimator"] = Term(club_estimator_loss(estimator, content, location, mask), fits_estimator=True)
        return terms

    def _sampled(self, values: Shaped[Array, "videos proposals *width"]) -> Shaped[Array, "*rows"]:
        """Takes the same places of every batch, whose videos are shuffled already."""
        videos, each = values.shape[:2]
        if not 0 < self.dependence_cells < videos * each:
            return values
        chosen = np.sort(np.random.default_rng(0).permutation(videos * each)[: self.dependence_cells])
        return values[np.divmod(chosen, each)]


class _ClubEstimator(nn.Module):
    width: int
    hidden: int

    @nn.compact
    def __call__(self) -> Estimator:
        return self.param(ESTIMATOR, init_club_estimator, self.width, self.width, self.hidden)
