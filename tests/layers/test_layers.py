import jax
import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

from vmrjax import layers
from vmrjax.layers.clips import sharpened

KEY = jax.random.key(0)


def test_clips_are_the_means_of_the_valid_steps():
    video = np.array([[1, np.nan, 3, 5, 7, np.nan], [2, 4, 6, np.nan, np.nan, np.nan]])[..., None]
    clips = layers.pool_clips(video, ~np.isnan(video[..., 0]), 2)
    np.testing.assert_allclose(clips[..., 0], [[2, 6], [8 / 3, 16 / 3]], rtol=1e-6)


def test_a_proposal_is_the_maximum_of_its_clips_and_lies_at_its_first_and_last():
    grid, clips = layers.Grid(3), np.array([[[2.0], [1.0], [3.0]]])
    proposals = layers.ProposalMap().apply({}, clips, grid)[..., 0]
    assert grid.unpack(proposals, -1).tolist() == [[[2, 2, 3], [-1, 1, 3], [-1, -1, 3]]]
    np.testing.assert_array_equal(grid.pack(grid.unpack(proposals)), proposals)


@pytest.mark.parametrize("layer", [layers.TemporalCNN(), layers.TemporalAdjacentNetwork()])
def test_a_square_map_is_refused(layer):
    with pytest.raises(AssertionError, match="shape"):
        layer.init(KEY, np.ones((1, 4, 4, 8)), layers.Grid(4))


def test_changes_from_the_mean_ignore_padding_and_the_videos_level_and_scale():
    video = np.random.default_rng(0).normal(size=(1, 6, 3)).astype(np.float32)
    changes, mean = layers.changes_from_mean(5 + 0.1 * video, np.array([[0.25] * 4 + [0, 0]]))
    own = video[:, :4] - video[:, :4].mean(axis=1)
    np.testing.assert_allclose(changes[:, :4], own / own.std(), atol=1e-4)
    np.testing.assert_allclose(mean[:, 0], 5 + 0.1 * video[:, :4].mean(axis=1), rtol=1e-6)


@pytest.mark.parametrize("steps", [1, 5, 20])
def test_sharpening_takes_a_share_of_the_moving_mean_off_and_keeps_the_size_whatever_the_padding(steps):
    video = np.random.default_rng(0).normal(size=(steps, 3)).astype(np.float32)
    expected = video - 0.65 * uniform_filter1d(video, 7, axis=0, mode="nearest")
    expected *= np.linalg.norm(video) / np.linalg.norm(expected)
    padded = np.pad(video, ((0, 4), (0, 0)), constant_values=np.nan)[None]
    found = sharpened(padded, ~np.isnan(padded[..., 0]), 0.65)[0]
    np.testing.assert_allclose(found, np.pad(expected, ((0, 4), (0, 0))), atol=1e-5)
    assert not sharpened(np.zeros_like(padded), ~np.isnan(padded[..., 0]), 0.65).any()
