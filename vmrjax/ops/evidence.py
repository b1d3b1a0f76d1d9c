"""The evidence for a moment in a video's frame-text similarity, in units of the video's own spread.

Each row gives evidence for or against lying in the moment. A span's logit is the sum over its rows, plus its scan
statistic, a prior on its length, and terms for its ends on cuts, or for its variety and its hump. Nothing depends on
where it lies.
`docs/how-to/search-videos.md` gives the reasons, and `benchmarks/decoder.py` shows what each part adds.

These functions take NumPy or JAX arrays, since `robust` starts from the same logits. Its stored weights therefore
depend on every constant here.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

# The median of the prior on an action's length, and its scale in log seconds.
TYPICAL_SECONDS, SPREAD = 8.0, 0.28
LEAST_SPREAD = 1e-6
_LEAST_DISTANCE = 0.01
# A step from row to row of twice the video's usual distance is as likely a cut as not. These are in its log.
_CUT_PACE, _CUT_SLOPE = 0.7, 5
# Rows that are filled in between key frames hardly move, so the usual step is shorter, and a cut stands out further.
_CUT_PACE_BY_KEY_FRAMES = 2.1
# In standard deviations of the video's similarity.
_USUAL_CONTRAST, _LEAST_CONTRAST, _LEAST_NOISE = 2.0, 0.5, 0.05
# Keeps the scan statistic of the whole video finite.
_LEAST_OUTSIDE = 0.01
# The prior is Student's t in log seconds, so that strong evidence can overrule it.
_DEGREES_OF_FREEDOM = 3
# A span's spread grows by about this much with the log of its length, which is the prior's to weigh.
_SPREAD_BY_LENGTH = 0.3
# In variances of the whole shot. Before a fixed camera, any change at all is many times that.
_MOST_VARIANCE = 2


class Weights(NamedTuple):
    # What a row gains, in units of the similarity's noise, for being unlike the video's mean, and for changing fast.
    oddity: float = 0.6
    motion: float = 1.0
    # The share of the next row in a row's similarity: a picture shows an action best once it is under way.
    lead: float = 0.6
    # A row's evidence turns from against to for around this share of the way from the video's mean to its peak.
    midpoint: float = 0.6
    steepness: float = 3.0
    threshold: float = 0.28
    # That way counts as this power of the peak's height, since in a long video other scenes rise high by chance.
    reach: float = 0.65
    # It is at most this many times the noise, so that a scene that is clearly lower is not taken in.
    most_noises: float = 10.0
    # A row that lies more than this many times the noise below the peak counts against, by `gap` for each further
    # one. Two occurrences thus stay apart where something clearly different lies between them.
    gap_noises: float = 10.0
    gap: float = 0.3
    # The weight of a second's evidence, which grows with this power of the peak's height over the noise.
    gain: float = 0.14
    clarity: float = 1.3
    # The weight of the scan statistic, which decides where no scene stands out clearly.
    scan: float = 0.35
    # The logit for each end of a span that lies on a cut. The video's own ends get none, or position would count.
    cut: float = 1.3
    # The weight of how much the picture changes inside a span.
    variety: float = 0.0
    # The weight of a similarity that rises towards a span's middle and falls again, as an action's does.
    hump: float = 0.0


# Inside one shot, a span's variety says more than its odd or fast rows do, and what looks like a cut is none.
ACTION = Weights(oddity=0, motion=0, cut=0, gain=0.07, scan=0.5, variety=7, hump=2)


class Cues(NamedTuple):
    """What a video's rows say without the query."""

    # How unlike the video's mean each row is, standardised.
    oddity: Float[Any, "batch rows"]
    # The log of how fast the rows change there, against the video's usual pace. Cuts do not count.
    motion: Float[Any, "batch rows"]
    # The probability that a shot begins at the row, and that one ends with it. The video's own ends are cuts.
    opens: Float[Any, "batch rows"]
    closes: Float[Any, "batch rows"]


def cues_of(
    directions: Float[Any, "batch rows width"], mask: Bool[Any, "batch rows"], from_key_frames: bool = False
) -> Cues:
    """Returns the cues of videos, from their rows at unit length. Padding follows the rows."""
    xp = directions.__array_namespace__()
    goes_on = xp.pad(mask[:, 1:], ((0, 0), (0, 1)))
    steps = xp.log(xp.linalg.norm(xp.roll(directions, -1, axis=1) - directions, axis=2) + _LEAST_DISTANCE)
    pace = steps - xp.nanmedian(xp.where(goes_on | ~goes_on[:, :1], steps, xp.nan), axis=1, keepdims=True)
    cut_pace = _CUT_PACE_BY_KEY_FRAMES if from_key_frames else _CUT_PACE
    closes = xp.where(goes_on, _sigmoid(_CUT_SLOPE * (pace - cut_pace)), 1)
    within_shots = xp.clip(pace, -1, 1) * (1 - closes)
    motion = (within_shots + xp.roll(within_shots, 1, axis=1)) / 2
    total = xp.einsum("br,brw->bw", xp.astype(mask, directions.dtype), directions)
    typical = xp.einsum("brw,bw->br", directions, total)
    oddity = -_standardised(typical / xp.sum(mask, axis=1, keepdims=True), mask, _LEAST_DISTANCE**2)
    return Cues(oddity, motion, xp.roll(closes, 1, axis=1), closes)


class Likeness(NamedTuple):
    """How much each row looks like the moment, in standard deviations from the video's mean."""

    curve: Float[Any, "batch rows"]
    # The curve smoothed over three rows, so that one odd frame makes no peak.
    smooth: Float[Any, "batch rows"]
    # The mean step from row to row within shots.
    noise: Float[Any, "batch 1"]


def likeness_of(
    cosines: Float[Any, "batch rows"], cues: Cues, mask: Bool[Any, "batch rows"], weights: Weights
) -> Likeness:
    xp = cosines.__array_namespace__()

    def ahead(values: Any) -> Any:
        return (1 - cues.closes) * (xp.roll(values, -1, axis=1) - values)

    def behind(values: Any) -> Any:
        return (1 - cues.opens) * (xp.roll(values, 1, axis=1) - values)

    standard = _standardised(cosines, mask, LEAST_SPREAD)
    noise = _mean(xp.abs(ahead(standard)), mask) + _LEAST_NOISE
    curve = standard + noise * (weights.oddity * cues.oddity + weights.motion * cues.motion)
    curve = curve - _mean(curve, mask)
    return Likeness(curve + weights.lead * ahead(curve), curve + (ahead(curve) + behind(curve)) / 4, noise)


def row_evidence(likeness: Likeness, free: Bool[Any, "batch rows"], weights: Weights) -> Float[Any, "batch rows"]:
    """Returns each row's log odds, for each second, of lying in the moment around the highest of the `free` rows."""
    xp = likeness.curve.__array_namespace__()
    peak = xp.max(xp.where(free, likeness.smooth, -xp.inf), axis=1, keepdims=True)
    contrast = xp.maximum(peak, _LEAST_CONTRAST)
    way = xp.minimum(
        _USUAL_CONTRAST * (contrast / _USUAL_CONTRAST) ** weights.reach, weights.most_noises * likeness.noise
    )
    height = 1 + (likeness.curve - peak) / way
    matches = _sigmoid(weights.steepness * (height - weights.midpoint))
    against = weights.gap * xp.maximum((peak - likeness.curve) / likeness.noise - weights.gap_noises, 0)
    return weights.gain * (contrast / likeness.noise) ** weights.clarity * (matches - weights.threshold - against)


def end_logits(
    cues: Cues, mask: Bool[Any, "batch rows"], weights: Weights
) -> tuple[Float[Any, "batch rows"], Float[Any, "batch rows"]]:
    """Returns the logits for a span's opening at each row, and for its closing there."""
    xp = cues.opens.__array_namespace__()
    rows = xp.arange(mask.shape[1])
    is_last = rows == xp.sum(mask, axis=1, keepdims=True) - 1
    return xp.where(rows == 0, 0, weights.cut * cues.opens), xp.where(is_last, 0, weights.cut * cues.closes)


def scan_curve(likeness: Likeness, mask: Bool[Any, "batch rows"], weights: Weights) -> Float[Any, "batch rows"]:
    """Returns the values whose sum over a span `scan_statistic` takes."""
    return weights.scan * _standardised(likeness.curve, mask, LEAST_SPREAD)


def scan_statistic(totals: Float[Any, "*spans"], lengths: Any, rows: Any, row_seconds: Any) -> Float[Any, "*spans"]:
    """Returns how far the sum over so many of a video's `rows` exceeds chance. A second counts as one row at most."""
    xp = totals.__array_namespace__()
    variance = lengths * (xp.maximum(1 - lengths / rows, 0) + _LEAST_OUTSIDE)
    return totals * (xp.minimum(row_seconds, 1) / variance) ** 0.5


def variety(variances: Float[Any, "*spans"], whole: Any, lengths: Any) -> Float[Any, "*spans"]:
    """Returns how far the rows of spans spread, as a share of the `whole` shot's spread. An action moves things."""
    xp = variances.__array_namespace__()
    spread = xp.clip(variances / (whole + LEAST_SPREAD**2), 0, _MOST_VARIANCE) ** 0.5
    return spread - _SPREAD_BY_LENGTH * xp.log(lengths)


def length_prior(seconds: Float[Any, "*shape"], typical: float, spread: float) -> Float[Any, "*shape"]:
    """Returns the log density of a moment's length, but for a constant. If `typical` is 0, there is no prior."""
    xp = seconds.__array_namespace__()
    if not typical:
        return xp.zeros_like(seconds)
    return -(_DEGREES_OF_FREEDOM + 1) / 2 * xp.log1p((xp.log(seconds / typical) / spread) ** 2 / _DEGREES_OF_FREEDOM)


def _mean(values: Float[Any, "batch rows"], mask: Bool[Any, "batch rows"]) -> Float[Any, "batch 1"]:
    xp = values.__array_namespace__()
    return xp.sum(xp.where(mask, values, 0), axis=1, keepdims=True) / xp.sum(mask, axis=1, keepdims=True)


def _standardised(
    values: Float[Any, "batch rows"], mask: Bool[Any, "batch rows"], least_spread: float
) -> Float[Any, "batch rows"]:
    centred = values - _mean(values, mask)
    return centred / (_mean(centred**2, mask) + least_spread**2) ** 0.5


def _sigmoid(values: Float[Any, "*shape"]) -> Float[Any, "*shape"]:
    return (1 + values.__array_namespace__().tanh(values / 2)) / 2
