"""Usage: vmrjax demo [--workdir=DIR] [--config.NAME=VALUE ...]

Generates a small dataset with a location bias, trains tcn and tcn+dcm on it, and compares them. Needs no network.
"""

import logging
from pathlib import Path

from vmrjax.cli.arguments import Flags

FLAGS = Flags(__doc__, takes=["overrides"])
FLAGS.string("workdir", "vmrjax-demo", "The folder for both runs and the picture.")

_MEANINGS = {
    "test_iid": "moments lie where they did in training",
    "test_ood": "moments lie elsewhere",
    "test_ood1": "test_iid with {insert_seconds:g} s of noise prepended",
    "test_ood2": "test_iid with {insert_seconds:g} s of noise prepended",
}


def run() -> None:
    from vmrjax._support.tables import Table
    from vmrjax.analysis.demo import run_demo

    # A newcomer needs to see which model is training, and its progress bar, but not each validation.
    logging.getLogger("vmrjax").setLevel(logging.WARNING)
    logging.getLogger(run_demo.__module__).setLevel(logging.INFO)
    demo = run_demo(Path(FLAGS.workdir).expanduser(), FLAGS.overrides)
    rows = [["split", *demo.results, ""]]
    for split, meaning in _MEANINGS.items():
        found = [results[split] for results in demo.results.values()]
        rows.append([split, *(f"{metrics['R@1,IoU=0.5']:.1f}" for metrics in found), meaning.format(**found[0])])
    print(f"\nR@1 at IoU 0.5, in percent, on generated data (one seed, {found[0]['n']} queries a split):")
    print(Table.of(rows, text_columns=(0, len(rows[0]) - 1)).as_text())

    example = demo.example
    print(f'\nA query of test_ood: "{example.sentence}" in a video of {example.video.duration:g} s')
    print(f"  {'truth':<9}{example.spans[0][0]:5.1f} to {example.spans[0][1]:4.1f} s")
    for model, moment in demo.answers.items():
        print(f"  {model:<9}{moment.start:5.1f} to {moment.end:4.1f} s, score {moment.score:.2f}")
    print(f"Its score map is in {demo.picture}")
