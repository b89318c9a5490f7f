"""The SPARCS scenes, with their tags and truth."""

import csv
from pathlib import Path

from benchmarks.runs import Cost, label_once, split_by_tags


class Sparcs:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.truth = root / "truth"
        self.tags = root / "tags.csv"
        self.tagged, self.untagged = split_by_tags(root)

    def read_tag_rows(self) -> list[dict[str, str]]:
        with self.tags.open() as file:
            return list(csv.DictReader(file))

    def label(self, out: Path, *options: object) -> Cost:
        return label_once(self.root / "scenes", out, *options)
