"""Each form of recovery bug that one process can have is caught, with its cause."""

import pytest

from support.checks import PLANTED_JOB, in_ci

AT_EVERY_COMMIT = ("stale_rate", "extra_draw", "cursor_in_batches")
WRONG_STATE = [
    # State left out
    ("without:net", "weights", "0.weight", 1),
    ("moments_dropped", "optimizer", "0.weight/step", 1),
    ("without:adam", "optimizer", "0.weight/step", 1),
    ("buffers_dropped", "buffers", "1.running_mean", 1),
    ("without:warmup", "scheduler", "LambdaLR.last_epoch", 1),
    ("without:average", "other", "run.average.0.weight", 1),
    ("without:twin", "other", "run.twin.0.weight", 1),
    ("hidden_state", "other", "export", 1),
    # Restored, but not in effect
    ("stale_rate", "lr", "group0", 1),
    ("adam_step_reset", "optimizer", "0.weight/step", 1),
    ("other_betas", "optimizer", "group0/betas", 1),
    ("master_weights without:masters", "weights", "parameter0", 1),
    ("weights_rounded", "weights", "0.weight", 1),
    # RNG
    ("without:rng:0", "rng", "torch", 1),
    ("without:rng:1", "rng", "random", 1),
    ("without:rng:2", "rng", "numpy.random", 1),
    ("extra_draw", "rng", "torch", 1),
    ("without:batches:0", "rng", "run.batches.shuffler", 1),
    # Data position
    ("cursor_ahead", "inputs", "argument 0 of Sequential", 2),
    ("without:batches:1:2", "inputs", "argument 0 of Sequential", 2),
    ("cursor_in_batches", "inputs", "argument 0 of Sequential", 1),
    ("cursor_counts_this_run keeps_best", "inputs", "argument 0 of Sequential", 2),
    ("saves_in_handler", "inputs", "argument 0 of Sequential", 5),
]


@pytest.mark.parametrize(
    ("bug", "part", "name", "plans"),
    in_ci(3, sorted(WRONG_STATE, key=lambda case: case[0] not in AT_EVERY_COMMIT)),
)
def test_wrong_state_is_named(check, bug, part, name, plans):
    checked = check(PLANTED_JOB, *bug.split(), plans=plans)
    at = checked.result.first_divergence
    assert checked.result.verdict == "fail", checked
    assert (at.part, at.name) == (part, name), checked
    assert at.context.endswith("export.pt" if bug == "hidden_state" else f"step {at.step}")


def test_a_plain_number_that_is_lost_is_among_the_suspects(check):
    at = check(PLANTED_JOB, "without:loss_weight", plans=1).result.first_divergence
    assert (at.part, at.step) == ("other", 2)
    assert "run.loss_weight" in at.name + at.description
    assert "guess" in at.description


@pytest.mark.parametrize(
    ("bug", "plans", "failed_check", "words"),
    in_ci(
        3,
        [
            ("takes_it_for_done", 1, "recovered", "ended early"),
            ("step_repeated", 1, "recovered", "trained too long"),
            ("takes_oldest", 1, "checkpoints", "lost work: the job resumed at step 2"),
            ("pointer_first", 4, "recovered", "the resume crashed"),
            ("trusts_newest", 4, "recovered", "the resume crashed"),
            ("ignores_failed_write", 6, "recovered", "the resume crashed"),
            ("prunes_first", 3, "checkpoints", "lost work: the job started again from step 0"),
            (
                "never_loads",
                1,
                "checkpoints",
                "though its save of step-002/state.pt for step 2 had finished",
            ),
            ("takes_oldest validates_with_gradients", 1, "checkpoints", "resumed at step 2"),
            ("preempted_elsewhere", 5, "checkpoints", "its save of interrupted.pt"),
            ("best_forgotten", 1, "files", "in the final file best.pt"),
            ("empty_epoch", 1, "recovered", "ended early: the job exited with code 0 at step 6"),
        ],
    ),
)
def test_a_resume_that_goes_wrong_is_named(check, bug, plans, failed_check, words):
    checked = check(PLANTED_JOB, *bug.split(), plans=plans)
    assert checked.result.verdict == "fail", checked
    assert [cause.check for cause in checked.result.causes] == [failed_check], checked
    assert words in checked.result.causes[0].message


@pytest.mark.parametrize(
    ("quirks", "plans"),
    in_ci(
        1,
        [
            ("keeps_best saves_when_preempted", 6),
            ("master_weights saves_in_background", 8),
            ("warms_up", 1),
        ],
    ),
)
def test_a_correct_job_raises_no_alarm(check, quirks, plans):
    checked = check(PLANTED_JOB, *quirks.split(), plans=plans)
    assert checked, checked
    assert sum(coverage.covered for coverage in checked.result.coverage) == plans


@pytest.mark.scheduled_only
@pytest.mark.parametrize("quirks", ["", "keeps_best saves_when_preempted", "saves_in_background"])
def test_a_correct_job_survives_every_plan(check, quirks):
    checked = check(PLANTED_JOB, *quirks.split())
    assert checked, checked


@pytest.mark.scheduled_only
@pytest.mark.parametrize(
    ("bug", "words"), [("pointer_in_place", "crashed"), ("export_once", "final.pt cut or damaged")]
)
def test_a_late_plan_finds_a_torn_file(check, bug, words):
    assert words in check(PLANTED_JOB, bug).result.causes[0].message
