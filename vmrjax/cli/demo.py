"""Usage: vmrjax demo [--workdir=DIR] [--config.NAME=VALUE ...]

Generates a small dataset with a location bias, trains tcn and tcn+dcm on it, and compares them. Needs no network.
"""

import logging
from pathlib import Path

from vmrjax.cli.arguments import Flags

FLAGS = Flags(__doc__, takes=["overrides"])
FLAGS.string("workdir", "vmrjax-demo", "The folder for both runs and the picture.")


def run() -> None:
    from vmrjax.analysis.demo import run_demo

    # A newcomer needs to see which model is training, and its progress bar, but not each validation.
    logging.getLogger("vmrjax").setLevel(logging.WARNING)
    logging.getLogger(run_demo.__module__).setLevel(logging.INFO)
    print(run_demo(Path(FLAGS.workdir).expanduser(), FLAGS.overrides))
