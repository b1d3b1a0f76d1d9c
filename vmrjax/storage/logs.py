"""What a run reports as it goes: lines of JSON, and the TensorBoard events and the plot that are made from them."""

import contextlib
import io
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vmrjax._support.errors import file_errors
from vmrjax._support.files import write_atomic

Line = dict[str, Any]
# It takes figures by name, and their step.
Callback = Callable[[dict[str, float], int], object]

_KINDS = ("train", "validation", "speed")
_EVENTS, _CURVES = "tensorboard", "curves.png"
_SECONDS_BETWEEN_PLOTS = 60
_PLOT_COLUMNS = 3
_MOST_MARKED_POINTS = 29
_NOT_FIGURES = ("step", "seconds", "n")


def own_paths(folder: Path) -> list[Path]:
    """Returns the paths that the logs take in a work directory, with the log of the losses first."""
    return [*(folder / f"{kind}.jsonl" for kind in _KINDS), folder / _EVENTS, folder / _CURVES]


def read_log(folder: Path, kind: str) -> list[Line]:
    """Returns the undamaged lines of the log `train`, `validation` or `speed`."""
    path = folder / f"{kind}.jsonl"
    with file_errors(path, "read the log"):
        texts = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    lines = []
    for text in texts:
        with contextlib.suppress(ValueError):
            line = json.loads(text)
            if text.endswith(b"\n") and isinstance(line, dict) and "step" in line:
                lines.append(line)
    return lines


def named(kind: str, line: Line) -> dict[str, float]:
    """Returns a line's figures under the names that TensorBoard shows."""
    return {
        f"{kind}/{name}": value for name, value in line.items() if isinstance(value, float) and name not in _NOT_FIGURES
    }


class RunLogs:
    def __init__(self, folder: Path, writes: bool, callback: Callback | None = None) -> None:
        self._folder, self._writes, self._callback = folder, writes, callback
        self._drawn = time.monotonic()
        self._paths = dict(zip(_KINDS, own_paths(folder), strict=False))
        self._events = folder / _EVENTS / f"events.out.tfevents.{time.time_ns() // 1000}.vmrjax"

    def rewind(self, keeps_loss: Callable[[int], bool], keeps_validation: Callable[[int], bool]) -> None:
        """Forgets the steps that will be done again, and a torn last line. The events are then written afresh."""
        if not self._writes:
            return
        events = [_event(None, {})]
        for kind, path in self._paths.items():
            keeps = keeps_validation if kind == "validation" else keeps_loss
            lines = [line for line in read_log(self._folder, kind) if keeps(line["step"])]
            write_atomic(path, "".join(json.dumps(line) + "\n" for line in lines))
            events += [_event(kind, line) for line in lines]
        with file_errors(self._events.parent, "replace the events"):
            for earlier in (*self._events.parent.glob("events.*.vmrjax"), *self._events.parent.glob(".*.partial")):
                earlier.unlink()
        write_atomic(self._events, b"".join(events))

    def add(self, kind: str, line: Line) -> None:
        if self._writes:
            _append(self._paths[kind], json.dumps(line).encode() + b"\n")
            _append(self._events, _event(kind, line))
            if self._callback:
                self._callback(named(kind, line), line["step"])

    def sync(self) -> None:
        """Flushes the logs to disk, so that after a power cut they reach as far as the checkpoint does."""
        if not self._writes:
            return
        for path in self._paths.values():
            with file_errors(path, "write the log"), path.open("ab") as file:
                os.fsync(file.fileno())

    def draw(self) -> None:
        if self._writes:
            picture = _draw_curves(read_log(self._folder, "train"), read_log(self._folder, "validation"))
            write_atomic(self._folder / _CURVES, picture)
        self._drawn = time.monotonic()

    def draw_now_and_then(self) -> None:
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN_PLOTS:
            self.draw()


def _draw_curves(losses: list[Line], validations: list[Line]) -> bytes:
    """Returns a PNG. Each loss term has a panel of its own, since they differ by orders of magnitude."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    terms = [name for name in (losses[0] if losses else ()) if name not in ("step", "seconds")]
    rows = -(-(len(terms) + 1) // _PLOT_COLUMNS)
    figure = Figure(figsize=(4.2 * _PLOT_COLUMNS, 3 * rows))
    # Fixed margins, since a layout engine takes longer than all the drawing.
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.17 / rows, top=1 - 0.12 / rows, wspace=0.25, hspace=0.4)
    panels = [figure.add_subplot(rows, _PLOT_COLUMNS, index + 1) for index in range(len(terms) + 1)]
    for name in validations[0] if validations else ():
        if name.startswith(("R@1,", "mIoU")):
            panels[0].plot(*_series(validations, name), marker="o", markersize=3, label=name)
    panels[0].set_title("validation, in percent")
    if validations:
        panels[0].legend(fontsize="small")
    for panel, name in zip(panels[1:], terms, strict=True):
        panel.plot(*_series(losses, name), linewidth=1, marker="." if len(losses) <= _MOST_MARKED_POINTS else None)
        panel.set_title("loss (weighted sum)" if name == "loss" else name, parse_math=False)
    for panel in panels:
        panel.set(xlabel="step", xlim=(0, None))
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        panel.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=90)
    return picture.getvalue()


def _series(lines: list[Line], name: str) -> tuple[list[float], list[float]]:
    return [line["step"] for line in lines], [line[name] for line in lines]


def _append(path: Path, content: bytes) -> None:
    advice = "Put that right, and the same command goes on from the latest checkpoint."
    with file_errors(path, "write the log", advice), path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            file.truncate(size)
            raise


def _event(kind: str | None, line: Line) -> bytes:
    """Returns one record of an event file or, with no kind, the record that opens the file."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    event = Event(wall_time=time.time(), step=line.get("step", 0))
    if kind is None:
        event.file_version = "brain.Event:2"
    for name, value in named(kind or "", line).items():
        event.summary.value.add(tag=name, simple_value=value)
    record = io.BytesIO()
    RecordWriter(record).write(event.SerializeToString())
    return record.getvalue()
