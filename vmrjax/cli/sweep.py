"""Usage: vmrjax sweep --config=NAME|FILE.toml --workdir=DIR [--features=COLUMN=PATH ...] [--config.NAME=VALUE ...]

Trains models × seeds × settings, and writes their report into WORKDIR/report. The same command skips the finished
runs and resumes the others. `vmrjax list` shows the built-in sweeps.

A column whose features are not given is skipped.
--config.train.patience=N stops a run after N validations without gain.
"""

import collections
import json
import logging
from pathlib import Path
from typing import Any

import vmrjax
from vmrjax._support.errors import UserError, first_few, several
from vmrjax.cli.arguments import Flags, named_paths

FLAGS = Flags(__doc__, required=("config", "workdir"), takes=["overrides", "plugins"])
FLAGS.string("config", None, "A built-in sweep, such as dcm_table2, or a TOML file.")
FLAGS.string("workdir", None, "The folder for all the runs.")
FLAGS.strings("features", [], "COLUMN=PATH, once for each column that you have.")
FLAGS.strings("text_features", [], "COLUMN=PATH, in place of that column's words.")
FLAGS.strings("annotations", [], "DATASET=DIR or COLUMN=DIR, unless fetched.")
FLAGS.comma_list("seeds", [], "Run these seeds in place of the sweep's, such as 0,1,2.")
FLAGS.comma_list("columns", [], "Run only these.")
FLAGS.comma_list("rows", [], "Run only these.")
FLAGS.integer("index", None, "For a job array: which share of the runs to take, from 0.")
FLAGS.integer("count", None, "How many shares there are.", lower_bound=1)
FLAGS.switch("dry_run", False, "Only time a few steps of each row, and estimate the hours.")
FLAGS.switch("report", True, "--noreport leaves the report to `vmrjax report`.")
FLAGS.switch("json", False, "Print what became of each run as JSON.")

_log = logging.getLogger(__name__)


def run() -> None:
    index, count = FLAGS.share()
    places: dict[str, Any] = {}
    for flag in ("annotations", "features", "text_features"):
        given = named_paths(FLAGS[flag].value)
        if any(not name for name, _ in given):
            raise UserError(f"--{flag} takes COLUMN=PATH. For all columns at once, pass --config.data.{flag}=PATH.")
        places[flag] = dict(given)
        if len(places[flag]) < len(set(given)):
            advice = "Join streams of features as COLUMN=FIRST,SECOND." if flag == "features" else "Keep one."
            raise UserError(f"--{flag} names one column twice. {advice}")
    FLAGS.load_plugins()
    swept = vmrjax.sweep(
        FLAGS.config,
        FLAGS.workdir,
        FLAGS.overrides,
        seeds=[int(seed) if seed.isdecimal() else seed for seed in FLAGS.seeds],
        index=index,
        count=count,
        **FLAGS.given("columns", "rows", "dry_run"),
        **places,
    )
    text = swept.estimate() if FLAGS.dry_run else swept.summary()
    root = Path(FLAGS.workdir).expanduser()
    if FLAGS.report and not FLAGS.dry_run and count == 1 and (swept.trained or swept.finished_before):
        _log.info("\n== The report ==")
        text = f"{vmrjax.report(root, root / 'report', examples=0)}\n\n{text}\nThe report is in {root / 'report'}"
    print(json.dumps(swept.as_json(FLAGS.dry_run), indent=2, default=str) if FLAGS.json else text)
    if swept.failed:
        by_cause = collections.defaultdict(list)
        for folder, cause in swept.failed.items():
            by_cause[cause].append(str(folder))
        problems = [f"{first_few(folders, 2)}: {cause}" for cause, folders in by_cause.items()]
        raise several(problems, f"{len(swept.failed):,} run(s) failed. The same command tries them again.")
