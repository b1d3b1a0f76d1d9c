"""Usage: vmrjax serve --video=LIBRARY [--port=8000] [--transcribe] [--config.NAME=VALUE ...]

Opens a page that searches the library, plays its moments, takes labels, trains on them, and exports moments.
Given a folder of videos, it indexes their pictures and subtitles, and meanwhile searches what is done.

--config.NAME=VALUE changes a setting of the training, as for `vmrjax train --config=custom`. With few labels it fits
few_shot, unless such a setting is of the model or its training.
"""

import os
from pathlib import Path

from vmrjax._support.extras import require
from vmrjax.cli.arguments import ENCODER_HELP, SPEECH_FLAGS, Flags, add_speech_flags

FLAGS = Flags(__doc__, required=("video",), takes=["overrides"])
FLAGS.string("video", None, "A folder that `vmrjax extract` wrote, or a folder of videos.")
FLAGS.string("out", None, "Where to put the library of a folder of videos. The default is vmrjax-library inside it.")
FLAGS.string("videos", None, "Where a library's videos are now, if they have moved.")
FLAGS.string("labels", None, "The table of labels. The default is labels.csv in the library.")
FLAGS.string("model", None, "An export or a work directory to begin with.")
FLAGS.string("encoder", None, ENCODER_HELP)
FLAGS.number("rate", None, "Frames for each second of those videos. The default is 1.")
FLAGS.switch("exact", None, "Encode every frame of those, not only key frames.")
FLAGS.strings("exclude", None, "A name or pattern that indexing passes over.")
add_speech_flags(FLAGS)
FLAGS.integer("port", 8000, "0 takes any that is free.", lower_bound=0, upper_bound=65535)
FLAGS.string("host", "127.0.0.1", "The address to listen on. Any but loopback needs a token.")
FLAGS.string("token", None, "The secret that clients must send. $VMRJAX_TOKEN keeps it out of `ps`.")
FLAGS.strings("name", [], "A further host name that callers use. Can be repeated.")

_PLACES = ("video", "out", "videos", "labels", "model")


def run() -> None:
    require("video")
    from vmrjax.serving.server import Options, serve

    given = {name: FLAGS[name].value for name in ("encoder", "rate", "exact", "exclude", "host", "port")}
    given |= {name: Path(FLAGS[name].value).expanduser() for name in _PLACES if FLAGS[name].value}
    given |= FLAGS.given(*SPEECH_FLAGS)
    token = FLAGS.token or os.environ.get("VMRJAX_TOKEN", "")
    serve(Options(token=token, names=FLAGS.name, settings=FLAGS.overrides, **given))
