"""Counts what a compiled GPU program launches in one call, from its text."""

import collections
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(.*)$", re.MULTILINE)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_COLLECTIVE = re.compile(r"(all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(-start)?$")
_NO_WORK = re.compile(r"parameter|constant|tuple|get-tuple-element|bitcast|opt-barrier|after-all|.*-done")


class Instruction(NamedTuple):
    name: str
    shape: str
    operation: str
    operands: str
    attributes: str


def count_launches(text: str) -> collections.Counter[str]:
    """Returns the `kernels`, of which some are `cudnn` calls, the `loops`, the `collectives` and the `bytes` written.

    What a loop holds counts once for each round.
    """
    computations, counts = {}, collections.Counter[str]()
    for is_entry, name, body in _COMPUTATION.findall(text):
        computations["" if is_entry else name] = [Instruction(*found) for found in _INSTRUCTION.findall(body)]

    def called(instruction: Instruction, role: str) -> str:
        return re.findall(rf"\b{role}=%([\w.-]+)", instruction.attributes)[0]

    def launched(computation: str, rounds: int) -> Iterator[tuple[Instruction, int]]:
        for one in computations[computation]:
            if one.operation == "while":
                counts["loops"] += 1
                (trips,) = re.findall(r'"known_trip_count":\{"n":"(\d+)"', one.attributes) or [1]
                yield from launched(called(one, "body"), rounds * int(trips))
            elif one.operation in ("call", "async-start"):
                yield from launched(called(one, "(?:to_apply|calls)"), rounds)
            elif not _NO_WORK.fullmatch(one.operation):
                yield one, rounds

    for one, rounds in launched("", 1):
        counts["collectives" if _COLLECTIVE.match(one.operation) else "kernels"] += rounds
        counts["cudnn"] += rounds * ('custom_call_target="__cudnn' in one.attributes)
        # A loop's stacked results are filled in place, a row at a time.
        counts["bytes"] += _bytes_of(one) * (1 if "dynamic_update_slice" in one.name.replace("-", "_") else rounds)
    return counts


def is_one_graph(thunks: str) -> bool:
    """Says whether XLA's list of thunks, in which those inside another are indented, is a single CUDA graph."""
    return re.findall(r"^\d+: (k\w+)", thunks, re.MULTILINE) == ["kCommandBuffer"]


def _bytes_of(instruction: Instruction) -> int:
    arrays = _ARRAY.findall(instruction.shape)
    # A library call's last result is its scratch memory.
    if instruction.operation == "custom-call" and len(arrays) > 1:
        arrays.pop()
    return sum(int(bits or 8) // 8 * math.prod(map(int, filter(None, sizes.split(",")))) for bits, sizes in arrays)
