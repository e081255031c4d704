import json

import pytest

from unscathed.core import UnreadableError
from unscathed.faults import Fault
from unscathed.harness.inputs.plan_file import load_faults

FAULTS = [Fault("exit", step=2, rank=1), Fault("stop_cell", step=2), Fault("start_cell", step=2)]
MILES = [
    {
        "at_rollout": 2,
        "action": "crash_before_allreduce",
        "cell_index": -1,
        "rank": 1,
        "attempt": 0,
    },
    {"at_rollout": 2, "action": "stop_cell_at_end", "cell_index": -1, "rank": None},
    {"at_rollout": 2, "action": "start_cell_at_end"},
]
YAML = """
Faults:
  - exit@step=2,rank=1

  - {kind: Stop_Cell, STEP: "2.0"}  # a comment
  - action: start_cell_at_end
    at-rollout: 2
"""


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(MILES).encode(),
        json.dumps(MILES, separators=(",", ":")).encode("utf-16"),
        json.dumps({"faults": MILES}, indent="\t").encode("utf-8-sig"),
        YAML.encode(),
        b"- exit@step=2,rank=1\n- &a {kind: stop_cell, step: 2}\n- {<<: *a, kind: start_cell}",
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_every_spelling_gives_the_same_plan(tmp_path, data):
    (tmp_path / "plan").write_bytes(data)
    assert load_faults(tmp_path / "plan") == FAULTS


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "is empty"),
        ("[]", "`faults` is empty"),
        ("fault: []", "Did you mean 'faults'?"),
        ("- kill@step=1\n- kil@step=2", "line 2: Unknown fault 'kil'"),
        ("- {step: 1}", "either a `kind` or an `action`"),
        ("- {action: crash, at_rollout: 1}", "Use crash_before_allreduce"),
        ("- {kind: kill, step: 1, at_rollout: 2}", "gives step twice"),
        ("- {kind: kill, step: [1]}", "a single value"),
        ("- {kind: kill}", "has no step"),
        ("- !!python/object/apply:os.system [exit]", "tags are not read"),
        ("- [kill]", "lines of `key: value`"),
        ("faults: null", "`faults` is missing"),
        (
            "- kill@step=1\n- kind: kill\n  stpe: 1",
            "line 3: Unknown key 'stpe'. Did you mean 'step'?",
        ),
        ("- kill@step=1\n---\n- kill@step=2", "line 2: a second document"),
        ("[" * 100, "nested deeper"),
        ("- kill@step=1\n" * 2001, "at most 2000"),
        ("#" * 300_000, "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_plan_names_its_file_and_mistake(tmp_path, text, reason):
    (tmp_path / "plan.yaml").write_text(text)
    with pytest.raises(UnreadableError, match=r"plan\.yaml") as refusal:
        load_faults(tmp_path / "plan.yaml")
    assert reason in str(refusal.value)
