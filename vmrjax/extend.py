"""Everything that a backbone or a method of your own needs. `docs/how-to/add-a-backbone.md` shows one of each."""

from vmrjax._support.ranges import BelowOne, Count, NotNegative, Odd, Positive, Proportion, Range
from vmrjax.layers.dropout import dropout
from vmrjax.layers.text import Text, WordVectors
from vmrjax.methods.base.method import Method, Pairing
from vmrjax.models.base.backbone import Backbone, Cells, Decoded, Term
from vmrjax.models.base.configurable import ACTIVITYNET, EVERY_DATASET
from vmrjax.models.base.map_backbone import MapBackbone
from vmrjax.models.base.prior import Prior
from vmrjax.models.base.registry import register
from vmrjax.models.inputs.arrays import ArrayDraft
from vmrjax.models.inputs.batches import Batch, Draft, PadShapes
from vmrjax.models.inputs.examples import Example, Video
from vmrjax.ops.tokens import Tokens

__all__ = [
    "ACTIVITYNET",
    "EVERY_DATASET",
    "ArrayDraft",
    "Backbone",
    "Batch",
    "BelowOne",
    "Cells",
    "Count",
    "Decoded",
    "Draft",
    "Example",
    "MapBackbone",
    "Method",
    "NotNegative",
    "Odd",
    "PadShapes",
    "Pairing",
    "Positive",
    "Prior",
    "Proportion",
    "Range",
    "Term",
    "Text",
    "Tokens",
    "Video",
    "WordVectors",
    "dropout",
    "register",
]
