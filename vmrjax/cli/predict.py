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

from absl import flags

from vmrjax._support.errors import UserError
from vmrjax._support.printing import clock_time, printable
from vmrjax._support.tables import Table
from vmrjax.cli.arguments import ENCODER_HELP, define_plugins, load_plugins, parse
from vmrjax.storage.results import presence_text

if TYPE_CHECKING:
    from vmrjax.inference.predictor import Match
    from vmrjax.video.editing import Chosen
    from vmrjax.video.retriever import Found, Query

FLAGS = flags.FlagValues()
flags.DEFINE_string("video", None, "A video, its features, or an extracted folder.", flag_values=FLAGS)
flags.DEFINE_multi_string("query", [], "A sentence that describes the moment. Can be repeated.", flag_values=FLAGS)
flags.DEFINE_string("queries", None, "A text file with a query on each line.", flag_values=FLAGS)
flags.DEFINE_multi_string("picture", [], "A picture to look for, as a query. Can be repeated.", flag_values=FLAGS)
flags.DEFINE_string("videos", None, "Where a library's videos are now, if they have moved.", flag_values=FLAGS)
flags.DEFINE_string("model", None, "An export or a work directory.", flag_values=FLAGS)
flags.DEFINE_integer("top_k", 5, "How many moments to give at most.", flag_values=FLAGS)
flags.DEFINE_bool("all", False, "Give every occurrence, or none, in place of the best few.", flag_values=FLAGS)
flags.DEFINE_float("threshold", None, "The presence that --all asks for: 0.5. It implies --all.", flag_values=FLAGS)
flags.DEFINE_bool("json", False, "Print the moments as JSON.", flag_values=FLAGS)
flags.DEFINE_string("html", None, "Also write a page that plays them.", flag_values=FLAGS)
flags.DEFINE_string("clips", None, "Also cut them into this folder.", flag_values=FLAGS)
flags.DEFINE_multi_string("export", [], "Also write them as .csv, .otio or .edl. Can be repeated.", flag_values=FLAGS)
flags.DEFINE_bool("exact", False, "Encode every frame of a video, or search all of a library.", flag_values=FLAGS)
flags.DEFINE_float("rate", None, "Frames for each second of video: the model's, or 1.", flag_values=FLAGS)
flags.DEFINE_string("encoder", None, ENCODER_HELP, flag_values=FLAGS)
flags.DEFINE_float("seconds_per_row", None, "For features that vmrjax did not extract.", flag_values=FLAGS)
define_plugins(FLAGS)

_DEFAULT_PAGE = "moments.html"

_log = logging.getLogger(__name__)


def run(arguments: Sequence[str]) -> None:
    parse(FLAGS, _with_page_name(arguments), __doc__, required=("video",))
    from vmrjax.video.editing import Chosen, write_moments
    from vmrjax.video.library import Library
    from vmrjax.video.playback import write_clips, write_page
    from vmrjax.video.retriever import as_json, load, read_queries

    place = Path(FLAGS.video).expanduser()
    sentences = [*FLAGS.query, *(read_queries(Path(FLAGS.queries).expanduser()) if FLAGS.queries else ())]
    threshold = 0.5 if FLAGS.all and FLAGS.threshold is None else FLAGS.threshold
    _check_flags(place, sentences, threshold)
    load_plugins(FLAGS.plugin)
    retriever = load(FLAGS.model, encoder=FLAGS.encoder, rate=FLAGS.rate, exact=FLAGS.exact)
    is_library = place.is_dir()
    if is_library:
        library = retriever.open_library(place, videos=FLAGS.videos)
    else:
        library = Library((retriever.encode_video(FLAGS.video, seconds_per_row=FLAGS.seconds_per_row),))
    queries: list[tuple[str, Query]] = [(sentence, sentence) for sentence in sentences]
    queries += [(picture, retriever.encode_picture(picture, library)) for picture in FLAGS.picture]
    chosen = []
    for name, query in queries:
        if threshold is None:
            matches = retriever.search_library(library, query, FLAGS.top_k)
        else:
            matches = retriever.find_all(library, name, threshold)
        chosen += [Chosen(name, match) for match in matches]
        if FLAGS.clips:
            write_clips(Path(FLAGS.clips).expanduser(), [one.match for one in _playable(chosen)], inputs=[place])
        if FLAGS.html:
            timeline_of = functools.partial(retriever.timeline, query=query)
            write_page(Path(FLAGS.html).expanduser(), name, matches, timeline_of)
            _log.info("The page is %s", FLAGS.html)
        if len(queries) > 1 and not FLAGS.json:
            print(f"{printable(name)}:")
        print(json.dumps(as_json(name, matches)) if FLAGS.json else _as_table(matches, is_library), flush=True)
    for name in FLAGS.export:
        out = Path(name).expanduser()
        # A table can say what became of a video.
        write_moments(out, chosen if out.suffix.lower() == ".csv" else _playable(chosen))


def _playable(chosen: "Sequence[Chosen]") -> "list[Chosen]":
    from vmrjax.video.editing import at_hand

    kept, notes = at_hand(chosen)
    for note in notes:
        _log.warning("%s", note)
    return kept


def _check_flags(place: Path, sentences: Sequence[str], threshold: float | None) -> None:
    """Refuses what can be refused before a video is encoded."""
    from vmrjax.video.editing import output_for
    from vmrjax.video.pictures import read_picture
    from vmrjax.video.playback import check_page
    from vmrjax.video.retriever import check_query, check_threshold

    if not sentences and not FLAGS.picture:
        raise UserError("--query is required: a sentence that describes the moment. Or give --queries or --picture.")
    for sentence in sentences or ["picture"]:
        check_query(sentence, FLAGS.top_k)
    for picture in FLAGS.picture:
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
        check_page(Path(FLAGS.html).expanduser())
    for out in FLAGS.export:
        output_for(Path(out).expanduser())


def _with_page_name(arguments: Sequence[str]) -> list[str]:
    """Gives a bare `--html` the default file name, so that it does not take the next flag for its file."""
    return [
        f"--html={_DEFAULT_PAGE}" if argument == "--html" and following.startswith("--") else argument
        for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False)
    ]


def _as_table(matches: "Found[Match]", is_library: bool) -> str:
    from vmrjax.video.library import STATUS_NOTES

    rows = [["", "start", "end", "score", "video" if is_library else ""]]
    for rank, (video, start, end, score) in enumerate(matches, 1):
        note = STATUS_NOTES[video.status()]
        name = " ".join(filter(None, [printable(video.name) if is_library else "", note and f"({note})"]))
        rows.append([str(rank), clock_time(start), clock_time(end), f"{score:.3f}", name])
    table = Table.of(rows if any(row[-1] for row in rows) else [row[:-1] for row in rows], (4,)).as_text()
    shown = table if matches else "No moment reaches the threshold."
    return "\n".join(filter(None, [shown, presence_text(matches.presence, is_library)]))
