"""Runs the examples in README.md and docs/, and checks the links of those pages and the changelog.

A page runs from top to bottom in a folder of its own, and its Python blocks share their names. The
language of a fenced block says what is done with it:

    pycon    run as a doctest
    python   run
    console  each `$ command` is run and must print the lines below it; ... stands for any text
    sh       run, and every command must succeed
    cpp      compiled against the public headers, together with the page's other C++
    json     parsed
    text     nothing; it is a formula or a picture

A comment on the line above a block replaces that:

    <!-- excerpt of PATH -->    its lines must be consecutive lines of that file
    <!-- not run: REASON -->    nothing is checked

The command is the one that GUNWALE_CLI names.
"""

import doctest
import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

FENCE = re.compile(
    r"^(?: *<!-- (?P<marker>[^\n]*) -->\n)?"
    r"(?P<indent> *)(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<code>.*?)^ *(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    page: Path
    line: int
    marker: str
    language: str
    code: str

    @property
    def place(self):
        return f"{self.page}:{self.line}"


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for match in FENCE.finditer(text):
        line = text.count("\n", 0, match.start("code"))
        code = re.sub(f"(?m)^{match['indent']}", "", match["code"])
        yield Block(page, line, match["marker"] or "", match["language"], code)


def shell(script):
    command = ["bash", "-euo", "pipefail", "-c", script]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, encoding="utf-8", timeout=600, **pipes)


def run_doctest(block, names):
    test = doctest.DocTestParser().get_doctest(block.code, {}, "", str(block.page), block.line)
    assert test.examples, f"{block.place}: no line starts with >>>"
    test.globs = names
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)


def run_console(block):
    assert block.code.startswith("$ "), f"{block.place}: the first line is not a command"
    for step in re.split(r"(?m)^\$ ", block.code)[1:]:
        command, _, shown = step.partition("\n")
        done = shell(command)
        report = f"{block.place}: {command}\nended with {done.returncode} after\n{done.stdout}"
        assert doctest.OutputChecker().check_output(shown, done.stdout, doctest.ELLIPSIS), report
        shows_error = re.match(r"gunwale: (?!note:)", shown) is not None
        assert (done.returncode != 0) == shows_error, report


def check_excerpt(block, path):
    def lines(text):
        return "".join(f"\n{line.strip()}" for line in text.splitlines()) + "\n"

    source = (ROOT / path).read_text(encoding="utf-8")
    assert lines(block.code) in lines(source), f"{block.place}: {path} has no such lines"


def compile_cpp(blocks):
    source = "".join(f'#line {each.line + 1} "{each.page}"\n{each.code}' for each in blocks)
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, "-std=c++20", "-fsyntax-only", f"-I{ROOT / 'include'}", "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr


def run_examples(page):
    names, cpp = {"__name__": "__main__"}, []
    for block in blocks_of(page):
        if block.marker.startswith("excerpt of "):
            check_excerpt(block, block.marker.removeprefix("excerpt of "))
        elif block.marker:
            assert re.match(r"not run: \S", block.marker), f"{block.place}: unknown marker"
        elif block.language == "pycon":
            run_doctest(block, names)
        elif block.language == "python":
            exec(compile("\n" * block.line + block.code, page, "exec"), names)
        elif block.language == "console":
            run_console(block)
        elif block.language == "sh":
            done = shell(block.code)
            assert done.returncode == 0, f"{block.place}: {done.stdout}"
        elif block.language == "cpp":
            cpp.append(block)
        elif block.language == "json":
            json.loads(block.code)
        else:
            assert block.language == "text", f"{block.place}: unknown language {block.language!r}"
    if cpp:
        compile_cpp(cpp)


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The names that GitHub gives the headings. It numbers the repeats of a name."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    names = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {*names, *(f"{name}-{n}" for name in names for n in range(1, names.count(name)))}


def links_of(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def check_links(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert not broken, f"{page} has broken links: {broken}"


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Has the command on PATH, and small stand-ins for the files that a reader would bring."""
    binary = os.environ.get("GUNWALE_CLI")
    if not binary:
        pytest.fail("set GUNWALE_CLI to the gunwale binary, such as build/release/bin/gunwale")
    monkeypatch.setenv("PATH", str(Path(binary).resolve().parent), prepend=os.pathsep)
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))  # PyKEEN's data folder
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).random((300, 16), dtype=np.float32)
    np.save("x.npy", rows[:100])
    np.save("y.npy", rows[100:])
    save_file({"wte.weight": rows, "wpe.weight": rows[:8].copy()}, "model.safetensors")
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks_of(page))], ids=name_of)
def test_examples(page, folder):
    run_examples(page)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links(page):
    check_links(page)


def test_the_contents_list_every_page():
    contents = ROOT / "docs/README.md"
    listed = {target for target, _ in links_of(contents)}
    assert set(PAGES) - listed == {ROOT / "README.md", contents}


def test_the_readme_quotes_the_times_of_the_benchmarks():
    quoted, stated = (
        set(re.findall(r"\d[\d,.]*(?=\sms\b)", prose_of(ROOT / name)))
        for name in ("README.md", "docs/benchmarks.md")
    )
    assert quoted and quoted <= stated


FAULTS = {
    "wrong output": "```pycon\n>>> 1 + 1\n3\n```",
    "no prompt": "```pycon\n1 + 1\n```",
    "exception": "```python\nassert False\n```",
    "block in a list": "- Item\n\n  ```python\n  assert False\n  ```",
    "wrong text": "```console\n$ gunwale --version\nsomething else\n```",
    "hidden failure": "```console\n$ gunwale knn absent.npy -k 1\n...\n```",
    "failed command": "```sh\ngunwale knn absent.npy -k 1 | cat\ngunwale --version\n```",
    "bad C++": "```cpp\nint x = undeclared;\n```",
    "stale excerpt": "<!-- excerpt of examples/demo.cpp -->\n```cpp\nint absent;\n```",
    "no reason": "<!-- not run: -->\n```sh\ntrue\n```",
    "no language": "```\ngunwale --version\n```",
    "absent file": "[link](absent.md)",
    "absent anchor": "# Title\n\n[link](page.md#other)",
}


@pytest.mark.parametrize("text", FAULTS.values(), ids=FAULTS)
def test_a_faulty_page_fails(text, folder):
    page = folder / "page.md"
    page.write_text(f"{text}\n", encoding="utf-8")
    with pytest.raises(AssertionError):
        run_examples(page)
        check_links(page)
