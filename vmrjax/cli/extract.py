"""Usage: vmrjax extract --videos=DIR --out=DIR [--rate=1] [--encoder=siglip] [--exact] [--exclude=PATTERN]

Writes the features of every video in a folder and its subfolders. What is done already is skipped, so repeat the
command after adding, moving or removing videos. A damaged video is listed, and the others go on.
A library keeps its --encoder, --rate, --exact, --exclude and --keep, which need not be named again.
"""

from collections.abc import Sequence

from absl import flags

from vmrjax._support.errors import several
from vmrjax.cli.arguments import ENCODER_HELP, parse, share_of

FLAGS = flags.FlagValues()
flags.DEFINE_string("videos", None, "A folder of videos, or one video.", flag_values=FLAGS)
flags.DEFINE_string("out", None, "The folder for the features.", flag_values=FLAGS)
flags.DEFINE_float("rate", 1.0, "Frames for each second of video. Half as many take half as long.", flag_values=FLAGS)
flags.DEFINE_string("encoder", "siglip", ENCODER_HELP, flag_values=FLAGS)
flags.DEFINE_multi_string(
    "exclude", None, "A name or pattern to pass over, such as proxies or '*.gif'. Can be repeated.", flag_values=FLAGS
)
flags.DEFINE_bool(
    "keep", None, "Keep videos that have left the folder, as those of an earlier card.", flag_values=FLAGS
)
flags.DEFINE_bool("prune", False, "Take out all missing videos, even those of an unmounted card.", flag_values=FLAGS)
flags.DEFINE_bool("exact", None, "Encode every frame, not only key frames. It takes longer.", flag_values=FLAGS)
flags.DEFINE_integer("index", None, "For a job array: which share of the videos to take, from 0.", flag_values=FLAGS)
flags.DEFINE_integer("count", None, "How many shares there are.", lower_bound=1, flag_values=FLAGS)


def run(arguments: Sequence[str]) -> None:
    parse(FLAGS, arguments, __doc__, required=("videos", "out"))
    index, count = share_of(FLAGS)
    import vmrjax

    names = ("encoder", "rate", "exact", "exclude", "keep", "prune")
    named = {name: FLAGS[name].value for name in names if FLAGS[name].present}
    done = vmrjax.extract(FLAGS.videos, FLAGS.out, index=index, count=count, **named)
    summary = f"{len(done.written):,} extracted, {len(done.skipped):,} done before, {len(done.failed):,} failed"
    if done.removed:
        summary += f", {len(done.removed):,} set aside"
    if done.failed:
        raise several(list(done.failed.values()), f"{FLAGS.out}: {summary}.", shown=len(done.failed))
    print(f"{FLAGS.out}: {summary}.")
