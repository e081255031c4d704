from unscathed.core.text import natural_order, printable


def test_control_codes_are_spelt_out():
    assert printable("é\x1b[2J\r\x00\ud800\n") == "é\\x1b[2J\\r\\x00\\ud800\n"


def test_numbers_in_names_sort_by_value():
    assert sorted(["l.10.a", "l.2.b", "l.2.a"], key=natural_order) == ["l.2.a", "l.2.b", "l.10.a"]
