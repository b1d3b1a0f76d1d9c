"""Folders of results from version 0.1, which kept no manifest of its files."""

import json
from pathlib import Path


def files_of_evaluate(folder: Path) -> list[str]:
    """Returns the names of the figures, predictions and labels there, if they look as `evaluate --out` left them."""
    results = json.loads((folder / "metrics.json").read_bytes())
    answered = [f"predictions/{split}.jsonl" for split, found in results.items() if "chosen_on" in found]
    if not answered or not all((folder / name).is_file() for name in answered):
        return []
    return ["metrics.json", *answered, *(f"labels/{split}.jsonl" for split in ("train", "val", *results))]
