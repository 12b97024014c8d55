"""Compiles the project for Apple silicon, with the clang, libc++ and headers that Zig carries.

Nothing is linked or run. Usage: compile_for_macos.py BUILD [--platform-files]
"""

import argparse
import concurrent.futures
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

COMPILER = [
    *(sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos.14.0"),
    # Zig turns off the checks that a library function exists in that release.
    "-U_LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS",
    "-D_LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS=1",
    # Zig's libc++ reads float.h once, but Apple's math.h asks for it in parts. So read all parts.
    *("-D__need_float_float", "-D__need_infinity_nan", "-include", "float.h"),
    *("-O0", "-g0", "-Werror=unguarded-availability"),
]
# These serve any system. The rest of /usr/include is Linux's.
LIBRARIES = (
    *("CLI", "fast_float", "fmt", "gtest", "hwy", "nlohmann", "vk_video", "vulkan"),
    *("pugi*.hpp", "zconf.h", "zip*.h", "zlib.h"),
)
NAMES_THE_PLATFORM = re.compile(
    r"__APPLE__|__linux__|long double|kRealIsExtended"
    r"|#include <(sys/\w+|dlfcn|fcntl|iconv|poll|pthread|spawn|unistd)\.h>"
    r"|#include <(charconv|csignal)>"
)


def link_libraries(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for pattern in LIBRARIES:
        for header in Path("/usr/include").glob(pattern):
            (folder / header.name).unlink(missing_ok=True)
            (folder / header.name).symlink_to(header)


def compile_file(entry: dict[str, str], build: Path) -> bool:
    """With the definitions and the header folders that the file has on Linux."""
    words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
    kept = [word for word in words if word.startswith(("-D", "-I", "-isystem", "-std"))]
    output = build / "objects" / (entry["file"].replace("/", "_") + ".o")
    command = [*COMPILER, *kept, f"-isystem{build}/include", "-c", entry["file"], "-o", str(output)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode != 0:
        print(run.stderr, file=sys.stderr)
    return run.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="configured without CUDA, with compile commands")
    parser.add_argument("--platform-files", action="store_true", help="only files that name one")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    link_libraries(build / "include")
    (build / "objects").mkdir(exist_ok=True)

    listed = json.loads((build / "compile_commands.json").read_text())
    own = {
        entry["file"]: entry for entry in listed if Path(entry["file"]).is_relative_to(Path.cwd())
    }
    entries = [
        entry
        for name, entry in own.items()
        if not Path(name).is_relative_to(build)
        and not Path(name).is_relative_to(sys.prefix)
        and (not arguments.platform_files or NAMES_THE_PLATFORM.search(Path(name).read_text()))
    ]
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        compiled = sum(pool.map(lambda entry: compile_file(entry, build), entries))
    print(f"{compiled} of {len(entries)} files compile for macOS")
    return 0 if 0 < compiled == len(entries) else 1


if __name__ == "__main__":
    sys.exit(main())
