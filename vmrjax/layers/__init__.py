"""The pieces of 2D-TAN, DCM and DFM as Flax modules and functions, for a model of your own.

Proposals are packed: an array has an entry for each one, and none for the map's empty triangle. A `Grid` says where
they lie, and unpacks them.
"""

from vmrjax.layers.basic import normalise, position_code
from vmrjax.layers.clips import changes_from_mean, pool_clips
from vmrjax.layers.deconfounding import Disentangler, Intervention, PaperIntervention
from vmrjax.layers.mixup import mix, mixed_labels, sentence_mixup, word_mixup
from vmrjax.layers.proposals import ProposalMap, TemporalAdjacentNetwork, TemporalCNN
from vmrjax.layers.text import SentenceEncoder, Text
from vmrjax.ops.grid import Grid

__all__ = [
    "Disentangler",
    "Grid",
    "Intervention",
    "PaperIntervention",
    "ProposalMap",
    "SentenceEncoder",
    "TemporalAdjacentNetwork",
    "TemporalCNN",
    "Text",
    "changes_from_mean",
    "mix",
    "mixed_labels",
    "normalise",
    "pool_clips",
    "position_code",
    "sentence_mixup",
    "word_mixup",
]
