"""Times Gunwale beside its peers, or beside another build, and checks the results.

The exit status is 1 if a result is wrong or a row has regressed. docs/benchmarks.md has the rules.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from report import cells, figure, publish, table
from results import STATED, Row, change, load, verdict

WORKER = [sys.executable, str(Path(__file__).with_name("worker.py"))]
Lines = list[dict[str, str]]


def parse_arguments(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=["*"], help="ids or patterns: G8 'C*' C6-cosine")
    add("--output", type=Path, default=Path("build/bench"), metavar="FOLDER")
    add("--seconds", type=float, help="spent timing each call: 1, or 0.03 with --against")
    add("--limit", type=float, default=900, help="seconds after which a row is stopped, and fails")
    add("--no-compile", action="store_true", help="leave out the peers that compile their kernels")
    add("--embeddings", action="append", default=[], metavar="NPY", help="vectors for the sweep")
    add("--rounds", type=int, default=5, help="with --against, the most processes for each build")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--update", action="store_true", help="rewrite the stated ratios, tables and chart")
    mode("--against", type=Path, metavar="FOLDER", help="holds another build's gunwale package")
    arguments = parser.parse_args(words)
    if arguments.against and not (arguments.against / "gunwale" / "__init__.py").is_file():
        parser.error(f"{arguments.against} holds no gunwale package")
    return arguments


def measure(
    arguments: argparse.Namespace, rows: list[str], name: str, build: str = ""
) -> list[Row]:
    """Runs a process for each device. If a row ends one, another takes the rows that are left."""
    path = arguments.output / f"{name}.json"
    path.unlink(missing_ok=True)
    alone, environment = arguments.against is not None, dict(os.environ)
    if build:
        environment["PYTHONPATH"] = f"{build}{os.pathsep}{os.getenv('PYTHONPATH', build)}"
    settings: dict[str, Any] = {
        "seconds": arguments.seconds or (0.03 if alone else 1),
        "alone": alone,
        "compiles": not (alone or arguments.no_compile),
        "embeddings": arguments.embeddings,
        "build": build,
    }
    lost = []
    for letter, device in (("C", "cpu"), ("G", "cuda")):
        patterns = [pattern for pattern in rows if pattern[0] in f"{letter}*?["]
        job = json.dumps([settings | {"device": device}, patterns, str(path), arguments.limit])
        while patterns:
            done = len(load(path))
            status = subprocess.call([*WORKER, job], env=environment)
            if status == 0:
                break
            if len(load(path)) == done:
                lost.append(Row(device, failure=f"the process ended with status {status}"))
                break
    return load(path) + lost


def beside_peers(arguments: argparse.Namespace) -> Lines:
    rows = measure(arguments, arguments.rows, "results")
    if arguments.update:
        publish(rows)
    stated = load(STATED)
    return [cells(row) | {"verdict": verdict(row, stated)} for row in rows]


def between_builds(name: str, ours: list[Row], theirs: list[Row]) -> dict[str, str]:
    mine, other = ([row.ours for row in rows if row.ours] for rows in (ours, theirs))
    line = {"id": name, "this build": "", "the other": "", "change": "", "spread": ""}
    if failures := [row.failure for row in ours if row.failure]:
        return line | {"verdict": f"FAILED: {failures[0]}"}
    if not mine or not other:
        return line | {"verdict": "skipped: one build cannot run it"}
    added, spread, said = change(mine, other)
    medians = (figure(statistics.median(times)) for times in (mine, other))
    figures = [name, *medians, f"{added:+.1%}", f"{spread:.1%}"]
    return dict(zip(line, figures, strict=True)) | {"verdict": said}


def beside_build(arguments: argparse.Namespace) -> Lines:
    """The builds take turns. After two rounds, only the rows that look slower run again."""
    builds = {"this": "", "other": str(arguments.against.resolve())}
    found: dict[str, dict[str, list[Row]]] = {side: defaultdict(list) for side in builds}
    rows, lines = arguments.rows, []
    for turn in range(arguments.rounds):
        for side in sorted(builds, reverse=turn % 2 == 1):
            for row in measure(arguments, rows, f"{side}-{turn + 1}", builds[side]):
                found[side][row.name].append(row)
        lines = [between_builds(n, ours, found["other"][n]) for n, ours in found["this"].items()]
        (arguments.output / "results.md").write_text(table(lines))
        timed = [line for line in lines if line["change"]]
        if turn > 0:
            rows = [line["id"] for line in timed if line["verdict"] != "ok"]
    if not any(line["change"] for line in lines):
        lines.append({"id": "all", "verdict": "FAILED: no row ran in both builds"})
    return lines


def main(words: list[str] | None = None) -> int:
    arguments = parse_arguments(words)
    arguments.output.mkdir(parents=True, exist_ok=True)
    lines = beside_build(arguments) if arguments.against else beside_peers(arguments)
    (arguments.output / "results.md").write_text(table(lines))
    failed = [f"{line['id']} {line['verdict']}" for line in lines if "FAILED" in line["verdict"]]
    print(f"\n{table(lines)}", *failed, f"{len(failed)} of {len(lines)} rows failed.", sep="\n")
    return 1 if failed or not lines else 0


if __name__ == "__main__":
    sys.exit(main())
