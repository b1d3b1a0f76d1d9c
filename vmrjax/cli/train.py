"""Usage: vmrjax train --config=DATASET:MODEL --workdir=DIR [--config.NAME=VALUE ...]

Prepares the data, trains, and scores every test split. The same command resumes a run that was interrupted.

Usual settings:
  --config.data.annotations=DIR     the dataset's annotation files; for custom, a table or a folder of them
  --config.data.features=PATH       a folder of .npy, .npz or .pt files, an HDF5 file, or a pickle
  --config.data.videos=DIR          or the videos themselves, which are encoded first
  --config.data.words=FILE          GloVe vectors, 'learned', or 'siglip' for the encoder's reading of each sentence
  --config.data.text_features=PATH  precomputed vectors of the sentences, in place of words
  --config.data.missing=skip        leave out videos that have no features
  --config.model.width=N  --config.train.epochs=N  --config.train.learning_rate=X  --config.seed=N

`vmrjax list` shows the presets, and `vmrjax list --config=DATASET:MODEL` all the settings of one.
"""

import contextlib
import json
import time

from vmrjax._support.errors import UserError
from vmrjax.cli.arguments import Flags

FLAGS = Flags(__doc__, required=("config", "workdir"), takes=["overrides", "plugins"])
FLAGS.string("config", None, "DATASET:MODEL, such as charades_cd:tcn+dcm; custom; or a .py file.")
FLAGS.string("workdir", None, "The folder for the run's checkpoints and results.")
FLAGS.switch("json", False, "Print the metrics as JSON.")
FLAGS.switch("profile", False, "Trace five steps into WORKDIR/profile.")
FLAGS.string("coordinator", None, "For several hosts: the first one's HOST:PORT, or auto.")
FLAGS.integer("hosts", None, "How many hosts there are.", lower_bound=1)
FLAGS.integer("host_index", None, "Which of them this is, from 0.", lower_bound=0)
FLAGS.integer("peer_timeout", 60, "Seconds until a silent host counts as dead.", lower_bound=5)


def run() -> None:
    started = time.perf_counter()
    from vmrjax.config.loading import load_config
    from vmrjax.config.settings import Settings
    from vmrjax.storage.results import results_table
    from vmrjax.storage.workdir import Workdir
    from vmrjax.training import hosts
    from vmrjax.training.train import train_run

    if not FLAGS.coordinator and (FLAGS.hosts is not None or FLAGS.host_index is not None):
        raise UserError("--hosts and --host_index need --coordinator=HOST:PORT, which names the first host.")
    with contextlib.ExitStack() as cluster:
        if FLAGS.coordinator:
            cluster.enter_context(hosts.joined(FLAGS.coordinator, FLAGS.hosts, FLAGS.host_index, FLAGS.peer_timeout))
        FLAGS.load_plugins()
        settings = Settings.of(load_config(FLAGS.config, FLAGS.overrides))
        results = train_run(settings, Workdir(FLAGS.workdir), FLAGS.profile, started=started)
    if hosts.is_first():
        print(json.dumps(results, indent=2) if FLAGS.json else results_table(results))
