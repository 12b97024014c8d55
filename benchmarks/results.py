"""Rows of results, their JSON files, and the rules that say whether one has regressed."""

import json
import re
import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

STATED = Path(__file__).with_name("stated.json")


@dataclass
class Row:
    """Times are in milliseconds, and memory is in bytes."""

    name: str
    work: str = ""
    ours: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    ratio: float | None = None
    """The fastest peer's time over ours."""
    inexact: dict[str, str] = field(default_factory=dict)
    """What each inexact peer gives up."""
    floor: float | None = None
    error: float | None = None
    peak: int | None = None
    limit: int | None = None
    failure: str = ""
    setup: str = ""
    """The hardware, a semicolon, and the software."""

    def __post_init__(self) -> None:
        if self.ratio is None and self.ours and self.peers:
            self.ratio = rounded(self.peers[self.fastest] / self.ours)

    @property
    def fastest(self) -> str:
        return min(self.peers, key=self.peers.__getitem__, default="")

    @property
    def hardware(self) -> str:
        return self.setup.partition(";")[0]

    @property
    def key(self) -> tuple[str, str]:
        return self.hardware, self.name


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def load(path: Path) -> list[Row]:
    setups = json.loads(path.read_text()) if path.exists() else {}
    return [Row(**fields, setup=setup) for setup, rows in setups.items() for fields in rows]


def save(rows: list[Row], path: Path) -> None:
    """A line for each row, under its setup. A killed process leaves the earlier file whole."""
    setups = defaultdict(list)
    for row in rows:
        fields = {key: value for key, value in asdict(row).items() if value not in (None, "", {})}
        setups[fields.pop("setup", "")].append(json.dumps(fields))
    blocks = [
        f"{json.dumps(s)}: [\n  " + ",\n  ".join(lines) + "\n]" for s, lines in setups.items()
    ]
    path.with_suffix(".part").write_text("{\n" + ",\n".join(blocks) + "\n}\n")
    path.with_suffix(".part").replace(path)


def margin(stated: Row) -> float:
    """The share of a ratio that noise may take. A GPU's long calls are the steadiest."""
    return 0.2 if stated.name.startswith("G") and (stated.ours or 0) >= 2 else 0.4


def verdict(row: Row, stated: list[Row]) -> str:
    """Starts with FAILED if the row fails the run."""
    before = next((other for other in stated if other.key == row.key), None)
    if row.failure:
        return f"FAILED: {row.failure}"
    if row.ours is None:
        return "ok"
    if before is None or before.ratio is None:
        return "no stated ratio"
    if before.fastest not in row.peers:
        return f"not judged without {before.fastest}"
    # A peer that the stated ratio did not know says nothing about a change in Gunwale.
    ratio = min(row.peers[peer] for peer in row.peers.keys() & before.peers.keys()) / row.ours
    if ratio < before.ratio * (1 - margin(before)):
        return f"FAILED: regressed from {before.ratio:.3g}x to {ratio:.3g}x"
    return "ok"


def updated(stated: list[Row], measured: list[Row]) -> list[Row]:
    """Takes each measured row, unless it failed or a missing peer would flatter it."""
    rows = {row.key: row for row in stated}
    for row in measured:
        before = rows.get(row.key, row)
        if row.failure:
            print(f"{row.name} is not updated: {row.failure}")
        elif before.peers and before.fastest not in row.peers:
            print(f"{row.name} is not updated: the run lacks {before.fastest}")
        else:
            rows[row.key] = row
    return sorted(rows.values(), key=in_order)


def in_order(row: Row) -> tuple[str, str]:
    """G2 comes before G10."""
    return row.hardware, re.sub(r"\d+", lambda digits: digits[0].zfill(9), row.name)


def change(ours: list[float], theirs: list[float]) -> tuple[float, float, str]:
    """From each process's time in two builds: the share that we add, the spread, and a verdict."""
    added = statistics.median(ours) / statistics.median(theirs) - 1
    spread = max((max(times) - min(times)) / statistics.median(times) for times in (ours, theirs))
    if added <= 0.05:
        return added, spread, "ok"
    return added, spread, "within the spread" if added <= spread else "FAILED: slower"
