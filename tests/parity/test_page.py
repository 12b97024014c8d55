"""The HTML report, in a headless browser."""

import pytest
from browser import Browser

WRONG_CELL = "squareform/float32@cuda:0"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def url(faulty_run):
    return (faulty_run["folder"] / "report.html").as_uri()


@pytest.fixture
def page(browser, url):
    browser.open(url)
    yield browser
    assert browser.heard("Runtime.exceptionThrown") == []


def test_it_loads_nothing_else_and_leads_with_the_verdict(page, url, faulty_run):
    assert [sent["request"]["url"] for sent in page.heard("Network.requestWillBeSent")] == [url]
    assert page.texts("h1") == ["8 of 46 cases need attention"]
    for outcome in ("passed", "unsupported", "failed", "crashed", "timed_out", "xpassed"):
        assert page.texts(f"#count-{outcome}") == [str(faulty_run["counts"][outcome])]
    assert len(page.texts("#panel summary")) == 9


def test_the_grid_has_a_cell_for_each_dtype_and_device_marked_by_its_worst_case(page):
    cpu, cuda = (page.texts(f"tbody tr:nth-child({row}) button") for row in (1, 2))
    assert cpu == ["2"] * 10 + ["\N{EN DASH}"] * 3
    failed = "\N{MULTIPLICATION SIGN} 1"
    assert cuda[:7] == ["2", "? 1", failed, "t 1", "! 1", failed, "k 1"]


def test_a_cell_opens_its_cases_and_their_commands(page, faulty_run):
    case = faulty_run["named"]["squareform/float32/to-matrix"]
    page.click(f"[data-cell='{WRONG_CELL}']")
    assert page.texts("#panel summary b") == ["to-matrix", "to-vector"]
    assert case["message"] in page.texts("#panel p")
    assert page.texts("#panel .rerun") == [case["rerun"]]
    page.click("#panel details:last-child summary")
    assert page.texts("#panel .rerun")[1].endswith("--case squareform/float32/to-vector")


def test_a_link_opens_a_cell_and_text_is_never_markup(page, url):
    page.open(f"{url}#squareform/float16@cuda:0")
    assert "Listed cause: </script><h1 id=intruder>a driver & its bug</h1>" in page.texts(
        "#panel p"
    )
    assert page.texts("#intruder") == []


def test_filters(page):
    page.click("#only-problems")
    assert page.texts("tbody th + th") == ["cuda:0"]
    page.click("#search")
    page.call("Input.insertText", text="cdist")
    assert page.texts("tbody tr") == []


def test_it_fits_a_phone(page, url):
    page.open(url, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
