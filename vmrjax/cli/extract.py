"""Usage: vmrjax extract --videos=DIR --out=DIR [--rate=1] [--encoder=siglip] [--exact] [--exclude=PATTERN]

Writes the features of every video in a folder and its subfolders. What is done already is skipped, so repeat the
command after adding, moving or removing videos. A damaged video is listed, and the others go on.
A library keeps its --encoder, --rate, --exact, --exclude and --keep, which need not be named again.
"""

import vmrjax
from vmrjax._support.errors import several
from vmrjax.cli.arguments import ENCODER_HELP, Flags

FLAGS = Flags(__doc__, required=("videos", "out"))
FLAGS.string("videos", None, "A folder of videos, or one video.")
FLAGS.string("out", None, "The folder for the features.")
FLAGS.number("rate", 1.0, "Frames for each second of video. Half as many take half as long.")
FLAGS.string("encoder", "siglip", ENCODER_HELP)
FLAGS.strings("exclude", None, "A name or pattern to pass over, such as proxies or '*.gif'. Can be repeated.")
FLAGS.switch("keep", None, "Keep videos that have left the folder, as those of an earlier card.")
FLAGS.switch("prune", False, "Take out all missing videos, even those of an unmounted card.")
FLAGS.switch("exact", None, "Encode every frame, not only key frames. It takes longer.")
FLAGS.integer("index", None, "For a job array: which share of the videos to take, from 0.")
FLAGS.integer("count", None, "How many shares there are.", lower_bound=1)


def run() -> None:
    index, count = FLAGS.share()
    named = FLAGS.given("encoder", "rate", "exact", "exclude", "keep", "prune")
    done = vmrjax.extract(FLAGS.videos, FLAGS.out, index=index, count=count, **named)
    summary = f"{len(done.written):,} extracted, {len(done.skipped):,} done before, {len(done.failed):,} failed"
    if done.removed:
        summary += f", {len(done.removed):,} set aside"
    if done.failed:
        raise several(list(done.failed.values()), f"{FLAGS.out}: {summary}.", shown=len(done.failed))
    print(f"{FLAGS.out}: {summary}.")
