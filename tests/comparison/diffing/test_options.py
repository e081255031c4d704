import pytest

from support.tensor_files import random
from unscathed.core import UsageError

X = random(4)
BASELINE = {"layers.0.w": X, "layers.1.w": X, "head": X, "step": 3}
TARGET = {**BASELINE, "layers.1.w": X * 1.01}


def test_the_first_rule_to_match_decides(compared):
    loose, tight = (r"layers\.1\..*", "rel_l2 < 0.1"), (".*", "mismatched == 0")
    assert compared(BASELINE, TARGET, rules=[loose, tight])
    assert not compared(BASELINE, TARGET, rules=[tight, loose])


def test_rules_come_from_a_file_or_a_dict(compared, tmp_path):
    (tmp_path / "rules").write_text(".* allclose(0.02, 0)")
    assert compared(BASELINE, TARGET, rules=tmp_path / "rules")
    assert not compared(BASELINE, TARGET, rules={".*": "allclose(0.005, 0)"})


def test_includes_and_excludes_choose_what_is_compared(compared):
    report = compared(BASELINE, TARGET, include=["layers.*", "step"], exclude=r".*\.1\..*")
    assert report
    assert [tensor.name for tensor in report.tensors] == ["layers.0.w", "step"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": [("layers.*", "rel < 1")]}, "No rule matches 1 tensor, such as head"),
        ({"rules": [("mlp.*", "rel < 1"), (".*", "rel < 1")]}, r"Rule 'mlp\.\*' matches no name"),
        ({"rules": [("*", "rel < 1")]}, r"For any name, write '\.\*'"),
        ({"rules": [".*"]}, "takes pairs of strings"),
        ({"include": "layers"}, r"Include 'layers' matches no name.* such as layers\.0\.w"),
        ({"exclude": "grad/.*"}, "Exclude 'grad/.*' matches no name"),
        ({"exclude": ".*"}, "Nothing is left to compare"),
        ({"rename": {"module.": ""}}, r"Rename 'module\.' matches no name"),
        ({"rename": {"layers.1": "layers.2", "layers.0": "layers.2"}}, "Renaming gives both"),
    ],
)
def test_an_option_that_does_not_fit_is_an_error(compared, options, message):
    with pytest.raises(UsageError, match=message):
        compared(BASELINE, TARGET, **options)


@pytest.mark.parametrize("wrapped", ["baseline", "target"])
def test_a_prefix_is_suggested_and_then_dropped_on_either_side(compared, wrapped):
    sides = {"baseline": {"model": BASELINE}, "target": {"model": BASELINE}}
    sides[wrapped] = {"model": {f"module.{name}": value for name, value in BASELINE.items()}}
    assert "--rename model.module. model." in str(compared(**sides))
    assert compared(**sides, rename={"model.module.": "model."})
    assert compared(**sides, rename={"module.": ""})


def test_a_prefix_that_the_other_side_has_too_is_dropped_once(compared):
    assert compared({"model.model.w": X}, {"model.w": X}, rename={"model.": ""})


@pytest.mark.parametrize("name", ["module.module.a.w", "module.a.module.w"])
def test_a_prefix_is_dropped_wherever_it_occurs(compared, name):
    assert compared({name: X}, {"a.w": X}, rename={"module.": ""})


def test_a_prefix_is_replaced_once_and_literally(compared):
    assert compared({"model.model.w": X}, {r"a\1.model.w": X}, rename={"model.model": r"a\1.model"})
    assert compared({"m.m.w": X}, {"net.w": X}, rename={"m.m.": "net."})


@pytest.mark.parametrize("prefix", ["state_dict.model.", "params/"])
def test_a_prefix_is_suggested_among_other_names(compared, prefix):
    wrapped = {f"{prefix}{name}": value for name, value in BASELINE.items()}
    others = {"callbacks": 1, "epoch": 2, "optimizer_states.0.state.0.step": 3}
    for sides in (({**others, **wrapped}, BASELINE), (BASELINE, {**others, **wrapped})):
        assert f"--rename {prefix} ''" in str(compared(*sides))
