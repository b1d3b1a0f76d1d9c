"""Results as plain-text tables, each with the conventions that its figures follow."""

from collections.abc import Mapping
from typing import Any

from vmrjax._support.tables import Table
from vmrjax.metrics import rejection

Results = dict[str, dict[str, Any]]

_TIES = {
    "miss": "A hit is an IoU above the threshold; a tie is a miss.",
    "hit": "A hit is an IoU at or above the threshold.",
    "rounded": "A hit is an IoU above the threshold; floating-point rounding decides ties.",
}
_LABELS = {"clipped": "Labels are clipped to the video.", "as_written": "Labels are as written."}
_PROTOCOLS = {
    "didemo": "DiDeMo's protocol: the mean over the best three annotators. 'DCM' marks that paper's more lenient IoU.",
    "qvhighlights": "QVHighlights' protocol: any true window may be hit, and mAP is the mean over IoU 0.5 to 0.95.",
}
_REJECTS = f"A prediction rejects by having no moments, or a presence under {rejection.LEAST_PRESENCE}."
_WITH_REJECTION = "With rejection, all queries count: a present one must be kept and hit, and an absent one rejected."
_BESIDE = {"zero_shot": "zero-shot", "trained": "trained model", "blind": "best blind guess"}
# What a run's table shows beside R@1. `metrics.json` has the rest.
_FURTHER = {
    "standard": ("R@5,IoU=0.5", "dR@1,IoU=0.5", "mIoU"),
    "didemo": ("Rank@5", "mIoU", "DCM R@1,IoU=0.7", "DCM mIoU"),
    "qvhighlights": ("MR-full-mAP", "mIoU", "HL-min-VeryGood-mAP", "HL-min-VeryGood-Hit1"),
}


def headline_metrics(found: Mapping[str, Any], protocol: str) -> list[str]:
    recalls = [name for name in found if name.startswith("R@1,")]
    return recalls + [name for name in _FURTHER[protocol] if name in found]


def results_table(results: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns a table with a row for each test split of a run, and under each row what was measured beside it."""
    first = next(iter(results.values()))
    shown = headline_metrics(first, first["protocol"])
    compared = "R@1,IoU=0.5" if "R@1,IoU=0.5" in shown else shown[0]
    header, rows = ["split", "n", *map(short_name, shown), "drop", "skipped", "annotations"], []
    for split, found in results.items():
        drop = f"{found[f'drop {compared}']:.1f}" if f"drop {compared}" in found else ""
        figures = _cells(found, shown)
        rows.append([split, f"{found['n']:,}", *figures, drop, f"{found['skipped']:,}", _source_text(found)])
        below = {label: _cells(other, shown) for label, other in _beside(found).items()}
        if intervals := found.get("intervals"):
            ranges = ["{:.0f}-{:.0f}".format(*intervals[name]) if name in intervals else "" for name in shown]
            below = {"95% interval": ranges, **below}
        rows += [[f"  {label}", "", *cells, "", "", ""] for label, cells in below.items()]
    legend = f"drop: the share of the first row's {short_name(compared)} that is lost."
    legend += " skipped: queries without features."
    if any(name.startswith("HL-") for name in shown):
        legend += " HL: highlights that are graded very good."
    if chosen_on := first["chosen_on"]:
        legend += f" Checkpoint: step {first['step']:,}, chosen on {chosen_on}."
    notes = [*conventions_notes(first), legend]
    if "trained" in first:
        notes.append(f"Training did not beat zero-shot similarity on {chosen_on}, so this run answers by that.")
    notes += [
        f"On {split}, {short_name(compared)} is not above that of a guess that never sees the video: "
        f"{found[compared]:.2f} against {found['blind'][compared]:.2f}."
        for split, found in results.items()
        if "blind" in found and found[compared] <= found["blind"][compared]
    ]
    notes += [
        f"The model was trained on {found['videos_trained_on']:,} video(s) of {split}, so that figure flatters it."
        for split, found in results.items()
        if "videos_trained_on" in found and "insert_seconds" not in found
    ]
    if first.get("intervals") == {}:
        notes.append("One test video is too few for an interval, so these figures say very little.")
    notes += [
        f"Telling the right video from a wrong one, on {split}: AUROC {found['presence AUROC']:.1f}, "
        f"calibration error {found['presence ECE']:.1f}."
        for split, found in results.items()
        if "presence AUROC" in found
    ]
    notes += [_rejection_text(split, found, compared) for split, found in results.items() if rejection.COUNT in found]
    notes += first.get("notes", [])
    return Table("", header, rows, (0, len(header) - 1), notes).as_text()


def _cells(found: Mapping[str, Any], names: list[str]) -> list[str]:
    return [f"{found[name]:.2f}" if name in found else "" for name in names]


def _beside(found: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Returns the other systems' figures, by the labels of their rows."""
    others = {label: found[key] for key, label in _BESIDE.items() if key in found}
    return {f"{label} ({other['name']})" if "name" in other else label: other for label, other in others.items()}


def _rejection_text(split: str, found: Mapping[str, Any], compared: str) -> str:
    text = (
        f"On {split}, {found[rejection.REJECTED]:.1f}% of {found[rejection.COUNT]:,} absent queries are rejected and "
        f"{found[rejection.KEPT]:.1f}% of the present ones kept; {short_name(compared)} with rejection is "
        f"{found[rejection.with_rejection(compared)]:.2f}."
    )
    if (share := found.get(rejection.REJECTED_AT_KEPT)) is not None:
        text += f" The threshold that keeps {rejection.KEPT_PERCENT}% rejects {share:.1f}%."
    return text


def _source_text(found: Mapping[str, Any]) -> str:
    source = found["annotations"]
    if "insert_seconds" in found:
        source += f" + {found['insert_seconds']:.4g} s of noise"
        if found["insert_at"] == "end":
            source += " at the end"
        if found["left_out"]:
            source += f", less {found['left_out']:,} long moments"
    return source


def score_table(found: Mapping[str, Any]) -> str:
    """Returns a table of recalls by threshold for one set of predictions, followed by its other figures."""
    figures = {name: value for name, value in found.items() if isinstance(value, float)}
    recalls = [name.partition(",IoU=") for name in figures if ",IoU=" in name]
    kinds, thresholds = (list(dict.fromkeys(parts[index] for parts in recalls)) for index in (0, 2))
    grid = [
        ["IoU", *thresholds],
        *([kind, *_cells(figures, [f"{kind},IoU={iou}" for iou in thresholds])] for kind in kinds),
    ]
    brief = ("MR-full-R1@0.5", "MR-full-R1@0.7", "MR-full-mAP@0.5", "MR-full-mAP@0.75")
    rest = [name for name in figures if ",IoU=" not in name and (name in brief or not ("MR-" in name and "@" in name))]
    counts = "{clipped:,} clipped, {dropped:,} dropped as empty, {missing:,} without a prediction".format_map(found)
    counts += f", {found['unanswered']:,} answered with no times" if found.get("unanswered") else ""
    queries, notes = f"{found['n']:,}", conventions_notes(found)
    if rejection.COUNT in found:
        queries += f" present and {found[rejection.COUNT]:,} absent"
        notes = [*notes, _REJECTS, _WITH_REJECTION] if recalls else [f"In percent. {_REJECTS}"]
    tables = [
        Table.of(rows).as_text()
        for rows in (grid if recalls else [], [[name, f"{figures[name]:.2f}"] for name in rest])
        if rows
    ]
    return "\n\n".join([f"{queries} queries of {found['annotations']} ({counts})", *tables, "\n".join(notes)])


def short_name(name: str) -> str:
    return name.replace(",IoU=", " ").removeprefix("MR-full-").replace("HL-min-VeryGood-", "HL ")


def conventions_notes(found: Mapping[str, Any]) -> list[str]:
    general = f"In percent. {_TIES[found['ties']]} {_LABELS[found['labels']]}"
    protocol = _PROTOCOLS.get(found["protocol"])
    return [general, protocol] if protocol else [general]
