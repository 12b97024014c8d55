"""The bar that `progress=True` draws on standard error."""

import datetime
import sys
import time

_WIDTH = 30


class Bar:
    """Redraws one line as `(done, total)` reports arrive."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._start = time.monotonic()
        self._line_is_open = False

    def __call__(self, done: int, total: int) -> None:
        share = done / total if total else 1.0
        elapsed = time.monotonic() - self._start
        if done == total:
            timing = f"in {datetime.timedelta(seconds=round(elapsed))}"
        elif done > 0:
            timing = f"{datetime.timedelta(seconds=round(elapsed / share - elapsed))} left"
        else:
            timing = ""
        filled = "#" * int(share * _WIDTH)
        line = f"\r{self._label} [{filled:<{_WIDTH}}] {int(share * 100):3}% {timing:<16}"
        print(line, end="", file=sys.stderr, flush=True)
        self._line_is_open = True

    def close(self) -> None:
        """Ends the line, whether or not the work finished."""
        if self._line_is_open:
            print(file=sys.stderr, flush=True)
            self._line_is_open = False
