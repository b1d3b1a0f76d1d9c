"""Usage: vmrjax sweep --config=NAME|FILE.toml --workdir=DIR [--features=COLUMN=PATH ...] [--config.NAME=VALUE ...]

Trains models × seeds × settings, and writes their report into WORKDIR/report. The same command skips the finished
runs and resumes the others. `vmrjax list` shows the built-in sweeps.

A column whose features are not given is skipped.
--config.train.patience=N stops a run after N validations without gain.
"""

import collections
import dataclasses
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vmrjax
from vmrjax._support.errors import UserError, first_few, several
from vmrjax._support.printing import printable
from vmrjax._support.tables import Table
from vmrjax.cli.arguments import Flags, named_paths

if TYPE_CHECKING:
    from vmrjax.analysis.sweeps.running import Swept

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
        columns=FLAGS.columns,
        rows=FLAGS.rows,
        index=index,
        count=count,
        dry_run=FLAGS.dry_run,
        **places,
    )
    text = _estimate(swept) if FLAGS.dry_run else _summary(swept)
    root = Path(FLAGS.workdir).expanduser()
    if FLAGS.report and not FLAGS.dry_run and (FLAGS.count or 1) == 1 and (swept.trained or swept.finished_before):
        _log.info("\n== The report ==")
        text = f"{vmrjax.report(root, root / 'report', examples=0)}\n\n{text}\nThe report is in {root / 'report'}"
    print(_as_json(swept) if FLAGS.json else text)
    if swept.failed:
        by_cause = collections.defaultdict(list)
        for folder, cause in swept.failed.items():
            by_cause[cause].append(str(folder))
        problems = [f"{first_few(folders, 2)}: {cause}" for cause, folders in by_cause.items()]
        raise several(problems, f"{len(swept.failed):,} run(s) failed. The same command tries them again.")


def _summary(swept: "Swept") -> str:
    counts = {"trained": swept.trained, "finished before": swept.finished_before, "failed": swept.failed}
    if swept.busy:
        counts["in use by another process"] = swept.busy
    listed = ", ".join(f"{len(runs):,} {state}" for state, runs in counts.items())
    return "\n".join([f"Runs: {listed}.", *_skips(swept)])


def _estimate(swept: "Swept") -> str:
    from vmrjax.analysis.sweeps.running import SECONDS_PER_HOUR

    rows = []
    for folder, (runs, (steps, a_step, seconds)) in swept.timings.items():
        name = printable(str(Path(*folder.parts[-2:])))
        rows.append([name, str(runs), f"{steps:,}", f"{a_step:.3g}", f"{runs * seconds / SECONDS_PER_HOUR:.2f}"])
    total = (
        f"About {swept.hours:.3g} hours on this machine, for {sum(runs for runs, _ in swept.timings.values()):,} "
        f"run(s); {len(swept.finished_before):,} are finished. Runs that resume or stop early take less."
    )
    return "\n".join(
        [Table.of([["row", "runs", "steps", "seconds a step", "hours"], *rows]).as_text(), total, *_skips(swept)]
    )


def _skips(swept: "Swept") -> list[str]:
    return [printable(f"Skipped {column}: {reason}.") for column, reason in swept.skipped_columns.items()]


def _as_json(swept: "Swept") -> str:
    timings = {str(folder): {"runs": runs, **timing._asdict()} for folder, (runs, timing) in swept.timings.items()}
    failed = {str(folder): cause for folder, cause in swept.failed.items()}
    estimate = {"timings": timings, "hours": swept.hours if FLAGS.dry_run else None}
    return json.dumps(dataclasses.asdict(swept) | {"failed": failed} | estimate, indent=2, default=str)
