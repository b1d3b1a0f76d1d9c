"""Gives a saved model the words or the text features of sentences that it was not trained with."""

from collections.abc import Mapping
from typing import Any

from vmrjax._support.downloads import vector_file
from vmrjax._support.errors import MachineError, UserError, first_few
from vmrjax.config.settings import DataSettings
from vmrjax.data.dataset import Dataset
from vmrjax.data.encoders import Encoders
from vmrjax.data.text.sentences import stored_and_new, with_sentences, with_text_features
from vmrjax.data.text.vocabulary import ENCODED, LEARNED, Vocabulary


def with_new_vectors(
    kept: Vocabulary, dataset: Dataset, data: DataSettings, overrides: Mapping[str, Any]
) -> Vocabulary:
    """Reads text features only if they are named anew, since the run's own may give these ids to other sentences."""
    if not kept.is_precomputed:
        raise UserError("--config.data.text_features: this model was trained without them, and cannot read them.")
    if overrides.get("data.words"):
        raise UserError("--config.data.words: this model reads --config.data.text_features instead.")
    if overrides.get("data.text_features"):
        return with_text_features(kept, data, dataset.sentences(), tests_only="train" not in dataset.splits)
    known, new = stored_and_new(kept, dataset.sentences())
    if new:
        raise UserError(
            f"The model was trained on precomputed text features, and has none for {len(new):,} of these sentences: "
            f"{first_few([f'{sentence!r:.80}' for sentence in new], 3)}. Name theirs in --config.data.text_features."
        )
    return known


def with_new_words(
    kept: Vocabulary, more: Vocabulary | None, dataset: Dataset, data: DataSettings, insist: bool
) -> Vocabulary:
    """Adds the dataset's words from the vector file if it is at hand, and otherwise from `more`, an export's copy."""
    sentences = dataset.sentences()
    if (kept.is_learned, bool(kept.encoder)) != (data.words == LEARNED, data.words == ENCODED):
        raise UserError("--config.data.words: a model keeps to the kind of words that it was trained with.")
    if kept.encoder:
        return with_sentences(kept, Encoders(data.encoder).of(None), sentences)
    try:
        return kept if kept.is_learned else kept.extended(vector_file(data.words), sentences)
    except UserError as error:
        if insist or isinstance(error, MachineError):
            raise
        words = dict.fromkeys(word for sentence in sentences for word in kept.split(sentence))
        if more:
            return kept.with_words_of(more, words)
        if new := [word for word in words if not kept.knows(word) and word.isalnum()]:
            raise UserError(
                f"The model keeps no vectors for {first_few(new)}, so it needs the file that it was trained with, in "
                f"--config.data.words. {error}"
            ) from None
        return kept
