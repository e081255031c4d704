import pytest

from unscathed.core.text import decode, natural_order, printable


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_names_the_encoding(encoding):
    assert decode("naïve".encode(encoding)) == "naïve"


def test_control_codes_are_spelt_out():
    assert printable("é\x1b[2J\r\x00\ud800\n") == "é\\x1b[2J\\r\\x00\\ud800\n"


def test_numbers_in_names_sort_by_value():
    assert sorted(["l.10.a", "l.2.b", "l.2.a"], key=natural_order) == ["l.2.a", "l.2.b", "l.10.a"]
