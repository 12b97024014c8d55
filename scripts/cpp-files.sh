#!/usr/bin/env bash
# Lists the project's C++ and CUDA files, from the repository's root.
set -euo pipefail
cd "$(dirname "$0")/.."
find . \( -path ./build -o -path ./dist -o -path './.*' \) -prune -o -type f \
  \( -name '*.cpp' -o -name '*.hpp' -o -name '*.cu' -o -name '*.cuh' \) -print | cut -c3- | sort
