import csv
import io
import json
import math

import pytest

from tfdist.analysis.prices.pricing import exact_dollars
from tfdist.report import numbers
from tfdist.report.document import Code, Document, Items, Paragraphs, rows_document
from tfdist.report.export import export
from tfdist.report.tables import Column, Interval
from tfdist.util.errors import InputError

COLUMNS = [Column("name", "Name"), Column("rate", "Rate", "{:,.1f}".format, numeric=True)]


def render(rows, format):
    return export(rows_document(rows, COLUMNS, json_key="rows"), format)


def test_table_aligns_and_never_cuts(monkeypatch):
    monkeypatch.setenv("COLUMNS", "8")
    rows = [{"name": "[red]a", "rate": 1234567.89}, {"name": "日本", "rate": None}]
    assert render(rows, "table").splitlines() == [
        "Name           Rate",
        "──────  ───────────",
        "[red]a  1,234,567.9",
        "日本              –",
    ]


def test_table_drops_terminal_control_characters():
    assert render([{"name": "a\x1b[2J\nb", "rate": 1}], "table").endswith("a [2J b   1.0")


def test_markdown_escapes_markup():
    assert render([{"name": "a|b <i> *c* _d_ e_f\ng", "rate": 2}], "markdown").splitlines() == [
        "| Name | Rate |",
        "| --- | ---: |",
        r"| a\|b \<i\> \*c\* \_d\_ e_f g | 2.0 |",
    ]


def test_json_has_every_key_and_no_nan():
    rows = [{"name": "a", "rate": math.nan, "extra": {"deep": [math.inf, 1.25]}}]
    assert json.loads(render(rows, "json")) == {
        "rows": [{"name": "a", "rate": None, "extra": {"deep": [None, 1.25]}}]
    }


def test_csv_has_raw_values_under_every_key():
    rows = [{"name": 'a,"b"', "rate": -1234.5678, "on": True, "notes": ["x", "y"], "no": None}]
    assert list(csv.DictReader(io.StringIO(render(rows, "csv")))) == [
        {"name": 'a,"b"', "rate": "-1234.5678", "on": "true", "notes": "x | y", "no": ""}
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-x", "@SUM(A1)", "  =1"])
def test_csv_text_is_never_a_formula(text):
    assert render([{"name": text}], "csv") == f"name\n'{text}"


def test_no_rows():
    assert render([], "csv") == "name,rate"
    assert json.loads(render([], "json")) == {"rows": []}
    assert render([], "table").startswith("Name  Rate")


def test_columns_with_nothing_to_say_are_left_out():
    columns = [
        Column("nodes", "Nodes", usual=1),
        Column("time", "Time"),
        Interval("time", "Range", numbers.duration),
        Interval("nodes", "Unknown"),
    ]
    rows = [
        {"nodes": 1, "time": 3, "time_low": 2, "time_high": 4},
        {"nodes": 1, "time": 5, "time_low": 5, "time_high": 5},
    ]
    lines = export(rows_document(rows, columns, json_key="rows"), "markdown").splitlines()
    assert [lines[0], *lines[2:]] == ["| Time | Range |", "| 3 | 2.00–4.00 s |", "| 5 | – |"]


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("table", "a *b*\n\nNotes\n  1. one\n  2. two\n\necho `id` *"),
        ("markdown", "a \\*b\\*\n\n### Notes\n\n1. one\n2. two\n\n    echo `id` *"),
        ("json", '{\n  "loss": null\n}'),
        ("csv", "loss\n0.5"),
    ],
)
def test_one_document_in_every_format(format, text):
    blocks = [
        Paragraphs(["a *b*"]),
        Items("Empty", []),
        Items("Notes", ["one", "two"], numbered=True),
        Code(["echo `id` *"]),
    ]
    document = Document(blocks=blocks, json={"loss": math.nan}, csv=[{"loss": 0.5}])
    assert export(document, format) == text


def test_unknown_format():
    with pytest.raises(InputError, match="Did you mean json"):
        render([], "jsn")


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (numbers.significant, 9.996, "10.0"),
        (numbers.significant, 123456.7, "123,457"),
        (numbers.dollars, 0.00000123, "$0.00000123"),
        (numbers.dollars, 1234.5, "$1,234.50"),
        (exact_dollars, 0.526, "$0.526"),
        (exact_dollars, 3, "$3.00"),
        (numbers.duration, 0.0004, "0.000400 s"),
        (numbers.duration, 150, "2.50 min"),
        (numbers.duration, 36_000, "10.0 h"),
        (numbers.milliseconds, 0.0207, "20.7 ms"),
        (numbers.short, 1200, "1,200"),
        (numbers.short, 2.5, "2.5"),
        (numbers.byte_size, 1000, "1,000 B"),
        (numbers.byte_size, 3 * 2**29, "1.5 GiB"),
        (numbers.share, -0.001, "0%"),
    ],
)
def test_numbers(show, value, text):
    assert show(value) == text
