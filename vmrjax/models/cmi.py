"""CMI, DCM's second backbone. Its authors released no code for it, so this is the paper's equation 6."""

import flax.linen as nn
import jax.numpy as jnp

from vmrjax._support.ranges import Odd
from vmrjax.layers.basic import Dense, torch_uniform
from vmrjax.layers.proposals import same_cells
from vmrjax.layers.text import Text
from vmrjax.models.base.backbone import Cells
from vmrjax.models.base.map_backbone import Logits, MapBackbone
from vmrjax.ops.precision import at_least_float32


class Cmi(MapBackbone):
    """CMI (DCM, equation 6): one linear 3×3 convolution, then the product and the sum with the query."""

    kernel: Odd = 3  # The side of the convolution.

    def project(self, proposals: Cells) -> Cells:
        return proposals

    @nn.compact
    def match(self, proposals: Cells, queries: Text) -> Logits:
        """Returns wᵀW₁[q̄ ⊙ u ; q̄ + u] (equation 6), where u = φ(v) is one convolution with no activation.

        All of that is linear in v. So each query folds φ into a kernel with a single output channel, and u is never
        formed: the same logits for 1/width of the work.
        """
        width, size = self.width, self.kernel
        initialise = torch_uniform(size * size * width)
        kernel = self.param("context_kernel", initialise, (size, size, width, width))
        bias = self.param("context_bias", initialise, (width,))
        mixing = self.param("mixing_kernel", torch_uniform(2 * width), (2 * width, width))
        on_product, on_sum = jnp.split(mixing @ self.param("logit_kernel", torch_uniform(width), (width, 1))[:, 0], 2)

        query = Dense(width, use_bias=False, name="query_projection")(queries.values[:, 0])
        on_context = query * on_product + on_sum
        folded = jnp.einsum("qo,tio->qit", on_context, kernel.reshape(-1, width, width))
        by_tap = jnp.pad(at_least_float32(proposals.values @ folded), ((0, 0), (0, 1), (0, 0)))
        logits = by_tap[:, same_cells(proposals.grid, size).neighbours, jnp.arange(size * size)].sum(axis=-1)
        return logits + (on_context @ bias + query @ on_sum)[:, None]
