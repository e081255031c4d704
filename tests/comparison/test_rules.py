import numpy as np
import pytest

from unscathed.comparison.predicates import parse_predicate
from unscathed.comparison.rules import Rules
from unscathed.core import UsageError, diff

STATS = diff(np.array([1.0, 2.0]), np.array([1.0, 2.5]))


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("max_abs <= 0.5", True),
        ("max_abs < .5", False),
        ("MAX_ABS<=5E-1 AND mismatched == 1", True),
        ("mismatched == 1 or rel > 1 and mean_abs > 1", True),
        ("(mismatched == 1 or rel > 1) and mean_abs > 1", False),
    ],
)
def test_predicates_compare_statistics(text, holds):
    assert parse_predicate(text)(STATS) is holds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has its end where"),
        ("__import__('os')", "has '__import__' where"),
        ("rel <= nan", "has 'nan' where a number belongs"),
        ("rel <= 1 rel", "where 'and', 'or' or the end belongs"),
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
