#!/usr/bin/env bash
# Runs clang-tidy on every C++ file that this machine can build. Usage: tidy.sh VENV
set -euo pipefail
python=$(cd "$1/bin" && pwd)/python
cd "$(dirname "$0")/.."

# A build that is configured and never run: it gives every part its compiler flags.
cmake --preset release -B build/lint --log-level=ERROR -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
  -DGUNWALE_BUILD_PYTHON=ON -DPython_EXECUTABLE="$python" >/dev/null
left_out=(-e '^$')
for backend in cuda vulkan; do
  grep -q "src/backends/$backend/" build/lint/compile_commands.json || left_out+=(-e "/$backend/")
done

# Release 22 leaves the system's headers unchecked, and with them precompiled it takes a third of
# the time that release 14 does.
tidy=(clang-tidy)
if command -v clang-tidy-22 >/dev/null; then tidy=(clang-tidy-22); fi
if [[ ${tidy[0]} == clang-tidy-22 ]] && command -v clang++-22 >/dev/null; then
  flags=(-std=c++20 -O0 -fPIC -fvisibility=hidden -fvisibility-inlines-hidden -ffp-contract=off
    -fmath-errno -DNDEBUG -w)
  printf '#include <%s>\n' algorithm array atomic charconv chrono cmath complex filesystem \
    functional map memory mutex numeric optional span sstream string thread variant vector \
    >build/lint/standard.hpp
  printf '#define FMT_HEADER_ONLY 1\n#include <fmt/format.h>\n' >>build/lint/standard.hpp
  clang++-22 "${flags[@]}" -fpch-instantiate-templates -x c++-header build/lint/standard.hpp \
    -o build/lint/standard.pch
  flags+=(-include-pch "$PWD/build/lint/standard.pch")
  tidy+=("${flags[@]/#/--extra-arg=}")
fi

scripts/cpp-files.sh | grep '\.cpp$' | grep -v "${left_out[@]}" |
  xargs -P "$(getconf _NPROCESSORS_ONLN)" -n 1 "${tidy[@]}" -p build/lint --quiet 2>&1 |
  sed '/^[0-9]* warnings\{0,1\} generated\.$/d'
