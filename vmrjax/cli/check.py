"""Usage: vmrjax check [--json] [--models=tcn+dcm,robust] [--nospeed]

Tries this machine's devices against its CPU, on generated data: each model's loss and gradients in each precision, jit
and pmap over all devices, a save and a restore, and the speed of the step and of the loader. A mismatch gives status 1.
"""

import json
import sys
from collections.abc import Sequence

from absl import flags

from vmrjax.cli.arguments import define_plugins, load_plugins, parse

FLAGS = flags.FlagValues()
flags.DEFINE_bool("json", False, "Print JSON, whose `ok` is the verdict.", flag_values=FLAGS)
flags.DEFINE_list("models", [], "Try only these. The first is the one that is timed.", flag_values=FLAGS)
flags.DEFINE_bool("speed", True, "Time the step and the loader. --nospeed leaves that out.", flag_values=FLAGS)
define_plugins(FLAGS)


def run(arguments: Sequence[str]) -> None:
    parse(FLAGS, arguments, __doc__)
    load_plugins(FLAGS.plugin)
    from vmrjax.analysis.checks.check import MODELS, check

    found = check(FLAGS.models or MODELS, FLAGS.speed)
    print(json.dumps(found.as_json(), indent=2) if FLAGS.json else found.as_text())
    if not found.ok:
        sys.exit(1)
