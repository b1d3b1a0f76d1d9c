"""Gives a frame the colours that an ordinary screen shows: by the right matrix, and tone-mapped if it is HDR.

PyAV's FFmpeg lacks zscale, and swscale takes seconds to prepare each tone mapping, so it is done in NumPy.
"""

import functools

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation
from jaxtyping import Float, UInt8

# Red, green and blue, linear in light.
Light = Float[np.ndarray, "3 rows width"]

# The code points of ITU-T H.273.
UNSPECIFIED = 2
_RGB_MATRIX, _BT601_MATRICES = 0, (5, 6)
_MATRIX_CODES = {Colorspace.ITU709: 1, Colorspace.ITU601: 6}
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
# What swscale takes for white in 16 bits.
_DEEP_WHITE = 0xFF00
# So many pixels at a time stay in the processor's cache.
_PIXELS_AT_ONCE = 1 << 14


def converted(frame: av.VideoFrame, pixel_format: str, width: int, height: int, filtering: str | None) -> av.VideoFrame:
    """Returns the frame in RGB, or in limited-range YUV that states its matrix."""
    is_rgb, flags = av.VideoFormat(pixel_format).is_rgb, Interpolation[filtering or "BILINEAR"]
    if is_rgb and not is_corrected(frame):
        return frame.reformat(width, height, pixel_format, interpolation=flags)
    flags |= Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    if _needs_mapping(frame):
        # Scaling comes first, since a small picture is quicker to map.
        frame = _in_bt709(frame.reformat(width, height, "gbrp16le", _missing_matrix(frame), interpolation=flags))
    if is_rgb:
        return frame.reformat(width, height, pixel_format, _missing_matrix(frame), interpolation=flags)
    matrix = matrix_for(frame)
    frame = frame.reformat(width, height, pixel_format, _missing_matrix(frame), matrix, flags, None, ColorRange.MPEG)
    # A frame that needed no conversion comes back as untagged as it was.
    frame.colorspace, frame.color_range = _MATRIX_CODES[matrix], ColorRange.MPEG
    return frame


def matrix_for(frame: av.VideoFrame) -> Colorspace:
    """Returns the matrix for a copy in YUV. It is the frame's own where it can be, so that nothing is converted."""
    is_bt601 = frame.colorspace in _BT601_MATRICES or (frame.colorspace == UNSPECIFIED and not _is_hd(frame))
    return Colorspace.ITU601 if is_bt601 else Colorspace.ITU709


def is_corrected(frame: av.VideoFrame) -> bool:
    """Returns whether FFmpeg's plain conversion to RGB would give other colours."""
    return _needs_mapping(frame) or _missing_matrix(frame) is not None


def _needs_mapping(frame: av.VideoFrame) -> bool:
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


def _in_bt709(deep: av.VideoFrame) -> av.VideoFrame:
    shown = av.VideoFrame(deep.width, deep.height, "gbrp")
    shown.colorspace, shown.color_range = _RGB_MATRIX, ColorRange.JPEG
    shown.color_trc, shown.color_primaries = ColorTrc.BT709, ColorPrimaries.BT709
    gamut = _WIDE_GAMUTS.get(ColorPrimaries.BT2020 if deep.color_primaries == UNSPECIFIED else deep.color_primaries)
    narrowing = np.linalg.solve(_to_xyz(_BT709), _to_xyz(gamut or _BT709)).astype(np.float32)
    sources, targets = _channels(deep, "<u2"), _channels(shown, "u1")
    step = max(_PIXELS_AT_ONCE // deep.width, 1)
    for top in range(0, deep.height, step):
        light = _light_of_codes(deep.color_trc).take([channel[top : top + step] for channel in sources])
        if deep.color_trc == ColorTrc.ARIB_STD_B67:
            # HLG's OOTF on its reference screen: ITU-R BT.2100, table 5.
            light *= _PEAK / _WHITE * (0.2627 * light[0] + 0.6780 * light[1] + 0.0593 * light[2]) ** 0.2
        light = np.einsum("ij,j...->i...", narrowing, light)
        light = np.clip(_tone_mapped(light) if deep.color_trc in _HDR else light, 0, 1)
        for target, codes in zip(targets, _codes_of_light().take((light * 0xFFFF).astype(np.uint16)), strict=True):
            target[top : top + step] = codes
    return shown


def _channels(frame: av.VideoFrame, dtype: str) -> list[np.ndarray]:
    """Returns views of the red, green and blue planes."""
    planes = (np.frombuffer(memoryview(plane), dtype) for plane in frame.planes)
    green, blue, red = (plane.reshape(frame.height, -1)[:, : frame.width] for plane in planes)
    return [red, green, blue]


@functools.cache
def _light_of_codes(transfer: int) -> Float[np.ndarray, " 65536"]:
    """White is 1. The curves are those of ITU-R BT.2100, tables 4 and 5, and HLG's gives the light of the scene."""
    signal = np.minimum(np.arange(1 << 16) / _DEEP_WHITE, 1)
    if transfer == ColorTrc.SMPTE2084:
        root = signal ** (1 / 78.84375)
        light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610) * 10_000 / _WHITE
    elif transfer == ColorTrc.ARIB_STD_B67:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        light = signal**_GAMMA
    return light.astype(np.float32)


@functools.cache
def _codes_of_light() -> UInt8[np.ndarray, " 65536"]:
    return np.round(255 * np.linspace(0, 1, 1 << 16) ** (1 / _GAMMA)).astype(np.uint8)


def _tone_mapped(light: Light) -> Light:
    """Bends what lies between the knee and the peak into the room under 1. All channels scale alike, so hues stay."""
    brightest = np.maximum(light.max(axis=0), _KNEE)
    most, room = _PEAK / _WHITE - _KNEE, 1 - _KNEE
    excess = np.minimum(brightest - _KNEE, most)
    return light * ((_KNEE + excess / (1 + excess * (1 / room - 1 / most))) / brightest)


def _to_xyz(chromaticities: tuple[tuple[float, float], ...]) -> Float[np.ndarray, "3 3"]:
    """The normalised primary matrix of SMPTE RP 177."""
    points = np.array([(x / y, 1, (1 - x - y) / y) for x, y in chromaticities]).T
    return points[:, :3] * np.linalg.solve(points[:, :3], points[:, 3])
