#!/usr/bin/env bash
# Runs every linter but clang-tidy, and fails at the end if any did. Usage: lint.sh VENV
set -uo pipefail
bin=$(cd "$1/bin" && pwd) || exit
cd "$(dirname "$0")/.." || exit

check_format() { scripts/cpp-files.sh | xargs clang-format --dry-run --Werror; }

check_ruff() { "$bin/ruff" check && "$bin/ruff" format --check; }

check_mypy() {
  local sources=(python/gunwale) file
  for file in examples/*.py benchmarks/*.py scripts/*.py; do
    if [[ -f $file ]]; then sources+=("$file"); fi
  done
  "$bin/mypy" "${sources[@]}"
}

failed=()
for linter in format ruff mypy; do
  echo "lint: $linter"
  "check_$linter" || failed+=("$linter")
done
if ((${#failed[@]} > 0)); then
  echo "lint failed: ${failed[*]}" >&2
  exit 1
fi
