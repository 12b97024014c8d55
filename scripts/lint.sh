#!/usr/bin/env bash
# Runs every linter, and fails at the end if any did. Usage: lint.sh VENV
set -uo pipefail
bin=$(cd "$1/bin" && pwd) || exit
cd "$(dirname "$0")/.." || exit

check_format() { scripts/cpp-files.sh | xargs clang-format --dry-run --Werror; }

check_tidy() {
  # A build that is configured and never run: it gives every part its compiler flags.
  cmake --preset release -B build/lint --log-level=ERROR -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DGUNWALE_BUILD_PYTHON=ON -DPython_EXECUTABLE="$bin/python" >/dev/null || return
  local without_toolkit='^src/backends/cuda/'
  if grep -q src/backends/cuda/ build/lint/compile_commands.json; then without_toolkit='^$'; fi
  local without_vulkan='/vulkan/'
  if grep -q src/backends/vulkan/ build/lint/compile_commands.json; then without_vulkan='^$'; fi
  scripts/cpp-files.sh | grep '\.cpp$' | grep -v -e "$without_toolkit" -e "$without_vulkan" |
    xargs -P "$(getconf _NPROCESSORS_ONLN)" -n 1 clang-tidy -p build/lint --quiet 2>&1 |
    sed '/^[0-9]* warnings\{0,1\} generated\.$/d'
}

check_ruff() { "$bin/ruff" check && "$bin/ruff" format --check; }

check_mypy() {
  local sources=(python/gunwale) file
  for file in examples/*.py benchmarks/*.py; do
    if [[ -f $file ]]; then sources+=("$file"); fi
  done
  "$bin/mypy" "${sources[@]}"
}

failed=()
for linter in format ruff mypy tidy; do
  echo "lint: $linter"
  "check_$linter" || failed+=("$linter")
done
if ((${#failed[@]} > 0)); then
  echo "lint failed: ${failed[*]}" >&2
  exit 1
fi
