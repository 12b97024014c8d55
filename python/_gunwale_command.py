"""Starts the `gunwale` command, whose code is in the extension module.

It lies outside the package and opens the module as a plain library, so that the command does not
wait for NumPy to be imported.
"""

import ctypes
import os
import signal
import sys
from importlib.machinery import PathFinder


def main() -> int:
    package = PathFinder.find_spec("gunwale", [os.path.dirname(__file__)])
    module = package and PathFinder.find_spec("_core", package.submodule_search_locations)
    if module is None:
        sys.exit("gunwale: the package is incomplete; install it again")
    # Python has changed what these do.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    words = [os.fsencode(word) for word in (os.path.abspath(sys.argv[0]), *sys.argv[1:])]
    arguments = (ctypes.c_char_p * (len(words) + 1))(*words, None)
    return int(ctypes.CDLL(module.origin).gunwale_main(len(words), arguments))
