"""Greets the runner, then answers it. Usage: python -m gunwale._parity DEVICE [MODULE ...]"""

import importlib
import json
import os
import resource
import sys
import warnings
from typing import Any, TextIO

CHANNEL = 3
VERSION = 1


def send(channel: TextIO, message: dict[str, Any]) -> None:
    channel.write(json.dumps(message) + "\n")
    channel.flush()


def main(device: str, *modules: str) -> None:
    # PyTorch reads these as it loads. A result from the CPU must not pass as the device's.
    os.environ["PYTORCH_ENABLE_MPS_FALLBACK"] = "0"
    os.environ["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = "0"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    with open(CHANNEL, encoding="utf-8") as requests, open(os.dup(CHANNEL), "w") as replies:
        try:
            from gunwale._parity.worker import Worker

            for module in modules:
                importlib.import_module(module)
            worker = Worker(device, modules)
            greeting = worker.greeting()
        except Exception as error:
            lacks_torch = isinstance(error, ModuleNotFoundError) and error.name == "torch"
            advice = "; install gunwale[torch]" if lacks_torch else ""
            send(replies, {"version": VERSION, "error": f"{type(error).__name__}: {error}{advice}"})
            return
        send(replies, {"version": VERSION, **greeting})
        for line in requests:
            send(replies, worker.answer(json.loads(line)))


if __name__ == "__main__":
    main(*sys.argv[1:])
