"""Usage: vmrjax serve --video=LIBRARY [--port=8000] [--config.NAME=VALUE ...]

Opens a page that searches the library, plays its moments, takes labels, trains on them, and exports moments.
Given a folder of videos, it indexes them, and meanwhile searches what is done.

--config.NAME=VALUE changes a setting of the training, as for `vmrjax train --config=custom`.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from vmrjax.cli.arguments import ENCODER_HELP, parse

FLAGS = flags.FlagValues()
flags.DEFINE_string("video", None, "A folder that `vmrjax extract` wrote, or a folder of videos.", flag_values=FLAGS)
flags.DEFINE_string("out", None, "Where the library of such videos goes: vmrjax-library in them.", flag_values=FLAGS)
flags.DEFINE_string("videos", None, "Where a library's videos are now, if they have moved.", flag_values=FLAGS)
flags.DEFINE_string("labels", None, "The table of labels: labels.csv in the library.", flag_values=FLAGS)
flags.DEFINE_string("model", None, "An export or a work directory to begin with.", flag_values=FLAGS)
flags.DEFINE_string("encoder", None, ENCODER_HELP, flag_values=FLAGS)
flags.DEFINE_float("rate", None, "Rows for each second of those videos: 1, or as before.", flag_values=FLAGS)
flags.DEFINE_bool("exact", None, "Encode every frame of those, not only key frames.", flag_values=FLAGS)
flags.DEFINE_multi_string("exclude", None, "A name or pattern that indexing passes over.", flag_values=FLAGS)
flags.DEFINE_integer("port", 8000, "0 takes any that is free.", lower_bound=0, upper_bound=65535, flag_values=FLAGS)
flags.DEFINE_string("host", "127.0.0.1", "The address to listen on. Any other needs a token.", flag_values=FLAGS)
flags.DEFINE_string("token", None, "What callers must show. $VMRJAX_TOKEN keeps it out of `ps`.", flag_values=FLAGS)
flags.DEFINE_multi_string("name", [], "A further host name that callers use. Can be repeated.", flag_values=FLAGS)

_PLACES = ("video", "out", "videos", "labels", "model")


def run(arguments: Sequence[str]) -> None:
    settings = parse(FLAGS, arguments, __doc__, required=("video",), overrides=True)
    from vmrjax.serving.server import Options, serve

    given = {name: FLAGS[name].value for name in ("encoder", "rate", "exact", "exclude", "host", "port")}
    given |= {name: Path(FLAGS[name].value).expanduser() for name in _PLACES if FLAGS[name].value}
    token = FLAGS.token or os.environ.get("VMRJAX_TOKEN", "")
    serve(Options(token=token, names=FLAGS.name, settings=settings, **given))
