import pytest

from support.records import SyntheticRun, check
from unscathed.core.faults.fault import Fault
from unscathed.core.record.plan import Goal


@pytest.fixture
def run(tmp_path):
    """In each step, engine 0 serves the published weights, and the reward grows by 0.2."""
    run = SyntheticRun(tmp_path, goal=Goal(metric="reward", threshold=0.5, steps=2))
    run.plan = run.plan.model_copy(update={"checks": (*run.plan.checks, "engines")})
    for events in run.events.values():
        for commit in [event for event in events if event["event"] == "commit"]:
            step, at = commit["step"], next(n for n, e in enumerate(events) if e is commit)
            weights = {"step": step, "digest": f"d{step}"}
            served = {"engine": 0, "version": step, "samples": [f"s{step}.0", f"s{step}.1"]}
            events[at:at] = [
                {"event": "published", **weights},
                {"event": "served", **weights, **served},
            ]
    for report in run.everywhere("evidence"):
        report["metrics"] += report["metrics"] and [["reward", repr(0.2 * report["step"])]]
    return run


def test_a_sound_run_passes(run):
    result = run.judge()
    assert result.verdict == "pass"
    assert "passed 0.5 at step 3" in check(result, "converged").message


@pytest.mark.parametrize(
    ("digest", "words"),
    [("d0", "engine 0 served stale weights, those of step 0, as version 2"), ("?", "half-written")],
)
def test_other_weights_fail(run, expect, digest, words):
    run.find("served", step=2)[0]["digest"] = digest
    expect(run.judge(), "engines", "fail", words)


def test_serving_in_the_middle_of_a_sync_fails(run, expect):
    run.find("served", step=2)[0]["version"] = None
    expect(run.judge(), "engines", "fail", "engine 0 served the right weights, but as no version")


def test_serving_before_the_sync_fails(run, expect):
    run.drop(run.find("published", step=2))
    expect(run.judge(), "engines", "fail", "engine 0 served before")


def test_publishing_the_same_weights_again_fails(run, expect):
    for event in run.find("published", step=2) + run.find("served", step=2):
        event["digest"] = "d1"
    expect(run.judge(), "engines", "fail", "published for step 2 are the last step's")


def test_a_sample_from_no_engine_proves_nothing(run, expect):
    run.find("served", step=2)[0]["samples"].pop()
    expect(run.judge(), "engines", "inconclusive", "no engine recorded that it served s2.1")


def test_an_engine_that_is_lost_with_no_fault_fails(run, expect):
    lost = {"event": "engine_lost", "step": 1, "engine": 1, "reason": "hung"}
    run.insert_before(run.find("commit", step=1)[0], lost)
    expect(run.judge(), "fired", "fail", "engine 1 was lost at step 1, though no fault")


@pytest.mark.parametrize("is_relaunched", [False, True])
def test_a_fault_that_no_engine_died_of_proves_nothing(run, expect, is_relaunched):
    first, second = run.plan.phases
    fault = Fault(kind="kill", step=1, point="generate", cell=0, rank=0, attempt=0, engine=1)
    second = second.model_copy(update={"faults": (*second.faults, fault)})
    run.plan = run.plan.model_copy(update={"phases": (first, second)})
    run.insert_before(run.find("commit", step=1)[0], {"event": "fired", "index": 2})
    if is_relaunched:
        run.insert_before(run.find("commit", step=3)[0], {"event": "launch"})
    expect(run.judge(), "fired", "inconclusive", "nothing shows that it took effect")


@pytest.mark.parametrize(
    ("side", "reward", "verdict", "words"),
    [
        ("target", "0.1", "fail", "the target's reward reached 0.10, not 0.5"),
        (None, "0.1", "inconclusive", "the baseline's reward reached 0.10"),
        (None, "0.6", "inconclusive", "begins at 0.60, too near"),
    ],
)
def test_a_flat_reward_has_not_converged(run, expect, side, reward, verdict, words):
    for report in run.everywhere("evidence", side):
        report["metrics"][1:] = report["metrics"] and [["reward", reward]]
    expect(run.judge(), "converged", verdict, words)
