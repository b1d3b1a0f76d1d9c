import numpy as np

from benchmarks import speech
from vmrjax.video.speech import spans


def test_the_tutorials_are_measured_and_fitted(reference, tmp_path):
    """With the stand-in for the sentence encoder, so these are not the published figures."""
    groups = speech.tutorials(reference / "data", tmp_path, "val", 12)
    assert [(len(group.library.videos), len(group.questions)) for group in groups] == [(11, 12)]
    for row in speech.accuracy(groups).splitlines()[1:3]:
        assert float(row.split()[3]) > 40
    weights = speech.fit(groups, has_meaning=False)
    assert np.array(weights.logit)[[spans.SIGNS.index("cosine"), spans.SIGNS.index("bm25")]].argmax() == 1
    assert len(weights.evidence) == len(spans.WORDS_ALONE.evidence)
