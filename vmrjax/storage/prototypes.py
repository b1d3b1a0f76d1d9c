"""The file of a run's `Prototypes`, in its work directory and in an export."""

import dataclasses
from pathlib import Path

import numpy as np

from vmrjax._support.errors import damage_errors
from vmrjax._support.files import write_arrays
from vmrjax.inference.prototypes import Prototypes

PROTOTYPES = "prototypes.npz"


def write_prototypes(folder: Path, prototypes: Prototypes) -> None:
    write_arrays(folder / PROTOTYPES, **dataclasses.asdict(prototypes))


def read_prototypes(folder: Path, advice: str) -> Prototypes:
    path = folder / PROTOTYPES
    with (
        damage_errors(path, lambda cause: f"{path}: cannot read it ({cause}). {advice}"),
        path.open("rb") as file,
        np.load(file) as arrays,
    ):
        return Prototypes(**arrays)
