"""The `Retriever`: searches videos with a sentence, zero-shot or with a trained model, whose module it gives."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool

from vmrjax._support.errors import UserError
from vmrjax.config.loading import build_model, for_search
from vmrjax.inference.footage import Footage
from vmrjax.inference.predictor import ScoreMap
from vmrjax.inference.queries import check_sentence
from vmrjax.inference.searching import Searcher
from vmrjax.models.inputs.examples import Example
from vmrjax.ops.tokens import LONGEST_WORD, PADDING, Tokens

if TYPE_CHECKING:
    from vmrjax.inference.network import Network
    from vmrjax.models.base.model import Model, Params


class Retriever(Searcher):
    """What `load` returns: it encodes videos and searches them. Threads can share it."""

    @functools.cached_property
    def module(self) -> "Model":
        """The Flax module, as `models.create` gives it. Its time steps last as long as the run's."""
        return self._network_model.clone(seconds_per_step=self._seconds_per_row)

    @property
    def variables(self) -> "dict[str, Params]":
        """The trained weights, for `module.apply`."""
        return {"params": self._network.params}

    def encode_words(self, sentences: str | Sequence[str]) -> tuple[Tokens, Bool[np.ndarray, "sentences words"]]:
        """Returns `words` and `word_mask` for `module.apply`, as the run reads these sentences."""
        if not (sentences := [sentences] if isinstance(sentences, str) else list(sentences)):
            raise UserError("There is no sentence to encode.")
        for sentence in sentences:
            check_sentence(sentence)
        vocabulary = self._network.vocabulary_for(sentences)
        longest = max(len(vocabulary.split(sentence)) for sentence in sentences)
        words = vocabulary.encode(sentences, longest, LONGEST_WORD)
        return words, words.ids != PADDING

    def score_map(
        self, video: Footage, sentence: str, *, seconds_per_row: float | None = None, duration: float | None = None
    ) -> ScoreMap:
        """Returns the network's score of each proposal in the whole video, by first and last clip. The rest is NaN."""
        check_sentence(sentence)
        network, encoded = self._network, self.encode_video(video, seconds_per_row=seconds_per_row, duration=duration)
        self._check(encoded.name, encoded.features.shape[1], encoded.origin, warns=False)
        if (scores := network.score_map(Example(encoded.as_video(), sentence, ()))) is None:
            raise UserError("This model scores no map of proposals. Its `module` gives the logits that it has.")
        return scores

    @functools.cached_property
    def _network_model(self) -> "Model":
        from vmrjax.models.base.model import Model

        saved = self._saved
        model = saved and build_model(for_search(saved.run.settings), saved.vocabulary)
        if not isinstance(model, Model):
            name = saved.run.settings.model.name if saved else "Zero-shot search"
            raise UserError(f"{name} has no network, and so no module, variables or score map. Use `search`.")
        return model

    @functools.cached_property
    def _network(self) -> "Network":
        from vmrjax.inference.assembly import network_for_search

        model = self._network_model
        assert self._saved is not None
        return network_for_search(model, self._saved, self._encoders)
