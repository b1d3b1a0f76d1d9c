"""Reads Label Studio's exports, in which a region's times, labels and text are separate results."""

import collections
import itertools
import re
import urllib.parse
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError, check_known, first_few
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations.columns import names_a_sentence
from vmrjax.data.annotations.nested import Document, Row, first_names, flatten, paths_in
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.times import ASK_FOR_RATE, Times
from vmrjax.data.annotations.tools import Record, read_plain
from vmrjax.data.video_ids import has_video_extension

# What Label Studio puts before the name of a file that was uploaded, or that it serves from a folder.
_SERVED = re.compile(r"^/?(data/)?upload/\d+/([0-9a-f]{8}-)?|^/data/local-files/\?d=")


def is_label_studio(document: Document) -> bool:
    """Says so of the full export and of JSON-MIN."""
    names = first_names(document)
    return {"data", "annotations"} <= names or {"annotator", "lead_time"} <= names


def read_label_studio(document: Document, path: Path, options: ReadOptions) -> AnnotationFile | None:
    """Reads TimelineLabels, in frames, and Labels on a sound track, in seconds. Returns None if it has neither."""
    left_out: collections.Counter[str] = collections.Counter()
    tasks = flatten(document, "*")
    if "annotations" in tasks.names:
        results = flatten(document, "*.annotations.*.result.*")
        regions, left_out["tasks or annotations without a region"] = results.rows, results.empty.total()
        left_out["model predictions"] = len(flatten(document, "*.predictions.*.result.*").rows)
    else:
        lists = [steps for steps in paths_in(document) if len(steps) == 3]
        regions = [region for steps in lists for region in flatten(document, steps).rows]
    timed = [(place, row) for place, row in regions if _ranges(row) or _field(row, "start") is not None]
    if not timed:
        return None
    if not options.label_frame_rate and any(_ranges(row) for _, row in regions):
        raise UserError(f"{path}: Label Studio counts frames, and does not store their rate. {ASK_FOR_RATE}.")
    frames = Times("frames", frame_rate=options.label_frame_rate)
    left_out["results without times"] = len(regions) - len(timed)

    def parse(region: tuple[Row, Any]) -> list[Record]:
        row, said = region
        if row.get("was_cancelled") or not said:
            left_out["regions of skipped tasks" if said else "regions without a sentence"] += 1
            return []
        # Frames count from 1, and the last belongs to the range.
        spans = [
            (
                frames.seconds(own.get("start"), "start") - frames.seconds(1, "start"),
                frames.seconds(own.get("end"), "end"),
            )
            for own in _ranges(row)
        ] or [(_field(row, "start"), _field(row, "end"))]
        video = _served_video(row, options.video_column)
        return [
            {"video": video, "start": start, "end": end, "sentence": sentence}
            for (start, end), sentence in itertools.product(spans, said if isinstance(said, list) else [said])
        ]

    described = _with_sentences(timed, regions, path, options.sentence_column)
    return read_plain(described, parse, path, "Label Studio", left_out)


def _with_sentences(
    timed: list[tuple[str, Row]], results: list[tuple[str, Row]], path: Path, chosen: str
) -> list[tuple[str, tuple[Row, Any]]]:
    """Returns each region once, with the field that was `chosen`, or else the text typed for it, or its labels."""

    def region_of(place: str, row: Row) -> tuple[str, str]:
        # The results of one region share its id. JSON-MIN has no such results.
        return place.rpartition(" ")[0], str(row["id"] if "annotations.id" in row and row.get("id") else place)

    regions = {region_of(place, row): (place, row) for place, row in timed}
    texts: dict[tuple[str, str], Record] = collections.defaultdict(dict)
    for place, row in results:
        key, typed = region_of(place, row), _field(row, "text") if "value.text" in row else None
        if labels := _field(row, "timelinelabels") or _field(row, "labels"):
            texts[key] |= {"labels": labels, str(row.get("from_name") or "labels"): labels}
        elif typed and key in regions:
            texts[key] |= {"text": typed, str(row.get("from_name") or "text"): typed}
        elif typed:
            texts[key[0], ""][str(row.get("from_name"))] = typed
    sizes = collections.Counter(owner for owner, _ in regions)

    def of_the_task(key: tuple[str, str]) -> Record:
        place, row = regions[key]
        found = {name.removeprefix("data."): value for name, value in row.items() if isinstance(value, str)}
        # JSON-MIN lists what was typed for the regions beside them.
        for name, value in row.items():
            if (
                isinstance(value, list)
                and len(value) == sizes[key[0]]
                and "labels" not in name
                and "value." not in name
            ):
                found |= {name: value[int(place.rpartition(" ")[2]) - 1]} if isinstance(value[-1], str) else {}
        return found | texts[key[0], ""]

    # Where all regions have the same label, it only serves to draw them.
    is_one_label = len({str(texts[key]["labels"]) for key in regions if "labels" in texts[key]}) <= 1
    if chosen:
        fields = {key: of_the_task(key) | texts[key] for key in regions}
        name = chosen.removeprefix("data.")
        check_known(name, {own: None for one in fields.values() for own in one}, f"{path}: no region has {chosen!r}")
        said = {key: own.get(name) for key, own in fields.items()}
    elif any("text" in texts[key] for key in regions):
        said = {key: texts[key].get("text", None if is_one_label else texts[key].get("labels")) for key in regions}
    else:
        rivals = {
            name: None
            for key, (_, row) in (regions.items() if is_one_label else ())
            for name in of_the_task(key)
            if names_a_sentence(name)
            or name == "transcription"
            or isinstance(row.get(name), list)
            or name in texts[key[0], ""]
        }
        if rivals:
            raise UserError(
                f"{path}: the regions have one label, so the sentence may be {first_few(list(map(repr, rivals)))}. "
                "Name it with --config.data.sentence_column=NAME, where 'labels' is the label."
            )
        said = {key: texts[key].get("labels") for key in regions}
    return [(place, (row, said[key])) for key, (place, row) in regions.items()]


def _field(row: Row, name: str) -> Any:
    return row.get(f"value.{name}", row.get(name))


def _ranges(row: Row) -> list[Record]:
    ranges = _field(row, "ranges")
    return [own if isinstance(own, dict) else {} for own in ranges] if isinstance(ranges, list) else []


def _served_video(row: Row, column: str) -> str:
    names = [column, f"data.{column}"] if column else ["data.video", "video", "data.video_url", "video_url"]
    guessed = () if column else (one for one in row.values() if isinstance(one, str) and has_video_extension(one))
    if not isinstance(video := next(filter(None, itertools.chain(map(row.get, names), guessed)), None), str):
        raise ValueError("the task names no video. Name its field with --config.data.video_column=NAME")
    if "://" in video and (address := urllib.parse.urlsplit(video)).query:
        # A signed address differs with every export.
        video = address.path.lstrip("/")
    return urllib.parse.unquote(_SERVED.sub("", video))
