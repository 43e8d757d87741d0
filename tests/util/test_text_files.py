"""The one reader of text and of CSV rows."""

import pytest

from tfdist.util.csv_file import CsvFile, CsvRow
from tfdist.util.errors import InputError
from tfdist.util.text_files import MIB, read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        (path := tmp_path / "file.csv").write_bytes(content)
        return path

    return saved


# Judged as prose, each of the short ones is taken for another encoding.
@pytest.mark.parametrize("text", ["", "c:0", "00/Åsa 0.png,½", "©\na:0", "Größe;8×V100;5 €\n"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_comes_back_from_each_encoding(saved, text, encoding):
    assert read_text(saved(text.encode(encoding)), "table") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_be_at_the_end_of_a_long_file(saved, encoding):
    text = "cats/1.jpg,cat\n" * 700_000 + "é"
    assert read_text(saved(text.encode(encoding)), "table", 16 * MIB).endswith("cat\né")


def test_joined_files_lose_their_marks_and_line_endings(saved):
    content = "a\r\n\x1a".encode("utf-8-sig") + "猫\rb\n".encode("utf-8-sig")
    assert read_text(saved(content), "table") == "a\n猫\nb\n"


@pytest.mark.parametrize("content", [b"a\x81b", b"abc\0\0", "ab".encode("utf-16")[:-1]])
def test_what_is_not_text_is_refused(saved, content):
    with pytest.raises(InputError, match=r"file\.csv is not text"):
        read_text(saved(content), "table")


def test_rows_are_numbered_as_a_spreadsheet_shows_them(saved):
    file = CsvFile.read(saved(b'a; "b\nc"\n\n;\n d ;"e;f"'), "table", MIB)
    assert list(file.rows(";")) == [CsvRow(1, ["a", "b\nc"]), CsvRow(4, ["d", "e;f"])]


def test_a_quote_that_only_a_wrong_delimiter_opens_is_no_error(saved):
    file = CsvFile.read(saved(b'a;b\nc,"d;e\n'), "table", MIB)
    assert file.opening(",") == [CsvRow(1, ["a;b"])]
    assert list(file.rows(";"))[1] == CsvRow(2, ['c,"d', "e"])
    with pytest.raises(InputError, match="row 2 runs on to the end"):
        list(file.rows(","))
