import numpy as np
import pytest

from vmrjax import UserError
from vmrjax.config.settings import DataSettings
from vmrjax.data.text.vocabulary import build_vocabulary, tokenise
from vmrjax.ops.tokens import PADDING, UNKNOWN


@pytest.fixture
def vectors(tmp_path):
    (tmp_path / "v.txt").write_text("door 1 2\nopens 3 4\nwindow 5 6\ncat 7 8\n")
    return tmp_path / "v.txt"


@pytest.fixture
def vocabulary(vectors):
    return build_vocabulary(DataSettings(words=str(vectors)), ["door"], ["door", "a door opens"])


def test_the_two_tokenizers():
    sentence = " A man's dog sits, then runs. "
    assert tokenise(sentence, "whitespace") == ("a", "man's", "dog", "sits,", "then", "runs")
    assert tokenise(sentence, "nltk") == ("a", "man", "'s", "dog", "sits", ",", "then", "runs", ".")


def test_unknown_words_and_padding_have_zero_vectors(vocabulary):
    tokens = vocabulary.encode(["Opens a door."], length=4, word_length=1)
    assert tokens.ids.tolist() == [[3, UNKNOWN, 2, PADDING]]
    assert tokens.vectors.tolist() == [[[3, 4], [0, 0], [1, 2], [0, 0]]]


def test_new_words_follow_the_known_ones(vocabulary, vectors):
    extended = vocabulary.extended(vectors, ["window door cat dog"])
    assert extended.words == ("door", "opens", "cat", "window")
    np.testing.assert_array_equal(extended.vectors, np.float32([[1, 2], [3, 4], [7, 8], [5, 6]]), strict=True)


@pytest.mark.parametrize("other", ["door 1 9\ncat 7 8\n", "dog 1 2 3\n"], ids=["other values", "another width"])
def test_new_words_come_only_from_the_same_vectors(vocabulary, tmp_path, other):
    (tmp_path / "other.txt").write_text(other)
    with pytest.raises(UserError, match="not the word vectors that the model was trained with"):
        vocabulary.extended(tmp_path / "other.txt", ["cat"])
