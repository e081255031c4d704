from unscathed.core.faults.kinds import SEARCHED_KINDS
from unscathed.core.faults.points import AFTER_COMMIT, BEFORE_COMMIT
from unscathed.faults import Fault
from unscathed.faults.planning.agenda import PAIRS, Agenda, Visit

POINTS = (*BEFORE_COMMIT, *AFTER_COMMIT, "save")
CALM = [Visit(s, 0, p, "member", c, 0) for s in range(6) for p in POINTS for c in (0, 1)]
RECOVERY = [
    Visit(3, 1, "connect", "member", 0, 0),
    Visit(4, 0, "heal_send", "donor", 0, 0),
    Visit(4, 0, "forward", "donor", 0, 0),
    Visit(4, 0, "heal_receive", "joiner", 1, 0),
]


def everything(seed=0):
    agenda, plans = Agenda(CALM, 3, seed), []
    while candidate := agenda.pop():
        plans.append(candidate)
        if candidate.faults == (Fault("kill", step=3, cell=1),):
            agenda.learn(candidate.faults, RECOVERY, [Visit(5, 0, "step_start", "member", 0, 0)])
    assert sum(agenda.planned.values()) == len(plans) == len({plan.faults for plan in plans})
    return plans


def test_every_kind_meets_every_point_that_suits_it_in_every_role():
    struck = {(p.family.split()[-1], p.faults[-1].kind, p.faults[-1].point) for p in everything()}
    places = {(visit.role, visit.point) for visit in CALM + RECOVERY[1:]}
    wanted = {(r, k.name, p) for r, p in places for k in SEARCHED_KINDS if p in k.points}
    assert wanted <= struck


def test_a_short_budget_reaches_every_point_and_kind_and_a_second_fault():
    first = everything()[:24]
    faults = [fault for plan in first for fault in plan.faults]
    assert {fault.point for fault in faults} == {visit.point for visit in CALM + RECOVERY}
    assert {fault.kind for fault in faults} >= {kind.name for kind in SEARCHED_KINDS} - {"slow"}
    seconds = [plan.faults[1] for plan in first if plan.family == PAIRS]
    assert Fault("kill", step=3, attempt=1, point="connect", cell=0) in seconds


def test_the_order_follows_from_the_seed():
    assert everything(1) == everything(1) != everything(2)
