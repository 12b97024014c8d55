#!/usr/bin/env bash
# Installs a build, then builds and runs an outside project against it. Usage: test-package.sh BUILD
set -euo pipefail
build=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$build" --prefix "$work/installed" >/dev/null
# The package must not depend on where it was installed.
mv "$work/installed" "$work/prefix"
cmake -S "$(dirname "$0")/../tests/package" -B "$work/build" -G Ninja --log-level=WARNING \
  -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build "$work/build"
ctest --test-dir "$work/build" --output-on-failure --no-tests=error
