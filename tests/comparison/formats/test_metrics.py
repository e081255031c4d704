import json

import pytest

from support.tensor_files import failures, held, refused
from unscathed.comparison import compare_dumps, compare_metrics
from unscathed.core import UnreadableError

CLEAN = '{"step": 0, "loss": 1.5, "lr": 1}\n{"step": 1, "loss": 1.25, "lr": 0.5}\n'
RECORDS = [json.loads(line) for line in CLEAN.splitlines()]


@pytest.fixture
def against_clean(tmp_path):
    def compare(text, **options):
        (tmp_path / "a").write_text(CLEAN)
        (tmp_path / "b").write_bytes(text if isinstance(text, bytes) else text.encode())
        return compare_metrics(tmp_path / "a", tmp_path / "b", **options)

    return compare


SAME = {
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf and blank lines": "\r\n" + CLEAN.replace("\n", "\r\n\r\n"),
    "another order": "\n".join(reversed(CLEAN.splitlines())),
    "redone after a resume": CLEAN + CLEAN,
    "a line for each value": CLEAN.replace(', "lr": 1}', '}\n{"step": 0, "lr": 1.0}'),
    "comments": "# run 7\n" + CLEAN + "// done",
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "trainer state": json.dumps({"global_step": 1, "log_history": RECORDS}, indent=2),
    "csv": "step,loss,lr\n0,1.5,1\n1,1.25,5e-1",
    "csv from pandas": ",step,loss,lr\n0,0.0,1.5,1\n1,1.0,1.25,0.5\n",
    "csv with gaps": "step,loss,lr\n0,1.5,\n0,,1\n1,1.25,0.5\n",
    "csv from a spreadsheet": "\ufeffMy run;;\r\n;;\r\nStep;Loss;LR\r\n0;1,5;1\r\n1;1,25;0,5\r\n",
    "tabs": "lr\tglobal_step\tloss\n1\t0\t1.5\n0.5\t1\t1.25\n",
}


@pytest.mark.parametrize("form", SAME)
def test_a_log_is_read_whole_however_it_was_saved(against_clean, form):
    assert [tensor.status for tensor in against_clean(SAME[form]).tensors] == ["identical"] * 4


@pytest.mark.parametrize("nan", ["null", "NaN", "Infinity"])
def test_a_nan_fails_under_any_rule(against_clean, nan):
    report = against_clean(CLEAN.replace("1.25", nan), rules={".*": "max_abs >= 0"})
    assert [tensor.name for tensor in report.failures] == ["loss@step=1"]


def test_a_missing_step_fails_and_shifts_nothing(against_clean):
    report = against_clean(CLEAN.splitlines()[1])
    assert {tensor.name: tensor.status for tensor in report.failures} == {
        "loss@step=0": "missing_in_target",
        "lr@step=0": "missing_in_target",
    }
    assert "The first step to differ is 0" in str(report)


def test_a_step_that_is_redone_with_another_value_fails(against_clean):
    for text in (CLEAN + '{"step": 1, "loss": 9}', '{"step": 1, "loss": 9}\n' + CLEAN):
        assert [tensor.target for tensor in against_clean(text).failures] == ["9.0"]


def test_rules_apply_by_name(against_clean):
    text = CLEAN.replace("1.25", "1.2501")
    assert not against_clean(text)
    assert against_clean(text, rules={"loss": "max_abs < 1e-3"})
    assert not against_clean(text, rules={"lr": "max_abs < 1e-3"})


def test_the_step_may_have_any_name_and_diff_reads_logs_too(tmp_path):
    (tmp_path / "a.csv").write_text("tick,loss\n1,2\n")
    assert compare_metrics(tmp_path / "a.csv", tmp_path / "a.csv", step_key="tick")
    (tmp_path / "b.jsonl").write_text(CLEAN)
    assert len(compare_dumps(tmp_path / "b.jsonl", tmp_path / "b.jsonl").tensors) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN[:-9], "line 2 is not JSON"),
        (CLEAN + "[1]", "other than a JSON object on line 3"),
        ('{"loss": 1}', "with values under step"),
        ("", "with values under step"),
        ('{"step": 1}', "holds steps, but no values"),
        ('{"step": 0.5, "loss": 1}', "the step 0.5 on line 1"),
        ('{"step": 0, "Step": 1, "loss": 1}', "the step 0.0 and 1.0 on line 1"),
        ("step,loss\n0,1,2", "3 cells on line 2, under 2 headings"),
        ("step;loss\n0;1,250", "is that a decimal comma"),
        ('{"step": 0, "a": ' + "[" * 200 + "]" * 200 + "}", "nested more than 100 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_log_is_refused_with_the_cause(against_clean, text, cause):
    with pytest.raises(UnreadableError, match=cause):
        against_clean(text)


@pytest.fixture
def written(tmp_path):
    def write(*texts, suffix=""):
        paths = [tmp_path / f"{number}{suffix}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    return write


DIFFERENT = {
    "a step with no values": (CLEAN, CLEAN + '{"step": 2}'),
    "a row with no values": ("step,a\n0,1\n", "step,a\n0,1\n1,\n"),
    "a column with no heading": ("step,,a\n0,1,1", "step,,a\n0,2,1"),
    "a first column that is no index": (",step,a\nx,0,1", ",step,a\ny,0,1"),
    "hashes too large for a float": ("step,a\n0,1234e567", "step,a\n0,4321e765"),
    "numbers too small for one": ("step,a\n0,1e-999", "step,a\n0,2e-999"),
    "hashes too long for one": (f"step,a\n0,{'1' * 29}1e1", f"step,a\n0,{'1' * 29}2e1"),
    "repeats with no step": (CLEAN + '{"a": 1}', CLEAN + '{"a": 1}\n{"a": 1}'),
    "a null step": (CLEAN + '{"step": null, "a": 1}', CLEAN + '{"step": null, "a": 2}'),
    "one line that lists tensors": ('{"step": 0, "tensors": [1]}', '{"step": 0, "tensors": [2]}'),
}


@pytest.mark.parametrize("case", DIFFERENT)
def test_nothing_in_a_log_is_dropped(written, case):
    a, b = written(*DIFFERENT[case])
    assert len(failures(a, b)) == 1
    assert compare_dumps(b, b)


def test_diff_reads_a_trainer_s_state_by_step_and_its_other_values_too(written):
    states = ({"epoch": n, "log_history": [{"step": 5, "loss": n}]} for n in (1, 2))
    paths = written(*(json.dumps(state, indent=2) for state in states), suffix=".json")
    assert failures(*paths) == {"epoch": "different", "loss": "different"}
    paths[1].write_text(paths[0].read_text().replace("epoch", "round"))
    assert failures(*paths) == {"epoch": "missing_in_target", "round": "missing_in_baseline"}


@pytest.mark.parametrize("indent", [None, 2])
def test_other_json_is_compared_value_by_value(written, indent):
    texts = (json.dumps({"rope": {"theta": n}, "sizes": [1, 2]}, indent=indent) for n in (1, 2))
    assert failures(*written(*texts, suffix=".json")) == {"rope.theta": "different"}


@pytest.mark.parametrize(("lines", "children"), [(1, 50_000), (50, 1000)])
def test_a_long_key_with_many_children_is_refused(written, lines, children):
    line = json.dumps({"step": 0, "k" * children * 3: dict.fromkeys(range(children), 0)})
    refused(*written(f"{line}\n" * lines), "expands past the limit for names")


def test_a_long_cell_of_digits_takes_linear_time(written):
    # With a pattern that backtracks, this would take hours.
    (path,) = written("step,a\n" + "".join(f"{n},{'1' * 100_000}x\n" for n in range(20)))
    assert len(held(path)) == 20
