"""Usage: vmrjax report [DIR ...] [--predictions=NAME=FILE ...] [--out=DIR]

Tables for the runs in or below these folders: means over seeds, intervals over videos, and paired tests. Runs on
different data get different tables. --out adds figures, and writes index.html, and the tables as .md, .tex and .csv.

Other systems' predictions become rows too. Files under one NAME are its seeds or its splits. With no runs, give
--annotations, and any --config.data.NAME=VALUE that reading them needs.
"""

import collections
import json
from pathlib import Path

import vmrjax
from vmrjax.cli.arguments import MISSING_HELP, SEEN_HELP, Flags, named_paths

FLAGS = Flags(__doc__, takes=["overrides", "plugins", "positional"])
FLAGS.strings("workdir", [], "A run, a sweep, or any folder of runs. The same as DIR.")
FLAGS.strings("predictions", [], "NAME=FILE, or just FILE; or a folder of files.")
FLAGS.string("annotations", None, "The labels, if there are no runs.")
FLAGS.string("out", None, "A folder for the page, the tables and the figures.")
FLAGS.string("against", None, "Test every row against this one, not its backbone.")
FLAGS.strings("metric", [], "Show this one, such as R@1,IoU=0.5. Can be repeated.")
FLAGS.comma_list("splits", [], "Show only these. `val` alone hides every test figure.")
FLAGS.switch("choose", False, "Show each model only at its best settings on val.")
FLAGS.string("seen", None, SEEN_HELP)
FLAGS.choice("missing", "error", ["error", "miss"], MISSING_HELP)
FLAGS.integer("examples", 1, "How many example queries to plot.", lower_bound=0)
FLAGS.string("query", "", "Plot queries that contain this text.")
FLAGS.switch("json", False, "Print every figure as JSON.")


def run() -> None:
    predictions = collections.defaultdict(list)
    for name, path in named_paths(FLAGS.predictions):
        predictions[name or Path(path).stem].append(path)
    FLAGS.load_plugins()
    document = vmrjax.report(
        [*FLAGS.workdir, *FLAGS.positional],
        FLAGS.out,
        predictions=predictions,
        overrides=FLAGS.overrides,
        metrics=FLAGS.metric,
        missing_are_misses=FLAGS.missing == "miss",
        figures=bool(FLAGS.out),
        **FLAGS.given("annotations", "against", "splits", "seen", "examples", "query", "choose"),
    )
    print(json.dumps(document.facts, indent=2) if FLAGS.json else document)
