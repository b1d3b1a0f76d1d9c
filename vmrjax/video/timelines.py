"""Writes moments as a timeline that opens in a video editor: in OpenTimelineIO's format, or as a CMX 3600 list."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import opentimelineio as otio
from opentimelineio.opentime import RationalTime, TimeRange

from vmrjax._support.errors import UserError
from vmrjax._support.printing import printable
from vmrjax.data.encoded import EncodedVideo
from vmrjax.inference.answers import Match, strength_word
from vmrjax.video.containers import Opened, open_media
from vmrjax.video.library import file_of
from vmrjax.video.timecodes import Counting, start_at

# An EDL numbers its events with three digits.
_MOST_EVENTS = 999
_EDL_RATES = (24000 / 1001, 24, 25, 30000 / 1001, 30, 48, 50, 60000 / 1001, 60)
# For a timeline of nothing but sound.
_SOUND_RATE = 25.0
# An EDL's names for what an event takes, by whether it has pictures and by its channels of sound.
_EDL_TRACKS = {True: ("V", "B", "AA/V"), False: ("A", "A", "AA")}
_MARKER_COLOURS = {"strong": "GREEN", "fair": "YELLOW", "weak": "RED", "": "BLUE"}
_BREAKS_A_LINE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Cut(NamedTuple):
    """A moment, and the seconds that are taken for it, which include its handles."""

    sentence: str
    match: Match
    start: float
    end: float


class _Source(NamedTuple):
    """What an editor must know of a file. Frames are counted at `rate`, from the timecode 00:00:00:00."""

    path: Path
    rate: float
    counting: Counting
    first_frame: int
    frames: int
    # By how many frames the sound begins before the pictures.
    lead: int
    has_pictures: bool
    # Of all its tracks of sound.
    channels: int

    def span(self, start: float, end: float) -> range:
        first = min(max(round(start * self.rate) - self.lead, 0), self.frames - 1)
        last = min(max(round(end * self.rate) - self.lead, first + 1), self.frames)
        return range(self.first_frame + first, self.first_frame + last)

    def time_range(self, frames: range) -> TimeRange:
        return TimeRange(RationalTime(frames.start, self.rate), RationalTime(len(frames), self.rate))


def as_otio(title: str, cuts: Sequence[Cut]) -> bytes:
    """Puts the moments one after another, each at its own video's frame rate, and marks each within its handles."""
    sources = {video: _source_of(video, rate) for video, rate in _rates_of(cuts).items()}
    pictures, sound = (otio.schema.Track(kind, kind=kind) for kind in ("Video", "Audio"))
    for sentence, match, start, end in cuts:
        source = sources[match.video]
        span = source.time_range(source.span(start, end))
        whole = source.time_range(range(source.first_frame, source.first_frame + source.frames))
        about = {"query": _one_line(sentence), "score": match.score, "stream": match.stream}
        about |= {"strength": match.strength, "words": _one_line(match.words)}
        media = otio.schema.ExternalReference(source.path.as_uri(), whole)
        clip = otio.schema.Clip(_one_line(source.path.name), media, span, metadata={"vmrjax": about})
        for track, is_filled in ((pictures, source.has_pictures), (sound, source.channels)):
            track.append(clip.clone() if is_filled else otio.schema.Gap(duration=span.duration))
        marker = otio.schema.Marker(_one_line(sentence), source.time_range(source.span(match.start, match.end)))
        marker.color = _MARKER_COLOURS[strength_word(match.strength)]
        marker.comment = "\n".join(_remarks(match))
        (pictures if source.has_pictures else sound)[-1].markers.append(marker)
    timeline = otio.schema.Timeline(_one_line(title), [pictures, sound])
    return otio.adapters.write_to_string(timeline, "otio_json").encode()


def as_edls(title: str, cuts: Sequence[Cut]) -> tuple[dict[float, bytes], list[str]]:
    """Returns a list for each frame rate, and what their user should know.

    OpenTimelineIO's adapter writes no sound, and drops frames by the rate and not by the camera.
    """
    rates = _rates_of(cuts)
    sources = {video: _source_of(video, _edl_rate(rate)) for video, rate in rates.items()}
    by_rate = collections.defaultdict(list)
    for cut in cuts:
        by_rate[sources[cut.match.video].rate].append((cut, sources[cut.match.video]))
    if any(len(own) > _MOST_EVENTS for own in by_rate.values()):
        raise UserError(f"An EDL holds at most {_MOST_EVENTS} moments. Ask for fewer, or export as .otio.")
    notes = [
        f"{video.name}: no EDL has {rates[video]:.5g} frames a second, so its timecodes count {source.rate:.5g}."
        for video, source in sources.items()
        if source.has_pictures and abs(source.rate - rates[video]) > 0.01
    ]
    return {rate: _edit_list(title, own) for rate, own in (by_rate or {_SOUND_RATE: []}).items()}, notes


def _edit_list(title: str, cuts: Sequence[tuple[Cut, _Source]]) -> bytes:
    """The record counts as the first source does. An FCM line says how the sources after it count."""
    record = source_counting = cuts[0][1].counting if cuts else Counting.at(_SOUND_RATE)
    lines, position = [f"TITLE: {_one_line(title)}", _fcm(record)], 0
    for number, (cut, source) in enumerate(cuts, 1):
        lines.append("")
        if source.counting != source_counting:
            lines.append(_fcm(source_counting := source.counting))
        span = source.span(cut.start, cut.end)
        times = [*map(source.counting.timecode, (span.start, span.stop))]
        times += map(record.timecode, (position, position + len(span)))
        position += len(span)
        tracks = _EDL_TRACKS[source.has_pictures][min(source.channels, 2)]
        lines += [
            f"{number:03}  AX       {tracks:5} C        {' '.join(times)}",
            f"* FROM CLIP NAME:  {_one_line(source.path.name)}",
            f"* FROM CLIP: {source.path.as_uri()}",
            f"* QUERY: {_one_line(cut.sentence)}",
            *(f"* {remark}" for remark in _remarks(cut.match)),
        ]
    return "".join(f"{line}\n" for line in lines).encode()


def _fcm(counting: Counting) -> str:
    return f"FCM: {'DROP' if counting.drops else 'NON-DROP'} FRAME"


def _remarks(match: Match) -> list[str]:
    strength = "" if match.strength is None else f"{strength_word(match.strength)} ({match.strength:.2f})"
    remarks = {"STREAM": match.stream, "STRENGTH": strength, "WORDS": _one_line(match.words)}
    return [f"{name}: {text}" for name, text in remarks.items() if text]


def _one_line(text: str) -> str:
    return _BREAKS_A_LINE.sub(lambda found: printable(found[0]), text)


def _rates_of(cuts: Sequence[Cut]) -> dict[EncodedVideo, float]:
    """Returns each file's frame rate. One of sound alone takes the most common among the others."""
    rates: dict[EncodedVideo, float | None] = {}
    for video in dict.fromkeys(cut.match.video for cut in cuts):
        with open_media(file_of(video)) as media:
            rates[video] = _exact_rate(float(media.frame_rate)) if isinstance(media, Opened) else None
    counts = collections.Counter(filter(None, rates.values()))
    return {video: rate or max(counts, key=counts.__getitem__, default=_SOUND_RATE) for video, rate in rates.items()}


def _exact_rate(rate: float) -> float:
    """Files give 30000/1001 also as 2997/100, and the like."""
    broadcast = round(rate) * 1000 / 1001
    return broadcast if rate > 20 and abs(rate - broadcast) < 0.005 else rate


def _edl_rate(rate: float) -> float:
    """Slow motion is counted at a whole fraction of its rate if there is one, so that its cuts fall on frames."""
    fractions = [one for one in _EDL_RATES if abs(rate - max(round(rate / one), 1) * one) < 0.005]
    return min(fractions or _EDL_RATES, key=lambda one: abs(one - rate))


def _source_of(video: EncodedVideo, rate: float) -> _Source:
    with open_media(file_of(video)) as media:
        channels = sum(track.channels or 2 for track in media.sounds)
        if isinstance(media, Opened):
            start = start_at(media, rate)
            counting = Counting.at(rate, ";" in start)
            first_frame = counting.frame(start)
            lead = round(media.lead[0] / media.frame_rate * rate)
        else:
            # A Broadcast Wave file counts the samples since midnight.
            samples = media.container.metadata.get("time_reference", "")
            first_frame = round(int(samples) / media.sounds[0].rate * rate) if samples.isdecimal() else 0
            counting, lead = Counting.at(rate), 0
        frames = max(round(video.duration * rate) - lead, 1)
        return _Source(
            media.path.absolute(), rate, counting, first_frame, frames, lead, isinstance(media, Opened), channels
        )
