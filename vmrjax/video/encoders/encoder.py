"""Turns pictures and sentences into vectors of one space. Each tower is loaded when it is first needed."""

import functools
import json
import threading
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, UInt8

from vmrjax._support.compilation import WITH_EIGEN, Compiled
from vmrjax._support.errors import UnreadableQueryError, UserError
from vmrjax.data.published_encoders import ENCODERS, PIECES, SETTINGS, short_name
from vmrjax.video.encoders.clip import Clip, XclipText
from vmrjax.video.encoders.family import Family, Part
from vmrjax.video.encoders.files import encoder_folder, no_pictures
from vmrjax.video.encoders.layers import norm
from vmrjax.video.encoders.siglip import Siglip, Siglip2
from vmrjax.video.encoders.weights import Tree, Weights

Stage = Callable[[Any], Any]

_BATCH_ON_CPU, _BATCH_ON_ACCELERATOR = 4, 64
_FAMILIES: dict[str, type[Family]] = {"siglip": Siglip, "clip": Clip, "xclip": XclipText}
# The sizes of the English and the multilingual vocabulary. A config leaves out the former.
_FIRST_SIGLIP_PIECES = (None, 32_000, 250_000)


class Encoder:
    """A model of any family, by its name in `ENCODERS`, its repository or its folder."""

    def __init__(self, encoder: str, may_download: bool = False) -> None:
        self.folder = encoder_folder(encoder, may_download)
        known = short_name(encoder)
        # The name is never a path, since it is recorded in exports.
        self.name = ENCODERS[known].repository if known else self.folder.resolve().name
        self._weights = Weights(self.folder)
        with self._weights.reading():
            self._model = _open_model(self._weights)
        # It is "siglip", "siglip2" or "clip".
        self.family = self._model.name
        self.weights_file = self._weights.path
        self.fingerprint = self._model.fingerprint()
        self.width = self._model.width
        self.batch_size = _BATCH_ON_CPU if jax.default_backend() == "cpu" else _BATCH_ON_ACCELERATOR
        self._loading = threading.Lock()

    @property
    def is_on_accelerator(self) -> bool:
        return self.batch_size != _BATCH_ON_CPU

    def check_takes_pictures(self) -> None:
        if not self._model.takes_pictures:
            raise no_pictures(self.name)

    def resized(self, picture: UInt8[np.ndarray, "height width 3"]) -> UInt8[np.ndarray, "side side 3"]:
        """Returns the square that the model sees. SigLIP squeezes the picture into it, and CLIP crops the middle."""
        self.check_takes_pictures()
        return self._model.resized(picture)

    def encode_pictures(
        self, resized: Sequence[UInt8[np.ndarray, "side side 3"]], is_exact: bool = True
    ) -> Float[np.ndarray, "count width"]:
        """Encodes up to `batch_size` pictures. Unless they must be exact, a CPU does so with 8-bit products."""
        with self._loading:
            stages = self._picture_stages if is_exact or self.is_on_accelerator else self._quantised_stages
        # On a CPU, taking a short batch one by one costs less than padding it.
        if not self.is_on_accelerator and len(resized) < self.batch_size:
            return np.concatenate([self._run(stages, picture[None]) for picture in resized])
        padded = np.stack([*resized, *[resized[0]] * (self.batch_size - len(resized))])
        return self._run(stages, padded)[: len(resized)]

    def pieces(self, sentence: str) -> list[int]:
        """Returns all of a sentence's word pieces, without the marks at its start and end."""
        return self._model.tokenizer.encode(self._model.normalised(sentence).encode(errors="replace").decode())

    @property
    def most_pieces(self) -> int:
        return len(self._positions) - len(self._model.opening) - 1

    def check_knows(self, sentence: str) -> None:
        """Raises if most letters are unknown. Letters are counted, since a run of unknown ones is a single piece."""
        letters = [letter for letter in sentence if letter.isalpha()]
        if letters and 2 * sum(map(self._model.knows, letters)) <= len(letters):
            raise UnreadableQueryError(
                f"{self.name} does not know most of the letters in {sentence[:60]!r}, so no answer could be trusted. "
                "Ask in English, or encode the videos with --encoder=siglip-multilingual."
            )

    def token_ids(self, sentence: str) -> list[int]:
        """Returns the word pieces between their marks, cut or padded to the model's length."""
        model, id_of = self._model, self._model.id_of
        ids = [*map(id_of, model.opening), *self.pieces(sentence)[: self.most_pieces], id_of(model.closing)]
        return ids + [id_of(model.padding)] * (len(self._positions) - len(ids))

    def encode_sentence(self, sentence: str) -> Float[np.ndarray, " width"]:
        """Returns a unit vector. A sentence is always alone in its batch, so that its vector never varies."""
        vector = self._run(self._sentence_stages[-1:], self._states(sentence)[None, -1:])[0]
        return vector / np.linalg.norm(vector)

    def encode_tokens(self, sentence: str) -> Float[np.ndarray, "tokens hidden"]:
        """Returns transformers' `last_hidden_state`, which Moment-DETR's and Lighthouse's text features hold."""
        with self._weights.reading():
            _, (head,) = self._model.sentence_head()
        return np.asarray(norm(self._model.text, "norm").apply({"params": head["norm"]}, self._states(sentence)))

    def _states(self, sentence: str) -> Float[np.ndarray, "tokens hidden"]:
        """Returns the last block's states, up to the one that stands for the sentence."""
        ids = self.token_ids(sentence)
        tokens = self._weights.rows("text_model.embeddings.token_embedding.weight", ids)
        states = self._run(self._sentence_stages[:-1], (tokens + self._positions)[None])[0]
        return states[: self._model.summary_position(ids) + 1]

    @functools.cached_property
    def logit_scale(self) -> float:
        """The factor that turns a cosine into the logit of a match."""
        return float(np.exp(self._weights.tensor("logit_scale")).item())

    @functools.cached_property
    def logit_bias(self) -> float | None:
        """What SigLIP adds to the scaled cosine before its sigmoid, or None for a model that has no such term."""
        return self._weights.tensor("logit_bias").item() if "logit_bias" in self._weights.names else None

    def _run(self, stages: list[Stage], values: Any) -> np.ndarray:
        with self._weights.reading():
            return np.asarray(functools.reduce(lambda values, stage: stage(values), stages, values))

    @functools.cached_property
    def _positions(self) -> Float[np.ndarray, "positions width"]:
        return self._weights.tensor("text_model.embeddings.position_embedding.weight")

    @functools.cached_property
    def _picture_stages(self) -> list[Stage]:
        with self._weights.reading():
            return _stages(self._model.picture_parts())

    @functools.cached_property
    def _quantised_stages(self) -> list[Stage]:
        from vmrjax.video.encoders.quantised import quantised_blocks

        with self._weights.reading():
            stem, (_, layers), head = self._model.picture_parts()
            return [*_stages([stem]), quantised_blocks(self._model.vision, layers), *_stages([head])]

    @functools.cached_property
    def _sentence_stages(self) -> list[Stage]:
        return _stages([self._model.sentence_blocks(), self._model.sentence_head()])


def _open_model(weights: Weights) -> Family:
    settings = json.loads((weights.folder / SETTINGS).read_bytes())
    if (kind := settings.get("model_type")) not in _FAMILIES:
        raise UserError(
            f"{weights.folder / SETTINGS}: the model_type is '{kind}'. Name a folder with both towers of SigLIP, "
            "SigLIP 2 at a fixed resolution (not NaFlex), or CLIP, as transformers saves them."
        )
    # The two generations have one model_type, and only their tokenizers tell them apart.
    pieces = (settings.get("text_config") or {}).get("vocab_size")
    if kind == "siglip" and pieces not in _FIRST_SIGLIP_PIECES and not (weights.folder / PIECES).is_file():
        return Siglip2(weights, settings)
    return _FAMILIES[kind](weights, settings)


def _stages(parts: list[Part]) -> list[Stage]:
    stages: list[Stage] = []
    for module, trees in parts:
        compiled = Compiled(_as_function(module), on_cpu=WITH_EIGEN)
        stages += [
            functools.partial(compiled, jax.device_put(jax.tree.map(np.ascontiguousarray, tree))) for tree in trees
        ]
    return stages


@functools.cache
def _as_function(part: nn.Module) -> Callable[[Tree, Array], Any]:
    """Equal parts give the same function, so JAX traces and compiles it once for all the encoders of a process."""

    def encoder_part(params: Tree, values: Array) -> Any:
        # A TPU's default would round every product to bfloat16. A CPU has only float32.
        with jax.default_matmul_precision("tensorfloat32"):
            return part.apply({"params": params}, values)

    return encoder_part
