"""Usage: vmrjax predict [--model=DIR] --video=FILE --query=TEXT [--all] [--json] [--html=FILE] [--clips=DIR]
       vmrjax predict --video=LIBRARY --queries=FILE|--picture=FILE [--export=moments.otio]

Finds the moments that a sentence describes. Without --model it needs no training, and scores by how much each frame
looks like the sentence. Speech and motion are not searched.

--video may also be a file of features, or a folder that `vmrjax extract` wrote, which is searched as one.
"""

import functools
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vmrjax._support.errors import UserError
from vmrjax._support.extras import require
from vmrjax._support.printing import clock_time, printable
from vmrjax._support.tables import Table
from vmrjax.cli.arguments import ENCODER_HELP, Flags
from vmrjax.storage.results import presence_text

if TYPE_CHECKING:
    from vmrjax.inference.predictor import Match
    from vmrjax.inference.retriever import Found, Query
    from vmrjax.video.editing import Chosen

FLAGS = Flags(__doc__, required=("video",), takes=["plugins"])
FLAGS.string("video", None, "A video, its features, or an extracted folder.")
FLAGS.strings("query", [], "A sentence that describes the moment. Can be repeated.")
FLAGS.string("queries", None, "A text file with a query on each line.")
FLAGS.strings("picture", [], "A picture to look for, as a query. Can be repeated.")
FLAGS.string("videos", None, "Where a library's videos are now, if they have moved.")
FLAGS.string("model", None, "An export or a work directory.")
FLAGS.integer("top_k", 5, "How many moments to give at most.")
FLAGS.switch("all", False, "Give every occurrence, or none, in place of the best few.")
FLAGS.number("threshold", None, "The presence that --all asks for: 0.5. It implies --all.")
FLAGS.switch("json", False, "Print the moments as JSON.")
FLAGS.string("html", None, "Also write a page that plays them.")
FLAGS.when_bare["--html"] = "--html=moments.html"
FLAGS.string("clips", None, "Also cut them into this folder.")
FLAGS.strings("export", [], "Also write them as .csv, .otio or .edl. Can be repeated.")
FLAGS.switch("exact", False, "Encode every frame of a video, or search all of a library.")
FLAGS.number("rate", None, "Frames for each second of video: the model's, or 1.")
FLAGS.string("encoder", None, ENCODER_HELP)
FLAGS.number("seconds_per_row", None, "For features that vmrjax did not extract.")

_log = logging.getLogger(__name__)


def run() -> None:
    from vmrjax.data.library import Library
    from vmrjax.inference.answers import as_json
    from vmrjax.inference.retriever import read_queries
    from vmrjax.storage.loading import load

    place = Path(FLAGS.video).expanduser()
    sentences = [*FLAGS.query, *(read_queries(Path(FLAGS.queries).expanduser()) if FLAGS.queries else ())]
    threshold = 0.5 if FLAGS.all and FLAGS.threshold is None else FLAGS.threshold
    _check_flags(place, sentences, threshold)
    FLAGS.load_plugins()
    retriever = load(FLAGS.model, encoder=FLAGS.encoder, rate=FLAGS.rate, exact=FLAGS.exact)
    is_library = place.is_dir()
    if is_library:
        library = retriever.open_library(place, videos=FLAGS.videos)
    else:
        library = Library((retriever.encode_video(FLAGS.video, seconds_per_row=FLAGS.seconds_per_row),))
    queries: list[tuple[str, Query]] = [(sentence, sentence) for sentence in sentences]
    queries += [(picture, retriever.encode_picture(picture, library)) for picture in FLAGS.picture]
    answers = []
    for name, query in queries:
        if threshold is None:
            matches = retriever.search_library(library, query, FLAGS.top_k)
        else:
            matches = retriever.find_all(library, name, threshold)
        answers.append((name, matches))
        if FLAGS.clips:
            from vmrjax.video.editing import write_clips

            write_clips(Path(FLAGS.clips).expanduser(), [one.match for one in _chosen(answers)], inputs=[place])
        if FLAGS.html:
            from vmrjax.serving.saved_page import write_page

            write_page(Path(FLAGS.html).expanduser(), name, matches, functools.partial(retriever.timeline, query=query))
            _log.info("The page is %s", FLAGS.html)
        if len(queries) > 1 and not FLAGS.json:
            print(f"{printable(name)}:")
        print(json.dumps(as_json(name, matches)) if FLAGS.json else _as_table(matches, is_library), flush=True)
    for name in FLAGS.export:
        from vmrjax.video.editing import write_moments

        out = Path(name).expanduser()
        # A table can say what became of a video.
        write_moments(out, _chosen(answers, must_play=out.suffix.lower() != ".csv"))


def _chosen(answers: "Sequence[tuple[str, Found[Match]]]", must_play: bool = True) -> "list[Chosen]":
    from vmrjax.video.editing import Chosen, at_hand

    chosen = [Chosen(name, match) for name, matches in answers for match in matches]
    kept, notes = at_hand(chosen) if must_play else (chosen, [])
    for note in notes:
        _log.warning("%s", note)
    return kept


def _check_flags(place: Path, sentences: Sequence[str], threshold: float | None) -> None:
    """Refuses what can be refused before a video is encoded."""
    from vmrjax.inference.retriever import check_query, check_threshold

    if FLAGS.picture or FLAGS.html or FLAGS.clips or FLAGS.export:
        require("video")
    if not sentences and not FLAGS.picture:
        raise UserError("--query is required: a sentence that describes the moment. Or give --queries or --picture.")
    for sentence in sentences or ["picture"]:
        check_query(sentence, FLAGS.top_k)
    for picture in FLAGS.picture:
        from vmrjax.video.pictures import read_picture

        read_picture(Path(picture).expanduser())
    if threshold is not None:
        check_threshold(threshold)
        if FLAGS["top_k"].present:
            raise UserError(
                "--top_k asks for the best few, and --all or --threshold for every occurrence. Give only one."
            )
        if FLAGS.picture:
            raise UserError("A picture gives no presence, so --all and --threshold do not apply. Use --top_k.")
    if len(sentences) + len(FLAGS.picture) > 1 and (FLAGS.html or FLAGS.clips):
        raise UserError("--html and --clips take one --query. Repeat the command for each.")
    if FLAGS.videos and not place.is_dir():
        raise UserError("--videos says where a library's videos have moved to, so --video must name a library.")
    if FLAGS.html:
        from vmrjax.serving.saved_page import check_page

        check_page(Path(FLAGS.html).expanduser())
    for out in FLAGS.export:
        from vmrjax.video.editing import output_for

        output_for(Path(out).expanduser())


def _as_table(matches: "Found[Match]", is_library: bool) -> str:
    from vmrjax.data.encoded import STATUS_NOTES

    rows = [["", "start", "end", "score", "video" if is_library else ""]]
    for rank, (video, start, end, score) in enumerate(matches, 1):
        note = STATUS_NOTES[video.status()]
        name = " ".join(filter(None, [printable(video.name) if is_library else "", note and f"({note})"]))
        rows.append([str(rank), clock_time(start), clock_time(end), f"{score:.3f}", name])
    table = Table.of(rows if any(row[-1] for row in rows) else [row[:-1] for row in rows], (4,)).as_text()
    shown = table if matches else "No moment reaches the threshold."
    return "\n".join(filter(None, [shown, presence_text(matches.presence, is_library)]))
