"""Usage: vmrjax check [--json] [--models=tcn+dcm,robust] [--nospeed]

Tries this machine's devices against its CPU, on generated data: each model's loss and gradients in each precision, jit
and pmap over all devices, a save and a restore, and the speed of the step and of the loader. A mismatch gives status 1.
"""

import json
import sys

from vmrjax.cli.arguments import Flags

FLAGS = Flags(__doc__, takes=["plugins"])
FLAGS.switch("json", False, "Print JSON, whose `ok` is the verdict.")
FLAGS.comma_list("models", [], "Try only these. The first is the one that is timed.")
FLAGS.switch("speed", True, "Time the step and the loader. --nospeed leaves that out.")


def run() -> None:
    FLAGS.load_plugins()
    from vmrjax.analysis.checks.check import MODELS, check

    found = check(FLAGS.models or MODELS, FLAGS.speed)
    print(json.dumps(found.as_json(), indent=2) if FLAGS.json else found.as_text())
    if not found.ok:
        sys.exit(1)
