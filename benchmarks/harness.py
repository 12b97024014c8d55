"""Times a call beside its peers, and checks every result."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from checks import WrongNeighbours
from results import Row, rounded

Work = Callable[[], Any]
Check = Callable[[Any], float]
"""The error of a result."""
Cases = Iterator[tuple[str, Callable[[], Row]]]
"""Ids, each with the function that measures its row."""


class Peer(NamedTuple):
    call: Work
    flaw: str = ""
    """What its method gives up, even where its result passes the check."""
    read: Callable[[Any], Any] | None = lambda result: result
    """Puts a result in the form of ours, off the clock. None if the call does other work."""


@dataclass
class Bench:
    device: str
    seconds: float = 1
    alone: bool = False
    """Time Gunwale only, with no peers, floors or checks."""
    compiles: bool = True
    embeddings: Sequence[str] = ()
    build: str = ""
    """The folder of the other build, when that is the one being timed."""
    clock: Callable[[], float] = time.perf_counter

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def once(self, work: Work) -> tuple[float, Any]:
        self.wait()
        start = self.clock()
        result = work()
        self.wait()
        return self.clock() - start, result

    def enough(self, times: list[float]) -> bool:
        """Three runs unless they are long, then up to 25 within `seconds`, or more within 20 ms."""
        if len(times) < 3:
            return sum(times) >= max(4 * self.seconds, 0.5)
        return sum(times) >= (self.seconds if len(times) < 25 else 0.02)

    def measure(self, work: Work, inspect: Callable[[Any], Any]) -> tuple[float, Any]:
        """The median time in milliseconds, and what `inspect` says of the warm-up."""
        first, result = self.once(work)
        found = inspect(result)
        del result
        times = []
        if self.device == "cpu":
            # The last library's threads spin for a while, on the cores that this one needs.
            time.sleep(self.seconds / 2)
            # Nothing compiles here, and a call of many seconds gains nothing from a warm-up.
            times = [first] if first > 4 else []
        while not self.enough(times):
            # The result is dropped at once, so that freeing it is timed too.
            times.append(self.once(lambda: work() is None)[0])
        return rounded(1000 * statistics.median(times)), found

    def compare(
        self,
        work: str,
        ours: Work,
        peers: Mapping[str, Peer],
        check: Check,
        bound: float = 1e-5,
        floor: Callable[[], float] | None = None,
    ) -> Row:
        """Our result must be within `bound`. A peer's is marked if it is not."""
        mine, error = self.measure(ours, (lambda _: None) if self.alone else check)
        if self.alone:
            return Row("", work, mine)
        times, inexact = {}, {}
        for name, peer in peers.items():
            try:
                times[name], flaw = self.measure(peer.call, inspector(peer, check, bound))
            except Exception as reason:
                print(f"{name} is left out: {type(reason).__name__}: {str(reason)[:200]}")
                continue
            if flaw:
                inexact[name] = flaw
        row = Row("", work, mine, times, inexact=inexact, error=rounded(error))
        row.floor = (round(floor(), 3) or None) if floor else None
        row.failure = "" if error <= bound else f"an error of {error:.1e} is above {bound:.1e}"
        return row

    def with_peak(self, row: Row, work: Work) -> Row:
        if self.device == "cuda" and not self.alone:
            row.peak = peak_bytes(work)
        return row


def inspector(peer: Peer, check: Check, bound: float) -> Callable[[Any], str]:
    def flaw(result: Any) -> str:
        try:
            error = check(peer.read(result)) if peer.read else 0
        except WrongNeighbours:
            return "inexact: wrong neighbours"
        except Exception as reason:
            print(f"A peer's result could not be checked: {reason!r}")
            return peer.flaw or "not checked"
        if error <= bound:
            return peer.flaw
        return f"inexact: error {error:.1e}" if math.isfinite(error) else "inexact"

    return flaw


def peak_bytes(work: Work) -> int:
    """What `work` asks of PyTorch's CUDA allocator, which also serves Gunwale here."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    work()
    return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)


def peak_row(work: str, peak: int, limit: int) -> Row:
    """To pass a plan or a budget is a wrong result."""
    failure = "" if peak <= limit else f"{peak:,} bytes are above the limit of {limit:,}"
    return Row("", work, peak=peak, limit=limit, failure=failure)
