import pytest

from unscathed.core import files
from unscathed.core.errors import UnreadableError
from unscathed.core.files import json_lines, read_limited, read_text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def test_a_file_is_read_up_to_the_limit_and_refused_past_it(path):
    path.write_bytes(bytes(1024))
    assert read_limited(path, 1024, "a plan") == bytes(1024)
    path.write_bytes(bytes(1025))
    with pytest.raises(UnreadableError, match="file is over the limit of 1 KiB for a plan"):
        read_limited(path, 1024, "a plan")


def test_text_is_utf8_with_or_without_a_mark(path):
    path.write_text("größe", encoding="utf-8-sig")
    assert read_text(path, 1024, "a plan") == "größe"
    path.write_text("größe", encoding="utf-16")
    with pytest.raises(UnreadableError, match="file is not UTF-8 text, at byte 0"):
        read_text(path, 1024, "a plan")


def test_a_missing_file_is_named(path):
    with pytest.raises(UnreadableError, match=r"Cannot read .*file: No such file"):
        read_limited(path, 1024, "a plan")
    with pytest.raises(UnreadableError, match=r"Cannot read .*file: No such file"):
        list(json_lines(path))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b'{"a": 1}\nnull\n', [(1, {"a": 1}), (2, None)]),
        (b'\xef\xbb\xbf{"a": 1}\r\n\r\n \n2', [(1, {"a": 1}), (4, 2)]),
        (b'1\n{"a": ', [(1, 1)]),
        (b'1\n"\xc3', [(1, 1)]),
        (b"", []),
    ],
    ids=["clean", "as saved", "cut", "cut in a character", "empty"],
)
def test_json_lines(path, data, expected):
    path.write_bytes(data)
    assert list(json_lines(path)) == expected


@pytest.mark.parametrize("line", [b'{"a": ', b'"\xff"', b"[" * 100_000], ids=range(3))
def test_a_damaged_line_is_named(path, line):
    path.write_bytes(b"1\n" + line + b"\n3\n")
    with pytest.raises(UnreadableError, match="file:2 is not a line of JSON in UTF-8"):
        list(json_lines(path))


def test_an_endless_line_is_refused(path, monkeypatch):
    monkeypatch.setattr(files, "LINE_LIMIT", 1 << 20)
    path.write_bytes(b"1\n" + b" " * (2 << 20))
    with pytest.raises(UnreadableError, match="file:2 is over 1 MiB long"):
        list(json_lines(path))
