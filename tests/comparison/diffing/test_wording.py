import json

import torch

from support.tensor_files import random
from unscathed.comparison.diffing.report import describe, json_lines


def test_the_summary_comes_first_and_then_the_worst_element(compared):
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    report = compared({"w": x, "b": x, "step": 3}, {"w": x * 2, "b": x, "step": 4, "v": x})
    assert str(report).splitlines() == [
        "FAIL  4 compared: 2 different, 1 missing in the baseline, 1 identical",
        "",
        "Different:",
        "  step  baseline 3, target 4",
        "  w  scaled by 2  float32[2, 2]",
        "      4 of 4 elements: max_abs 4, mean_abs 2.5, rel_l2 1, rel 0.2, max_ulp 8,388,608",
        "      worst at [1, 1]: baseline 4.0, target 8.0",
        "",
        "Missing in the baseline:",
        "  v  float32[2, 2]",
    ]


def test_the_worst_tensors_are_listed_in_natural_order(compared):
    x, errors = random(8), {1: 0.1, 2: 0.5, 3: 0.2, 10: 0.9, 11: 0.3, 100: 0.7}
    report = compared({f"l{n}": x for n in errors}, {f"l{n}": x + e for n, e in errors.items()})
    lines = describe(report, 3).splitlines()
    assert "Different, the worst 3 of 6:" in lines
    assert [line.split()[0] for line in lines if "float32" in line] == ["l2", "l10", "l100"]


def test_a_name_cannot_steer_the_terminal_or_forge_a_line(compared):
    text = str(compared({"\x1b[2J\nPASS  all": 1}, {"b": 1}))
    assert "  \\x1b[2J\\nPASS  all  1" in text.splitlines()


def test_the_json_is_strict_and_has_every_tensor(compared):
    report = compared({"a": torch.zeros(2), "b": 1}, {"a": torch.ones(2), "b": 1})
    text = "\n".join(json_lines(report))
    assert "Infinity" not in text
    assert "NaN" not in text
    document = json.loads(text)
    assert (document["format"], document["verdict"]) == (1, "fail")
    keys = ("name", "status", "mismatched", "max_abs", "mean_abs", "rel", "rel_l2")
    assert [[row[key] for key in keys] for row in document["tensors"]] == [
        ["a", "different", 2, 1, 1, 1, None],
        ["b", "identical", 0, 0, 0, 0, 0],
    ]
