"""Usage: vmrjax predict [--model=DIR] --video=FILE --query=TEXT [--all] [--json] [--html=FILE] [--clips=DIR]
       vmrjax predict --video=LIBRARY --queries=FILE|--picture=FILE [--per_video=N] [--export=moments.otio]

Finds the moments that a sentence describes, in the pictures and in what is said. Without --model it needs no training.
A phrase in quotation marks is looked for word for word.

--video may also be a file of features, or a folder that `vmrjax extract` wrote, which is searched as one.
"""

import functools
import json
import logging
from collections.abc import Sequence
from pathlib import Path

import vmrjax
from vmrjax._support.errors import UserError
from vmrjax._support.extras import require
from vmrjax._support.printing import printable
from vmrjax.cli.arguments import ENCODER_HELP, SPEECH_FLAGS, Flags, add_speech_flags
from vmrjax.data.library import Library, read_days
from vmrjax.data.video_extra import video_extra
from vmrjax.inference.answers import Found, Match, as_json, as_text
from vmrjax.inference.queries import (
    Query,
    check_query,
    check_threshold,
    read_per_video,
    read_queries,
    read_stream_names,
)

FLAGS = Flags(__doc__, required=("video",), takes=["plugins"])
FLAGS.string("video", None, "A video, its features, or an extracted folder.")
FLAGS.strings("query", [], "A sentence that describes the moment. Can be repeated.")
FLAGS.string("queries", None, "A text file with a query on each line.")
FLAGS.strings("picture", [], "A picture to look for, as a query. Can be repeated.")
FLAGS.string("videos", None, "Where a library's videos are now, if they have moved.")
FLAGS.string("model", None, "An export or a work directory.")
FLAGS.integer("top_k", 5, "How many moments to give at most.")
FLAGS.switch("all", False, "Give every occurrence, in place of the best few.")
FLAGS.number("threshold", None, "The least strength for --all, which it implies. The default is a third of the best.")
FLAGS.integer("per_video", None, "How many moments to give of one video at most.")
FLAGS.string("folder", None, "Search only this folder of a library.")
FLAGS.string("after", None, "Search only videos recorded on this day or later, as in 2024-05-31.")
FLAGS.string("before", None, "Search only videos recorded before this day.")
FLAGS.string("streams", None, "pictures or speech. The default is both.")
FLAGS.switch("json", False, "Print the moments as JSON.")
FLAGS.string("html", None, "Also write a page that plays them.")
FLAGS.when_bare["--html"] = "--html=moments.html"
FLAGS.string("clips", None, "Also cut them into this folder.")
FLAGS.strings("export", [], "Also write them as .csv, .otio or .edl. Can be repeated.")
FLAGS.number("handles", 0, "Seconds to add before and after each moment in clips, .otio and .edl.")
FLAGS.switch("exact", False, "Encode every frame of a video, or search all of a library.")
FLAGS.number("rate", None, "Frames for each second of video. The default is the model's, or 1.")
FLAGS.string("encoder", None, ENCODER_HELP)
FLAGS.number("seconds_per_row", None, "For features that vmrjax did not extract.")
add_speech_flags(FLAGS)

_log = logging.getLogger(__name__)


def run() -> None:
    place = Path(FLAGS.video).expanduser()
    sentences = [*FLAGS.query, *(read_queries(Path(FLAGS.queries).expanduser()) if FLAGS.queries else ())]
    wants_all = FLAGS.all or FLAGS.threshold is not None
    narrowing = FLAGS.given("per_video", "folder", "after", "before", "streams")
    _check_flags(place, sentences, wants_all)
    FLAGS.load_plugins()
    retriever = vmrjax.load(FLAGS.model, encoder=FLAGS.encoder, rate=FLAGS.rate, exact=FLAGS.exact)
    is_library = place.is_dir()
    if is_library:
        library = retriever.open_library(place, videos=FLAGS.videos)
    else:
        # A page shows pictures only of a video that has that stream.
        reading = FLAGS.given("seconds_per_row", *SPEECH_FLAGS) | {"streams": None if FLAGS.html else FLAGS.streams}
        library = Library((retriever.encode_video(FLAGS.video, **reading),))
    queries: list[tuple[str, Query]] = [(sentence, sentence) for sentence in sentences]
    queries += [(picture, retriever.encode_picture(picture, library)) for picture in FLAGS.picture]
    answers = []
    for name, query in queries:
        if wants_all:
            matches = retriever.find_all(library, name, FLAGS.threshold, **narrowing)
        else:
            matches = retriever.search_library(library, query, FLAGS.top_k, **narrowing)
        answers.append((name, matches))
        if FLAGS.clips:
            clips = [match for _, match in _chosen(answers)]
            video_extra().write_clips(FLAGS.clips, clips, inputs=[place], handles=FLAGS.handles)
        if FLAGS.html:
            from vmrjax.serving.saved_page import write_page

            write_page(Path(FLAGS.html).expanduser(), name, matches, functools.partial(retriever.timeline, query=query))
            _log.info("The page is %s", FLAGS.html)
        if len(queries) > 1 and not FLAGS.json:
            print(f"{printable(name)}:")
        if_none = "No moment reaches the threshold." if FLAGS.threshold else "No moment is found."
        print(json.dumps(as_json(name, matches)) if FLAGS.json else as_text(matches, is_library) or if_none, flush=True)
    for out in map(Path, FLAGS.export):
        # A table can say what became of a video.
        video_extra().write_moments(out, _chosen(answers, must_play=out.suffix.lower() != ".csv"), FLAGS.handles)


def _chosen(answers: Sequence[tuple[str, Found[Match]]], must_play: bool = True) -> Sequence[tuple[str, Match]]:
    from vmrjax.video.editing import Chosen, at_hand

    chosen = [Chosen(name, match) for name, matches in answers for match in matches]
    kept, notes = at_hand(chosen) if must_play else (chosen, [])
    for note in notes:
        _log.warning("%s", note)
    return kept


def _check_flags(place: Path, sentences: Sequence[str], wants_all: bool) -> None:
    """Refuses what can be refused before a video is encoded."""
    if FLAGS.picture or FLAGS.html or FLAGS.clips or FLAGS.export:
        require("video")
    if not sentences and not FLAGS.picture:
        raise UserError("--query is required: a sentence that describes the moment. Or give --queries or --picture.")
    for sentence in sentences or ["picture"]:
        check_query(sentence, FLAGS.top_k)
    for picture in FLAGS.picture:
        video_extra().read_picture(Path(picture).expanduser())
    read_per_video(FLAGS.per_video)
    read_stream_names(FLAGS.streams)
    if (read_days(FLAGS.after, FLAGS.before) or FLAGS.folder) and not place.is_dir():
        raise UserError("--folder, --after and --before choose among a library's videos, so --video must name one.")
    if (speech := FLAGS.given(*SPEECH_FLAGS)) and place.is_dir():
        raise UserError(f"--{next(iter(speech))} is for one file. For a library, give it to `vmrjax extract`.")
    if wants_all:
        check_threshold(FLAGS.threshold)
        if FLAGS["top_k"].present:
            raise UserError(
                "--top_k asks for the best few, and --all or --threshold for every occurrence. Give only one."
            )
        if FLAGS.picture:
            raise UserError("A picture's answers have no strength, so --all and --threshold do not apply. Use --top_k.")
    if len(sentences) + len(FLAGS.picture) > 1 and (FLAGS.html or FLAGS.clips):
        raise UserError("--html and --clips take one --query. Repeat the command for each.")
    if FLAGS.videos and not place.is_dir():
        raise UserError("--videos says where a library's videos have moved to, so --video must name a library.")
    if FLAGS.html:
        from vmrjax.serving.saved_page import check_page

        check_page(Path(FLAGS.html).expanduser())
    if FLAGS.handles and not FLAGS.clips and all(name.lower().endswith(".csv") for name in FLAGS.export):
        raise UserError("--handles lengthens clips and timelines. Give --clips, or --export as .otio or .edl.")
    if FLAGS.clips or FLAGS.export:
        from vmrjax.video.editing import check_handles, output_for

        check_handles(FLAGS.handles)
        for out in FLAGS.export:
            output_for(Path(out).expanduser())
