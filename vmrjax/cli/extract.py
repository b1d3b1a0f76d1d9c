"""Usage: vmrjax extract --videos=DIR --out=DIR [--rate=1] [--encoder=siglip] [--exact] [--transcribe]

Writes the features and the subtitles of every video in a folder and its subfolders. What is done already is skipped,
so repeat the command after adding, moving or removing any. A damaged file is listed, and the others go on.
A library keeps every setting but --prune, so none need be named again.
"""

import vmrjax
from vmrjax._support.errors import several
from vmrjax.cli.arguments import ENCODER_HELP, SPEECH_FLAGS, Flags, add_speech_flags

FLAGS = Flags(__doc__, required=("videos", "out"))
FLAGS.string("videos", None, "A folder of videos, or one video.")
FLAGS.string("out", None, "The folder for the features.")
FLAGS.number("rate", 1.0, "Frames for each second of video. Half as many take half as long.")
FLAGS.string("encoder", "siglip", ENCODER_HELP)
FLAGS.strings("exclude", None, "A name or pattern to pass over, such as proxies or '*.gif'. Can be repeated.")
FLAGS.switch("keep", None, "Keep videos that have left the folder, as when it holds another memory card.")
FLAGS.switch("prune", False, "Take out all missing videos, even those of an unmounted card.")
FLAGS.switch("exact", None, "Encode every frame, not only key frames. It takes longer.")
add_speech_flags(FLAGS)
FLAGS.integer("index", None, "For a job array: which share of the videos to take, from 0.")
FLAGS.integer("count", None, "How many shares there are.", lower_bound=1)


def run() -> None:
    index, count = FLAGS.share()
    named = FLAGS.given("encoder", "rate", "exact", "exclude", "keep", "prune", *SPEECH_FLAGS)
    done = vmrjax.extract(FLAGS.videos, FLAGS.out, index=index, count=count, **named)
    summary = f"{len(done.written):,} extracted, {len(done.skipped):,} done before, {len(done.failed):,} failed"
    if done.removed:
        summary += f", {len(done.removed):,} set aside"
    if done.new_words:
        summary += f", {len(done.new_words):,} with new words"
    if done.failed:
        raise several(list(done.failed.values()), f"{FLAGS.out}: {summary}.", shown=len(done.failed))
    print(f"{FLAGS.out}: {summary}.")
