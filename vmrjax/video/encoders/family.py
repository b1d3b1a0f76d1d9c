"""What a family of encoders must say: how it prepares pictures and sentences, and what surrounds its blocks."""

import abc
import functools
import json
from collections.abc import Iterable
from typing import Any, ClassVar

import flax.linen as nn
import numpy as np
from jaxtyping import UInt8

from vmrjax._support.errors import UserError
from vmrjax.data.published_encoders import PREPARATION, SETTINGS
from vmrjax.video.encoders.files import first_file
from vmrjax.video.encoders.layers import ACTIVATIONS, Block, Patches, Projection, Tower
from vmrjax.video.encoders.pieces import Tokenizer, read_tokenizer
from vmrjax.video.encoders.weights import Tree, Weights

Picture = UInt8[np.ndarray, "height width 3"]
# A module, and its parameters for each time that it is applied.
Part = tuple[nn.Module, Iterable[Tree]]


class Family(abc.ABC):
    name: ClassVar[str]
    # The first of these that a folder has is read.
    tokenizer_files: ClassVar[tuple[str, ...]]
    # Transformers' defaults, which the files of a model may leave out.
    default_vision: ClassVar[Tower] = Tower()
    default_text: ClassVar[Tower] = Tower()
    default_preparation: ClassVar[dict[str, Any]]
    # The marks that open and close a sentence, and the one that fills the places after it.
    opening: ClassVar[tuple[str, ...]] = ()
    closing: ClassVar[str]
    padding: ClassVar[str]
    reads_left_to_right: ClassVar[bool] = False
    # The weights that take a sentence's state into the shared space.
    sentence_projection: ClassVar[str]
    # Whether the projections around the blocks have biases.
    has_biases: ClassVar[bool] = True
    takes_pictures: ClassVar[bool] = True

    def __init__(self, weights: Weights, settings: dict[str, Any]) -> None:
        self.weights, self.settings = weights, settings
        self._tokenizer_path = first_file(weights.folder, *self.tokenizer_files)
        self.vision, self.text = self._tower("vision", self.default_vision), self._tower("text", self.default_text)
        self.preparation = self.default_preparation | self._own_preparation()

    @property
    @abc.abstractmethod
    def width(self) -> int: ...

    @abc.abstractmethod
    def resized(self, picture: Picture) -> UInt8[np.ndarray, "side side 3"]: ...

    @abc.abstractmethod
    def picture_parts(self) -> list[Part]:
        """Returns the stem, the blocks and the head, which turn resized pictures into vectors."""

    def summary_position(self, token_ids: list[int]) -> int:
        """Returns the position whose state stands for the sentence."""
        return token_ids.index(self.id_of(self.closing)) if self.reads_left_to_right else len(token_ids) - 1

    def fingerprint(self) -> str:
        # Only copies that older releases of transformers saved have these.
        return self.weights.fingerprint(ignored=".position_ids")

    def normalised(self, sentence: str) -> str:
        """Returns the sentence as those of training were written."""
        return sentence.lower()

    def knows(self, letter: str) -> bool:
        """A letter that is spelled in bytes counts as known: even the English SigLIP has learned to read those."""
        return self.tokenizer.id_of("<unk>") not in self.tokenizer.encode(self.normalised(letter))

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        with self.weights.reading():
            return read_tokenizer(self._tokenizer_path)

    def id_of(self, mark: str) -> int:
        if (found := self.tokenizer.id_of(mark)) is None:
            raise UserError(f"{self._tokenizer_path}: this is not a tokenizer of {self.name}. Use the model's own.")
        return found

    def patches(self) -> Patches:
        mean, spread = (tuple(np.broadcast_to(self.preparation[f"image_{name}"], 3)) for name in ("mean", "std"))
        return Patches(self.vision, mean, spread, self.has_biases)

    def picture_blocks(self) -> Part:
        return Block(self.vision), self._layers("vision_model", self.vision)

    def sentence_blocks(self) -> Part:
        return Block(self.text, self.reads_left_to_right), self._layers("text_model", self.text)

    def head(self, tower: Tower, norm: str, projection: str) -> Part:
        params = {"norm": self.weights.tree(norm), "projection": self.weights.tree(projection)}
        return Projection(tower, self.width, self.has_biases), [params]

    def sentence_head(self) -> Part:
        return self.head(self.text, "text_model.final_layer_norm", self.sentence_projection)

    def _layers(self, name: str, tower: Tower) -> Iterable[Tree]:
        return (self.weights.tree(f"{name}.encoder.layers.{layer}") for layer in range(tower.num_hidden_layers))

    def _tower(self, name: str, default: Tower) -> Tower:
        # Where an old config has both keys, transformers follows the first.
        stated = self.settings.get(f"{name}_config_dict") or self.settings.get(f"{name}_config") or {}
        tower = default._replace(**{field: value for field, value in stated.items() if field in Tower._fields})
        if tower.hidden_act not in ACTIVATIONS:
            raise UserError(
                f"{self.weights.folder / SETTINGS}: the activation is '{tower.hidden_act}', "
                f"and only {', '.join(ACTIVATIONS)} are supported."
            )
        return tower

    def _own_preparation(self) -> dict[str, Any]:
        """Returns what the model's image processor was saved with, alone or as a part of its processor."""
        alone, whole = (self.weights.folder / file for file in PREPARATION)
        if whole.is_file() and (stated := json.loads(whole.read_bytes()).get("image_processor")):
            return stated
        return json.loads(alone.read_bytes()) if alone.is_file() else {}
