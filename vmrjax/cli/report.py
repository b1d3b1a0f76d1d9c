"""Usage: vmrjax report [DIR ...] [--predictions=NAME=FILE ...] [--out=DIR]

Tables for the runs in or below these folders: means over seeds, intervals over videos, and paired tests. Runs on
different data get different tables. --out adds figures, and writes index.html, and the tables as .md, .tex and .csv.

Other systems' predictions become rows too. Files under one NAME are its seeds or its splits. With no runs, give
--annotations, and any --config.data.NAME=VALUE that reading them needs.
"""

import collections
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from vmrjax.cli.arguments import MISSING_HELP, SEEN_HELP, define_plugins, load_plugins, named_paths, parse

FLAGS = flags.FlagValues()
flags.DEFINE_multi_string("workdir", [], "A run, a sweep, or any folder of runs. The same as DIR.", flag_values=FLAGS)
flags.DEFINE_multi_string("predictions", [], "NAME=FILE, or just FILE; or a folder of files.", flag_values=FLAGS)
flags.DEFINE_string("annotations", None, "The labels, if there are no runs.", flag_values=FLAGS)
flags.DEFINE_string("out", None, "A folder for the page, the tables and the figures.", flag_values=FLAGS)
flags.DEFINE_string("against", None, "Test every row against this one, not its backbone.", flag_values=FLAGS)
flags.DEFINE_multi_string("metric", [], "Show this one, such as R@1,IoU=0.5. Can be repeated.", flag_values=FLAGS)
flags.DEFINE_list("splits", [], "Show only these. `val` alone hides every test figure.", flag_values=FLAGS)
flags.DEFINE_bool("choose", False, "Show each model only at its best settings on val.", flag_values=FLAGS)
flags.DEFINE_string("seen", None, SEEN_HELP, flag_values=FLAGS)
flags.DEFINE_enum("missing", "error", ["error", "miss"], MISSING_HELP, flag_values=FLAGS)
flags.DEFINE_integer("examples", 1, "How many single queries to draw.", lower_bound=0, flag_values=FLAGS)
flags.DEFINE_string("query", "", "Draw queries that contain this text.", flag_values=FLAGS)
flags.DEFINE_bool("json", False, "Print every figure as JSON.", flag_values=FLAGS)
define_plugins(FLAGS)

_log = logging.getLogger(__name__)


def run(arguments: Sequence[str]) -> None:
    folders: list[str] = []
    overrides = parse(FLAGS, arguments, __doc__, overrides=True, positional=folders)
    predictions = collections.defaultdict(list)
    for name, path in named_paths(FLAGS.predictions):
        predictions[name or Path(path).stem].append(path)
    import vmrjax

    load_plugins(FLAGS.plugin)
    document = vmrjax.report(
        [*FLAGS.workdir, *folders],
        FLAGS.out,
        predictions=predictions,
        annotations=FLAGS.annotations,
        overrides=overrides,
        against=FLAGS.against,
        metrics=FLAGS.metric,
        splits=FLAGS.splits,
        seen=FLAGS.seen,
        missing_are_misses=FLAGS.missing == "miss",
        figures=bool(FLAGS.out),
        examples=FLAGS.examples,
        query=FLAGS.query,
        choose=FLAGS.choose,
    )
    print(json.dumps(document.facts, indent=2) if FLAGS.json else document)
    if FLAGS.out:
        _log.info("The page is %s", Path(FLAGS.out, "index.html"))
