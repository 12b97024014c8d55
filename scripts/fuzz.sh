#!/usr/bin/env bash
# Fuzzes each parser in turn, for FUZZ_SECONDS. Usage: fuzz.sh VENV [PARSER...]
set -euo pipefail
python=$(cd "$1/bin" && pwd)/python
shift
cd "$(dirname "$0")/.."
(($# > 0)) || set -- csv manifest npy npz resume safetensors vecs

build=build/fuzz
cmake -S tests/fuzz -B $build -G Ninja -DCMAKE_CXX_COMPILER=clang++ --log-level=ERROR
cmake --build $build

for parser; do
  corpus=$build/corpus/$parser log=$build/$parser.log
  mkdir -p "$corpus"
  "$python" tests/fuzz/seeds.py "$parser" "$corpus"
  # No input of 4 KiB has a right to 64 MiB, even if it is compressed.
  if ! $build/gunwale_fuzz --parser="$parser" -max_total_time="${FUZZ_SECONDS:-600}" \
    -max_len=4096 -malloc_limit_mb=64 -timeout=60 -artifact_prefix="$build/$parser-" \
    "$corpus" 2>"$log"; then
    tail -n 60 "$log" >&2
    exit 1
  fi
  echo "$parser: $(grep DONE "$log")"
done
