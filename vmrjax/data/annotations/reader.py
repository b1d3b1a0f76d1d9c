"""Reads any annotation file, recognising its format by its content."""

import dataclasses
import hashlib
import logging
import re
from pathlib import Path
from typing import Any

from vmrjax._support.errors import UserError
from vmrjax._support.files import GZIP_MAGIC, ZIP_MAGIC
from vmrjax._support.text_files import (
    Lines,
    decode,
    parse_json_or_lines,
    parse_rows,
    parse_xml,
    read_bytes,
    without_code_fences,
)
from vmrjax.config.settings import ReadOptions
from vmrjax.data.annotations import benchmark_formats, edit_lists, label_studio, layouts, subtitles, tables, tools
from vmrjax.data.annotations.queries import AnnotationFile
from vmrjax.data.annotations.timecodes import from_first_frames

_OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"
# A table's first cell may begin with a bracket too.
_JSON_OPENING = re.compile(r'\s*(//.*\n\s*)*(\{|\[\s*([\[\]{"]|$))')
_XML_OPENING = re.compile(r"\s*<(\?xml|!DOCTYPE|!--|ANNOTATION_DOCUMENT)")

_log = logging.getLogger(__name__)


def read_annotations(path: Path, options: ReadOptions | None = None, text: str | None = None) -> AnnotationFile:
    """Returns every query of the file, as written. A bad row is an error, and what is no query is counted.

    `text` stands in for the file's content.
    """
    options = options or ReadOptions()
    content = read_bytes(path) if text is None else text.encode()
    if content.startswith(_OLD_EXCEL_MAGIC):
        raise UserError(f"{path}: this is an old or a password-protected Excel file. Save it as plain .xlsx or CSV.")
    if content.startswith(GZIP_MAGIC):
        raise UserError(f"{path}: this file is compressed. Unpack it first.")
    if content.startswith(ZIP_MAGIC):
        file = tables.read_excel(content, path, options)
    else:
        file = _read_text(without_code_fences(decode(content, path, options.encoding)), path, options)
    left_out = "; ".join(f"{kind}: {count:,}" for kind, count in file.left_out.items())
    if not file.queries:
        raise UserError(f"{path}: the file holds no queries." + (f" Left out were {left_out}." if left_out else ""))
    if left_out:
        _log.warning("%s: left out are %s", path, left_out)
    return dataclasses.replace(from_first_frames(file, path, options), digest=hashlib.sha256(content).hexdigest())


def _read_text(text: str, path: Path, options: ReadOptions) -> AnnotationFile:
    if not text or text.isspace():
        raise UserError(f"{path}: the file is empty.")
    if _JSON_OPENING.match(text):
        return _read_json(text, path, options)
    if _XML_OPENING.match(text):
        return tools.read_elan(parse_xml(text, path), path, options)
    if subtitles.is_subtitles(text):
        return subtitles.read_subtitles(text, path)
    if edit_lists.is_edit_list(text):
        return edit_lists.read_edit_list(text, path, options)
    if tools.is_via_table(text) and not options.video_column:
        return tools.read_via_table(text, path, options)
    if benchmark_formats.is_charades_text(text):
        return benchmark_formats.read_charades_text(text, path, options)
    return tables.read_delimited(text, path, options)


def _read_json(text: str, path: Path, options: ReadOptions) -> AnnotationFile:
    document = parse_json_or_lines(text, path)
    records = records_in(document)
    # A file of one line is a document by itself.
    is_one_record = len(records) == 1 and records[0][1] is document
    if options.records:
        return layouts.read_at_path(document, path, options)
    if tools.is_via_project(document):
        return tools.read_via_project(document, path, options)
    if tools.is_boris_project(document):
        return tools.read_boris_project(document, path)
    if label_studio.is_label_studio(document) and (file := label_studio.read_label_studio(document, path, options)):
        return file
    if benchmark_formats.is_by_video(document):
        return benchmark_formats.read_by_video(document, path, options)
    if benchmark_formats.is_next_gqa(document):
        raise UserError(
            f"{path}: NExT-GQA is not read, since its spans are here and its questions in a CSV. Join the two by "
            "video_id and qid, into a table of video, start, end and sentence."
        )
    if not records:
        raise UserError(f"{path}: the file holds no queries.")
    if benchmark_formats.is_didemo(records[0][1]):
        return benchmark_formats.read_didemo(records, path)
    for form in (document, Lines(records))[: 1 + is_one_record]:
        if file := layouts.read_layout(form, path, options):
            return file
    if not tables.are_queries(records, options) and (file := layouts.read_anywhere(document, path, options)):
        return file
    return _read_flat(records, path, options, "JSON Lines" if isinstance(document, Lines) else "JSON records")


def _read_flat(records: list[tuple[str, Any]], path: Path, options: ReadOptions, format: str) -> AnnotationFile:
    file = tables.read_records(records, path, options, format)
    pairs = [(record, query) for (_, record), query in zip(records, file.queries, strict=True)]
    # Lighthouse writes every dataset in QVHighlights' layout, but only QVHighlights' present queries have these.
    first: dict[str, Any] = next((record for record, query in pairs if not query.is_absent), {})
    if "relevant_windows" in first and ("saliency_scores" in first or "relevant_clip_ids" in first):
        graded = parse_rows(path, records, benchmark_formats.highlights_of)
        queries = [dataclasses.replace(query, highlights=own) for query, own in zip(file.queries, graded, strict=True)]
        return dataclasses.replace(file, format="QVHighlights", protocol="qvhighlights", queries=queries)
    if any(query.is_absent and "relevant_clip_ids" in record for record, query in pairs):
        return dataclasses.replace(file, format="Moment of Untruth")
    return file


def records_in(document: Any) -> list[tuple[str, Any]]:
    """Returns the records with their places. A document is a list of them, an object around such a list, or one."""
    if isinstance(document, Lines):
        return document
    if isinstance(document, dict):
        lists = [
            value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        document = lists[0] if len(lists) == 1 else [document] if document else []
    if not isinstance(document, list):
        return []
    return [(f"record {number}", record) for number, record in enumerate(document, 1)]
