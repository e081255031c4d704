"""The `lossy` contract, on replicas that heal through a file."""

import pytest

REPLICA = """
import os, sys, time, torch
from unscathed import probe
out, bug = sys.argv[1:]
me = int(os.environ["UNSCATHED_CELL"])
mine, peers = (os.path.join(out, str(replica)) for replica in (me, 1 - me))
torch.manual_seed(me if bug == "apart" else 0)
model = torch.nn.Linear(3, 3)
optimizer, first = torch.optim.Adam(model.parameters()), 0
if os.path.exists(mine):
    if bug == "crash":
        raise RuntimeError("no quorum")
    first, weights, moments = torch.load(peers)
    if bug != "weights":
        model.load_state_dict(weights)
    if bug != "optimizer":
        optimizer.load_state_dict(moments)
for step in range(first, 20):
    # Until the fault they keep in step, as an all-reduce would have them.
    open(f"{mine}-at-{step}", "w").close()
    while step < 5 and not os.path.exists(f"{peers}-at-{step}"):
        time.sleep(0.001)
    optimizer.zero_grad()
    model(torch.full([2, 3], step + 1.0)).square().mean().backward()
    if first and bug == "nan":
        model.weight.grad /= 0
        model.bias.grad /= 0
    probe.samples([2 * (step - first * (bug == "samples")) + me])
    optimizer.step()
    if step < 19:
        torch.save((step + 1, model.state_dict(), optimizer.state_dict()), mine + "~")
        os.replace(mine + "~", mine)
"""


def test_replicas_that_heal_pass_and_the_lost_samples_are_counted(check):
    checked = check(REPLICA, "", replicas=2, contract="lossy", plans=1)
    assert checked, checked
    assert "samples were lost, and none was repeated" in str(checked)


@pytest.mark.parametrize(
    ("bug", "failed_check", "words"),
    [
        pytest.param(
            "weights", "replicas", "right after its heal: weights", marks=pytest.mark.scheduled_only
        ),
        ("optimizer", "replicas", "right after its heal: optimizer"),
        ("samples", "samples", "was committed 2 times"),
        ("nan", "trained", "became NaN"),
        ("crash", "recovered", "no quorum"),
    ],
)
def test_a_heal_that_goes_wrong_is_named(check, bug, failed_check, words):
    checked = check(REPLICA, bug, replicas=2, contract="lossy", plans=1)
    assert checked.result.verdict == "fail", checked
    assert checked.result.causes[0].check == failed_check, checked
    assert words in checked.result.causes[0].message


def test_replicas_that_differ_with_no_fault_prove_nothing(check):
    checked = check(REPLICA, "apart", replicas=2, contract="lossy")
    assert checked.result.verdict == "inconclusive"
    assert "ith no fault, the replicas differ" in str(checked)


@pytest.mark.scheduled_only
@pytest.mark.parametrize("kind", ["exception", "preempt", "torn_write", "disk_full"])
@pytest.mark.parametrize(("bug", "verdict"), [("", "pass"), ("optimizer", "fail")])
def test_a_heal_is_judged_after_other_kinds_of_fault(check, kind, bug, verdict):
    checked = check(REPLICA, bug, replicas=2, contract="lossy", kinds=[kind], plans=1)
    assert checked.result.verdict == verdict, checked
    last = checked.result.faults[-1]
    assert (last.kind, last.fired) == (kind, True)
