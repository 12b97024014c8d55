"""Puts Gunwale's threads under `threadpoolctl`, which is how libraries limit each other's."""

import importlib.util

from gunwale import _core


def register() -> None:
    """Does nothing unless `threadpoolctl` 3.2 or later is installed."""
    if importlib.util.find_spec("threadpoolctl") is None:
        return
    import threadpoolctl

    if not hasattr(threadpoolctl, "register"):
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        # Like an OpenMP runtime, it follows OMP_NUM_THREADS.
        user_api = "openmp"
        internal_api = "gunwale"
        filename_prefixes = ("_core.",)
        check_symbols = ("gunwale_default_threads",)

        def get_num_threads(self) -> int:
            return int(self.dynlib.gunwale_default_threads())

        def set_num_threads(self, num_threads: int) -> None:
            _core.set_default_threads(num_threads)

        def get_version(self) -> str:
            return _core.version()

    threadpoolctl.register(Controller)
