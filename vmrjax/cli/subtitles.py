"""Usage: vmrjax subtitles --video=LIBRARY|FILE --out=DIR [--format=srt|vtt] [--transcribe]

Writes what is said in each video as a file of subtitles, such as talk.en.srt. None of your own files is replaced.
"""

from vmrjax._support.extras import require
from vmrjax.cli.arguments import SPEECH_FLAGS, Flags, add_speech_flags

FLAGS = Flags(__doc__, required=("video", "out"))
FLAGS.string("video", None, "A folder that `vmrjax extract` wrote, or one video.")
FLAGS.string("out", None, "The folder for the subtitles.")
FLAGS.string("format", "srt", "srt or vtt.")
add_speech_flags(FLAGS)


def run() -> None:
    require("video")
    from vmrjax.video.speech.exporting import write_subtitles

    for path in write_subtitles(FLAGS.video, FLAGS.out, format=FLAGS.format, **FLAGS.given(*SPEECH_FLAGS)):
        print(path)
