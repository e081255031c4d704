import numpy as np
import pytest

from unscathed.comparison.diffing.predicates import parse_predicate
from unscathed.comparison.diffing.rules import Rules, read_rules
from unscathed.core import TensorView, UnscathedError, UsageError

X, Y = TensorView.of(np.array([1.0, 2.0])), TensorView.of(np.array([1.0, 2.5]))


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("max_abs <= 0.5", True),
        ("max_abs < .5", False),
        ("MAX_ABS<=5E-1 AND mismatched == 1", True),
        ("mismatched == 1 or rel > 1 and mean_abs > 1", True),
        ("(mismatched == 1 or rel > 1) and mean_abs > 1", False),
        ("allclose(0.25, 0)", True),
        ("allclose(0.24, 0)", False),
        ("allclose(atol=0.25, rtol=0)", False),
        ("allclose(0, atol=0.5) and max_ulp > 1", True),
    ],
)
def test_predicates_compare_statistics(text, holds):
    assert Rules([("w", text)]).for_name("w").allows(X, Y) is holds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "cannot be read: .*Compare mismatched"),
        ("__import__('os')", "is no condition"),
        ("loss < 1", "'loss' is no statistic"),
        ("rel <= nan", "'nan' is not a number"),
        ("rel <= -1", "'-1' is not a number"),
        ("rel <= 1e999", "too large a number"),
        ("rel != 1", "is no condition"),
        ("rel < 1 < 2", "is no condition"),
        ("not rel < 1", "is no condition"),
        ("allclose(1e-5)", "is no condition"),
        ("allclose(0, rtol=1)", "is no condition"),
        ("rel <= 1 rel", "invalid syntax"),
        ("rel <= 1 # and max_abs == 0", "it has a #"),
        ("rel < " + "-" * 900 + "1", "cannot be read"),
        ("(" * 30 + "rel < 1" + ")" * 30, "nests more than 20 deep"),
        ("rel < 1 or " * 100, "the limit is 1000"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        parse_predicate(text)


def test_the_first_rule_that_matches_the_whole_name_wins():
    rules = Rules([("w", "rel < 1"), ("w.*", "rel < 2"), (".*1", "rel < 3")])
    assert rules.for_name("w1").text == "rel < 2"
    assert rules.for_name("xw") is None


def test_a_broken_pattern_is_named():
    with pytest.raises(UsageError, match="not a regular expression"):
        Rules([("(", "rel < 1")])


@pytest.mark.parametrize(
    "data",
    [
        b"a.* rel <= 1\n'b c' allclose(0, 1)",
        b'\xef\xbb\xbf# Loose\r\n\r\n  "a.*"\t"rel <= 1"\r\n"b c"  allclose(0, 1) # why\r\n',
        b"a.* rel <= 1\r'b c' 'allclose(0, 1)'\r",
    ],
)
def test_a_rules_file_is_read_however_it_was_saved(tmp_path, data):
    (tmp_path / "rules").write_bytes(data)
    assert read_rules(tmp_path / "rules") == [("a.*", "rel <= 1"), ("b c", "allclose(0, 1)")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"# none\n", "holds no rules"),
        (b".* rel < 1\n\nrel < 1\n", "rules:3: .* A line is REGEX PREDICATE"),
        (b"\xe9 rel < 1", "not UTF-8 text, at byte 0"),
        (b"#" * ((1 << 20) + 1), "over the limit of 1 MiB"),
    ],
    ids=["empty", "no pattern", "latin-1", "huge"],
)
def test_a_bad_rules_file_is_refused_with_the_cause(tmp_path, data, message):
    (tmp_path / "rules").write_bytes(data)
    with pytest.raises(UnscathedError, match=message):
        read_rules(tmp_path / "rules")
