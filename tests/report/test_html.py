"""The page as `tfdist report --html` writes it, opened in a real browser."""

import base64
import re
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from tests.components import require
from tests.records import make_record, make_repeats, save_records
from tests.report.browser import find_chromium, open_browser
from tfdist.analysis.summary import summarise
from tfdist.cli.report_command import report
from tfdist.report.html import render_html, write_html
from tfdist.util.errors import InputError

AWKWARD = "<b>$5 & $6</b> 'a' \"b\" {{ 7 }} 分散学習 " + "long" * 40
SPEED = "#results .table:first-of-type"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    require(find_chromium(), "Chromium")
    with open_browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    records = [make_record(batch_size=100, devices=4, status="failed", reason=AWKWARD)]
    for devices, step in {1: 0.125, 2: 0.02, 8: 0.5}.items():  # 800, 10,000 and 1,600 a second
        records += make_repeats([step, step], batch_size=100, devices=devices)
    records = [record.model_copy(update={"command": ["tfdist", "a <b>"]}) for record in records]
    quoted = AWKWARD.replace('"', '""')
    rows = [f'"{quoted}",{count},{900 if count == 1 else 20_000 + count}' for count in range(1, 21)]
    table = folder / "paper.csv"
    table.write_text("\n".join(["series,devices,images_per_second", *rows]), encoding="utf-8")
    inputs = [save_records(records, folder / "results"), table]
    options = ["--instance=aws:p3.16xlarge", f"--html={folder / 'report.html'}"]
    result = CliRunner().invoke(report, [*map(str, inputs), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return folder / "report.html"


def speeds(browser):
    column = browser.each(f"{SPEED} thead th").index("Images/s")
    return browser.each(f"{SPEED} tbody tr:not([hidden])", f"e.cells[{column}].textContent")


def test_it_loads_whole_with_no_request_and_no_error(browser, page):
    browser.open(page)
    requested = [event["request"]["url"] for event in browser.heard("Network.requestWillBeSent")]
    assert [url for url in requested if not url.startswith("data:")] == [page.as_uri()]
    assert browser.heard("Log.entryAdded") == browser.heard("Runtime.exceptionThrown") == []
    assert browser.each("h2") == ["Findings", "Figures", "Results", "Warnings", "How to repeat it"]
    assert browser.each("figure img", "e.naturalWidth > 0 && e.alt != ''") == [True] * 7
    assert set(browser.each("a", "!!document.querySelector(e.hash)")) == {True}


def test_the_keyboard_sorts_by_value_with_unknowns_last(browser, page):
    browser.open(page)
    own_order = speeds(browser)
    browser.evaluate(f"document.querySelector('{SPEED} .scroll').focus()")
    for _ in range(browser.each(f"{SPEED} thead th").index("Images/s") + 1):
        browser.press("Tab")
    largest = [f"{20_000 + count:,}" for count in range(2, 21)]
    ascending = ["800", "900", "1,600", "10,000", *largest]
    for expected, order in ((ascending, "ascending"), (ascending[::-1], "descending")):
        browser.press("Enter")
        assert speeds(browser) == [*expected, "–"]
        assert browser.each("[aria-sort]", "[e.textContent, e.ariaSort]") == [["Images/s", order]]
    browser.press("Enter")
    assert speeds(browser) == own_order


def test_the_filter_keeps_matching_series(browser, page):
    browser.open(page)
    browser.evaluate(f"document.querySelector('{SPEED} input').focus()")
    browser.call("Input.insertText", text="WEAK mirr")
    assert speeds(browser) == ["800", "10,000", "–", "1,600"]


def test_labels_stay_text_and_fit_a_phone_without_scripts(browser, page):
    browser.open(page, width=360, scripts=False)
    assert browser.each("b, button, input") == []
    assert AWKWARD in browser.each("tbody th")
    assert f"{AWKWARD} (outside)" in browser.each(".legend span")
    assert AWKWARD in browser.each("#warnings")[0]
    assert browser.each("pre") == ["tfdist 'a <b>'"]
    assert len(speeds(browser)) == 24
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360
    assert min(browser.each("figure img", "e.width")) > 280


def test_on_paper_no_table_is_cut_off(browser, page):
    browser.open(page, width=1000)  # A landscape page
    browser.call("Emulation.setEmulatedMedia", media="print")
    whole = "e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth"
    fits = browser.each(".scroll", whole)
    browser.call("Emulation.setEmulatedMedia", media="")
    assert fits == [True, True]


def test_prices_and_outside_figures_carry_their_source(browser, page):
    browser.open(page)
    for place in ("#findings", "#results"):
        assert re.search(r"p3\.16xlarge is \$[\d.]+ per VM-hour \(.+\)", browser.each(place)[0])
    assert "1 series comes from outside tables" in browser.each("#findings")[0]
    assert "paper.csv" in browser.each("#how-to-repeat-it")[0]


def test_pictures_hold_their_words_as_text(page):
    image = re.search(r"base64,([^\"]+)", page.read_text(encoding="utf-8"))[1]
    assert "Images per second" in "".join(
        ElementTree.fromstring(base64.b64decode(image)).itertext()
    )


def test_nothing_measured_still_gives_a_page():
    assert "There are no runs" in render_html(summarise([]))
    text = render_html(summarise([make_record(status="skipped", reason="no GPU")]))
    assert "Skipped: no GPU." in text
    assert "<figure" not in text


def test_a_file_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="page cannot be written"):
        write_html(summarise([]), tmp_path / "file" / "report.html")
