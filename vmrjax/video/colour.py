"""Gives a frame the colours that an ordinary screen shows: by the right matrix, and tone-mapped if it is HDR.

PyAV's FFmpeg lacks zscale, and swscale takes seconds to prepare each tone mapping, so the table is computed here.
"""

import functools

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation
from jaxtyping import Float, UInt16

from vmrjax.video.filters import looked_up

Colours = Float[np.ndarray, "colours 3"]

# The code points of ITU-T H.273.
UNSPECIFIED = 2
_BT601_MATRICES = (5, 6)
_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_D65 = (0.3127, 0.3290)
# The chromaticities of red, green, blue and white. Those of standard definition pass for BT.709's, as in players.
_BT709 = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65)
_WIDE_GAMUTS: dict[int, tuple[tuple[float, float], ...]] = {
    ColorPrimaries.BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    ColorPrimaries.SMPTE432: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060), _D65),
}
# In cd/m²: paper white (ITU-R BT.2408), and the brightest highlight that is told apart.
_WHITE, _PEAK = 203, 1000
# Light up to this share of white is shown as it is.
_KNEE = 0.5
# Of an ordinary screen (ITU-R BT.1886).
_GAMMA = 2.4
# A Hald picture of level n holds a cube with n² steps a side.
_LEVEL = 8


def converted(frame: av.VideoFrame, pixel_format: str, width: int, height: int, filtering: str | None) -> av.VideoFrame:
    """Returns the frame in RGB, or in limited-range YUV that states its matrix."""
    if _needs_table(frame):
        # Scaling comes first, since a small picture is quicker to look up.
        deep = frame.reformat(width, height, "gbrp16le", _missing_matrix(frame), interpolation=filtering)
        table = _table(frame.color_trc, frame.color_primaries).reshape(_LEVEL**3, _LEVEL**3, 3)
        frame = looked_up(deep, av.VideoFrame.from_ndarray(table, "rgb48le"))
        frame.color_trc, frame.color_primaries = ColorTrc.BT709, ColorPrimaries.BT709
    source = _missing_matrix(frame)
    if av.VideoFormat(pixel_format).is_rgb:
        return frame.reformat(width, height, pixel_format, source, interpolation=filtering)
    exactly = Interpolation[filtering or "BICUBIC"] | Interpolation.ACCURATE_RND
    return frame.reformat(width, height, pixel_format, source, matrix_for(frame), exactly, None, ColorRange.MPEG)


def matrix_for(frame: av.VideoFrame) -> Colorspace:
    """Returns the matrix for a copy in YUV. It is the frame's own where it can be, so that nothing is converted."""
    is_bt601 = frame.colorspace in _BT601_MATRICES or (frame.colorspace == UNSPECIFIED and not _is_hd(frame))
    return Colorspace.ITU601 if is_bt601 else Colorspace.ITU709


def is_corrected(frame: av.VideoFrame) -> bool:
    """Returns whether FFmpeg's plain conversion to RGB would give other colours."""
    return _needs_table(frame) or _missing_matrix(frame) is not None


def _needs_table(frame: av.VideoFrame) -> bool:
    return frame.color_trc in _HDR or frame.color_primaries in _WIDE_GAMUTS


def _is_hd(frame: av.VideoFrame) -> bool:
    return max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576


def _missing_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Returns the matrix that players assume where a file states none, unless it is BT.601, as FFmpeg assumes."""
    if frame.colorspace != UNSPECIFIED or frame.format.is_rgb or len(frame.format.components) < 3:
        return None
    if frame.color_trc in _HDR or frame.color_primaries == ColorPrimaries.BT2020:
        return Colorspace.BT2020
    return Colorspace.ITU709 if _is_hd(frame) else None


@functools.cache
def _table(transfer: int, primaries: int) -> UInt16[np.ndarray, "colours 3"]:
    """Returns the BT.709 colour for each point of the cube, with red changing fastest."""
    signal = np.indices([_LEVEL**2] * 3, np.float32)[::-1].reshape(3, -1).T / (_LEVEL**2 - 1)
    if transfer in _HDR:
        light = (_pq_light(signal) if transfer == ColorTrc.SMPTE2084 else _hlg_light(signal)) / _WHITE
    else:
        light = signal**_GAMMA
    gamut = _WIDE_GAMUTS.get(ColorPrimaries.BT2020 if primaries == UNSPECIFIED else primaries, _BT709)
    light = np.maximum(light @ np.linalg.solve(_to_xyz(_BT709), _to_xyz(gamut)).T, 0)
    light = _tone_mapped(light) if transfer in _HDR else np.minimum(light, 1)
    return np.ascontiguousarray(np.round(light ** (1 / _GAMMA) * 0xFFFF), np.uint16)


def _pq_light(signal: Colours) -> Colours:
    """The EOTF of ITU-R BT.2100, table 4, in cd/m²."""
    root = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_light(signal: Colours) -> Colours:
    """The EOTF of ITU-R BT.2100, table 5, in cd/m² on its reference screen."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return _PEAK * (scene @ [0.2627, 0.6780, 0.0593])[:, None] ** 0.2 * scene


def _tone_mapped(light: Colours) -> Colours:
    """Bends what lies between the knee and the peak into the room under 1. All channels scale alike, so hues stay."""
    brightest = np.maximum(light.max(axis=1, keepdims=True), _KNEE)
    most, room = _PEAK / _WHITE - _KNEE, 1 - _KNEE
    excess = np.minimum(brightest - _KNEE, most)
    return light * (_KNEE + excess / (1 + excess * (1 / room - 1 / most))) / brightest


def _to_xyz(chromaticities: tuple[tuple[float, float], ...]) -> Float[np.ndarray, "3 3"]:
    """The normalised primary matrix of SMPTE RP 177."""
    points = np.array([(x / y, 1, (1 - x - y) / y) for x, y in chromaticities]).T
    return points[:, :3] * np.linalg.solve(points[:, :3], points[:, 3])
