"""Times calls, checks their results and prints one table."""

import fnmatch
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

Work = Callable[[], object]
MIB = 2**20


class Target(NamedTuple):
    """`needed` is a ratio to the first peer, and `goal` a higher aim against any one of them."""

    needed: float
    goal: float | None = None
    goal_peer: str | None = None


@dataclass
class Row:
    """A figure of ours beside its reference. `ratio` is larger when we do better."""

    name: str
    work: str
    ours: str
    reference: str
    ratio: float
    needed: float
    error: float | None = None
    bound: float = 1e-5
    times: dict[str, float] = field(default_factory=dict)
    """In milliseconds: ours first, then each peer's."""
    floor: float | None = None
    goal: float | None = None
    """The time that reaches the goal."""

    @property
    def right(self) -> bool:
        return self.error is None or self.error <= self.bound

    @property
    def passes(self) -> bool:
        return self.right and self.ratio >= self.needed

    def line(self) -> str:
        error = "" if self.error is None else f"{self.error:.1e}"
        verdict = "ok" if self.passes else ("short" if self.right else "WRONG")
        floor = "" if self.floor is None else show(self.floor)
        goal = "" if self.goal is None else show(self.goal)
        if self.goal is not None and self.passes and self.times["Gunwale"] <= self.goal:
            verdict = "goal"
        cells = [self.name, self.work, self.ours, floor, self.reference, f"{self.ratio:.3g}"]
        return "| " + " | ".join([*cells, f"{self.needed:.3g}", goal, error, verdict]) + " |"


HEADER = (
    "| id | work | Gunwale | floor | against | ratio | target | goal | worst error | |\n"
    + "|---" * 10
    + "|"
)


@dataclass
class Bench:
    """Collects the rows of one device."""

    patterns: list[str]
    device: str
    with_rivals: bool
    rows: list[Row] = field(default_factory=list)

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def wants(self, name: str) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in self.patterns)

    def milliseconds(self, work: Work) -> float:
        """The median wall time after a warm-up: 3 to 25 runs, for about a second."""
        if self.device == "cpu":
            # The last library's threads spin for a while, on the cores that this one needs.
            time.sleep(0.5)
        times: list[float] = []
        while len(times) < 4 or (len(times) < 26 and sum(times[1:]) < 1):
            self.wait()
            start = time.perf_counter()
            work()
            self.wait()
            times.append(time.perf_counter() - start)
            # A peer that takes many seconds gains nothing from a warm-up.
            if times[0] > 4:
                return 1000 * times[0]
        return 1000 * statistics.median(times[1:])

    def add(self, row: Row) -> None:
        self.rows.append(row)
        print(row.line(), flush=True)

    def add_peak(self, name: str, work: str, measured: int, planned: int) -> None:
        """The measured peak must reach nine tenths of the plan's, and never pass it."""
        ours, reference = f"{measured / MIB:,.1f} MiB", f"planned {planned / MIB:,.1f} MiB"
        excess = max(0, measured / planned - 1)
        self.add(Row(name, f"peak of {work}", ours, reference, measured / planned, 0.9, excess, 0))

    def compare(
        self,
        name: str,
        work: str,
        ours: Work,
        peers: dict[str, Work],
        target: Target,
        error: float,
        bound: float = 1e-5,
        floor: float | None = None,
    ) -> float:
        """Adds a row whose ratio is to the first of `peers`, and returns our time."""
        mine = self.milliseconds(ours)
        times = {peer: self.milliseconds(call) for peer, call in peers.items()}
        first = next(iter(times))
        reference = "; ".join(f"{peer} {show(taken)}" for peer, taken in times.items())
        row = Row(
            name, work, show(mine), reference, times[first] / mine, target.needed, error, bound
        )
        row.times, row.floor = {"Gunwale": mine, **times}, floor
        if target.goal is not None:
            row.goal = times[target.goal_peer or first] / target.goal
        self.add(row)
        return mine


def show(milliseconds: float) -> str:
    return f"{milliseconds:.3g} ms" if milliseconds < 100 else f"{milliseconds:,.0f} ms"
