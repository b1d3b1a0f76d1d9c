import numpy as np
import pytest

from vmrjax import UserError
from vmrjax.data.text.glove import read_vectors


@pytest.mark.parametrize(
    "text",
    [
        "door 1 2\ncafé 3 -4e-1\nother 5 6\n",
        "\ufeffdoor 1 2 \r\n\r\ncafé\t3\t-0.4\r\n",
        "3 2\ndoor 1 2\ncafé 3 -.4\ndoor 9 9",
        "other 5 6\ndoor . . 7 8\ndoor 1 2\ncafé 3 -0.4\n",
    ],
    ids=["plain", "windows", "word2vec header and a repeat", "a name with spaces"],
)
def test_word_vectors(tmp_path, text):
    (tmp_path / "v.txt").write_bytes(text.encode())
    vectors, width = read_vectors(tmp_path / "v.txt", {"door", "café", "absent"})
    assert (width, list(vectors)) == (2, ["door", "café"])
    np.testing.assert_allclose(list(vectors.values()), [[1, 2], [3, -0.4]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no vectors"),
        (b"a 1 2\ndoor 1 2 3\n", "line 2: expected a word and 2 numbers, found 3"),
        (b"a 1 2\ndoor 1 x\n", "line 2: 'x' is not a number"),
        (b"a 1 2\ndoor 1 1e99\n", "line 2: a value is not finite"),
        (b"door 1 2\nlast 1", "line 2: expected a word and 2 numbers, found 1"),
        (b"PK\x03\x04", "an archive"),
        (b"just some words\n", "line 1: 'some' is not a number"),
    ],
)
def test_bad_word_vectors(tmp_path, content, message):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(UserError, match=f"v.txt.*{message}"):
        read_vectors(tmp_path / "v.txt", {"door"})
