"""Updates the stated ratios, the tables of docs/benchmarks.md and the chart from JSON results."""

import argparse
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from results import STATED, Row, in_order, load, save, updated

DOCS = Path(__file__).parent.parent / "docs"
BLOCK = re.compile(r"(<!-- (table|summary) (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def figure(value: float | None, unit: str = " ms") -> str:
    if value is None:
        return ""
    return (f"{value:.3g}" if value < 100 else f"{value:,.0f}") + unit


def peer(row: Row, name: str) -> str:
    details = filter(None, [figure(row.peers[name]), row.inexact.get(name)])
    return f"{name} ({', '.join(details)})"


def ratio(row: Row) -> str:
    if row.ratio is None:
        return ""
    times = figure(row.ratio, "x")
    behind = row.ratio < 1 and not row.fastest.startswith("Gunwale")
    return f"{f'**{times}**' if behind else times} {peer(row, row.fastest)}"


def cells(row: Row) -> dict[str, str]:
    scale, unit = (2**20, " MiB") if row.limit else (1e9, " GB")
    peak, limit = (figure(size and size / scale, unit) for size in (row.peak, row.limit))
    others = sorted(row.peers, key=row.peers.__getitem__)[1:]
    return {
        "id": row.name,
        "work": row.work,
        "Gunwale": figure(row.ours),
        "ratio to the fastest peer": ratio(row),
        "other peers": "; ".join(peer(row, name) for name in others),
        "floor": figure(row.floor),
        "error": "" if row.error is None else f"{row.error:.1e}",
        "peak": peak,
        "limit": limit,
    }


def table(lines: Sequence[dict[str, str]]) -> str:
    """In Markdown, without the empty columns."""
    columns = list(dict.fromkeys(key for line in lines for key in line))
    columns = [key for key in columns if any(line.get(key) for line in lines)]
    body = [[line.get(key, "") for key in columns] for line in lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in [columns, ["---"] * len(columns), *body])


def summary(rows: list[Row]) -> str:
    """The range of the ratios, and a table of the rows that are more than a tenth behind."""
    ratios = sorted(((row.ratio, row) for row in rows if row.ratio), key=lambda pair: pair[0])
    least, most = (f"{ratio(row)} in {row.name}" for _, row in (ratios[0], ratios[-1]))
    middle = figure(statistics.median(value for value, _ in ratios), "x")
    text = f"The median ratio of {len(ratios)} rows is {middle}.\n"
    text += f"The lowest is {least},\nand the highest is {most}.\n"
    behind = [cells(row) | {"floor": "", "error": ""} for value, row in ratios if value < 0.9]
    return f"{text}These are below 0.9:\n\n{table(behind)}" if behind else text


def filled(page: str, rows: list[Row]) -> str:
    """Writes each marked block from the rows whose ids its pattern starts, if there are any."""

    def block(found: re.Match[str]) -> str:
        chosen = sorted((row for row in rows if re.match(found[3], row.name)), key=in_order)
        parts = []
        for hardware in dict.fromkeys(row.hardware for row in chosen):
            same = [row for row in chosen if row.hardware == hardware]
            software = "; or with".join(sorted({row.setup.partition(";")[2] for row in same}))
            text = summary(same) if found[2] == "summary" else table([cells(row) for row in same])
            parts.append(f"\n*{hardware}, with{software}.*\n\n{text}")
        return found[1] + "".join(parts) + "\n" + found[4] if parts else found[0]

    return BLOCK.sub(block, page)


def publish(measured: list[Row]) -> None:
    import chart

    rows = updated(load(STATED), measured)
    save(rows, STATED)
    page = DOCS / "benchmarks.md"
    page.write_text(filled(page.read_text(), rows))
    chart.draw(rows, DOCS / "images" / "speed.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="JSON", help="as run.py wrote them")
    publish([row for path in parser.parse_args().files for row in load(path.resolve(strict=True))])
