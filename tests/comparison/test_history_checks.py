"""The checks that read what happened, rather than what the tensors held."""

import dataclasses

import numpy as np
import pytest

from support.records import PHASES, SyntheticRun, attempt, check, checkpoint, membership


def without_expectations(tmp_path, **options):
    phases = [dataclasses.replace(phase, expect=None) for phase in PHASES]
    return SyntheticRun(tmp_path, phases, **options)


def redo_steps_1_and_2(run, *declaration):
    """Before the heal, go back to step 1 with cell 0."""
    again = [*attempt(1, [0], number=1), *attempt(2, [0], number=2)]
    run.insert_before(run.find("fired", index=1)[0], *declaration, *again)


class TestFired:
    def test_a_fault_that_never_struck_is_inconclusive(self, run, expect):
        baseline = run.events["baseline", "phase_b"]
        run.target[2:] = baseline[2:]
        result = run.judge()
        expect(result, "fired", "inconclusive", "exit of cell 1 rank 0 at step 2, before_allreduce")
        assert "never struck" in check(result, "fired").message
        assert result.verdict == "inconclusive"
        assert [fault.fired for fault in result.faults] == [False, False]

    def test_a_fault_that_is_recorded_but_had_no_effect_is_inconclusive(self, tmp_path, expect):
        run = without_expectations(tmp_path)
        fired = run.find("fired")
        run.target[2:] = run.events["baseline", "phase_b"][2:]
        run.insert_before(run.find("commit", step=2)[0], *fired)
        expect(run.judge(), "fired", "inconclusive", "nothing shows that it took effect")

    def test_a_heal_at_the_wrong_step_fails(self, run, expect):
        run.find("heal")[0]["step"] = 4
        expect(
            run.judge(), "fired", "fail", "but saw shrink of cell 1 at step 2 and heal of cell 1"
        )

    def test_a_second_shrink_fails(self, run, expect):
        run.insert_before(run.find("heal")[0], membership("shrink", 3))
        expect(run.judge(), "fired", "fail", "expected shrink of cell 1 at step 2 and heal")

    def test_an_eviction_that_no_fault_explains_fails(self, tmp_path, expect):
        run = without_expectations(tmp_path)
        run.insert_before(run.find("finish")[0], membership("shrink", 4, cell=0, reason="slow"))
        expect(run.judge(), "fired", "fail", "cell 0 was lost at step 4, though no fault struck it")

    def test_a_lost_cell_that_never_heals_fails(self, tmp_path, expect):
        run = without_expectations(tmp_path, lost_cells_return=True)
        run.target[run.target.index(run.find("heal")[0]) : -1] = [
            *attempt(3, [0]),
            *attempt(4, [0], outcome="finish"),
        ]
        expect(run.judge(), "fired", "fail", "cell 1 was lost and never healed")

    def test_a_shrink_in_the_baseline_is_inconclusive(self, run, expect):
        run.events["baseline", "phase_b"].insert(-1, membership("shrink", 4))
        expect(run.judge(), "fired", "inconclusive", "baseline/phase_b was not free of faults")

    def test_stalls_and_heals_are_timed(self, run):
        result = run.judge()
        crash, start = result.faults
        # The synthetic clock ticks 0.01 s an event.
        assert (crash.stall_s, crash.heal_s, start.stall_s) == (0.09, 0.06, 0.07)
        assert result.step_s == 0.05


class TestTrained:
    def rewrite(self, run, part, value, side=None):
        for report in run.everywhere("evidence", side):
            if (part, "w", None) in report["state"]:
                report["state"][part, "w", None] = np.full(8, value, np.float32)

    @pytest.mark.parametrize(
        ("part", "value", "message"),
        [("gradients", 0, "every gradient is zero"), ("weights", 1, "weights never moved")],
    )
    @pytest.mark.parametrize(("side", "verdict"), [(None, "inconclusive"), ("target", "fail")])
    def test_a_job_that_does_not_train(self, run, expect, part, value, message, side, verdict):
        self.rewrite(run, part, value, side)
        expect(run.judge(), "trained", verdict, message)

    def test_two_runs_that_both_turn_to_nan_prove_nothing(self, run, expect):
        for report in run.everywhere("evidence"):
            if report["step"] == 4:
                report["state"]["weights", "w", None][0] = np.nan
        result = run.judge()
        expect(result, "trained", "inconclusive", "holds NaN or infinity")
        assert check(result, "state").verdict == "pass"

    def test_gradients_must_have_been_recorded(self, run, expect):
        for report in run.everywhere("evidence"):
            report["state"].pop(("gradients", "w", None), None)
        expect(run.judge(), "trained", "inconclusive", "no gradients were recorded")

    def test_a_job_that_never_calls_the_probe_passes_nothing(self, run, expect):
        for events in run.events.values():
            del events[3:-1]
        result = run.judge()
        expect(result, "trained", "inconclusive", "no step was observed")
        assert [c.name for c in result.checks if c.verdict == "pass"] == ["record"]
        assert result.verdict == "inconclusive"


class TestRecovered:
    def stop_at_the_fault(self, run, **ending):
        del run.target[run.target.index(run.find("shrink")[0]) : -1]
        run.target[-1].update(ending)

    @pytest.mark.parametrize("outcome", ["finished", "crashed", "deadline", "stalled"])
    def test_a_target_that_ends_early_fails(self, run, expect, outcome):
        self.stop_at_the_fault(run, outcome=outcome, message="its reason")
        words = "ended early" if outcome == "finished" else "never committed step 2: its reason"
        expect(run.judge(), "recovered", "fail", words)

    def test_an_interrupted_run_is_no_failure(self, run):
        self.stop_at_the_fault(run, outcome="interrupted")
        assert run.judge().verdict == "inconclusive"

    def test_a_crash_after_the_last_step_fails(self, run, expect):
        run.target[-1].update(outcome="crashed", message="the job exited with code 1")
        expect(run.judge(), "recovered", "fail", "exited with code 1")

    def test_a_target_with_no_final_state_fails(self, run, expect):
        run.drop(run.find("finish"))
        expect(run.judge(), "recovered", "fail", "did not finish right after step 3")

    def test_the_target_is_not_blamed_where_the_baseline_crashed_too(self, run):
        self.stop_at_the_fault(run, outcome="crashed")
        run.events["baseline", "phase_b"][-1]["outcome"] = "crashed"
        assert run.judge().verdict == "inconclusive"

    def test_a_stall_past_the_limit_fails(self, run, expect):
        for event in run.target[run.target.index(run.find("shrink")[0]) :]:
            event["t"] = 500.0
        expect(run.judge(), "recovered", "fail", "the limit is 120 s")


class TestSamples:
    def rewrite(self, run, samples):
        for rank in (0, 1):
            run.report(step=2, cell=0, rank=rank)["samples"] = samples

    @pytest.mark.parametrize(
        ("samples", "message"),
        [
            (["s2.0"], "sample s2.1 was not committed (1 lost in all)"),
            (["s2.0", "s2.1", "s2.1"], "sample s2.1 was committed 2 times, not 1"),
            (
                ["s3.0", "s3.1"],
                "sample s3.0 was committed, but the baseline's step does not have it",
            ),
        ],
    )
    def test_lost_repeated_and_shifted_samples_fail(self, run, expect, samples, message):
        self.rewrite(run, samples)
        expect(run.judge(), "samples", "fail", message)

    def test_a_sample_that_the_baseline_repeats_is_counted_truly(self, run, expect):
        for rank in (0, 1):
            run.report(step=2, cell=0, rank=rank, side="baseline")["samples"] *= 2
        expect(run.judge(), "samples", "fail", "sample s2.0 was committed 1 time, not 2")

    def test_a_pass_does_not_say_once_of_a_second_epoch(self, run):
        for report in run.everywhere("evidence"):
            report["samples"] = [f"s{sample[-1]}" for sample in report["samples"]]
        message = check(run.judge(), "samples").message
        assert message == "each of 8 samples was committed in the same step as in the baseline"

    def test_samples_must_have_been_recorded(self, run, expect):
        for report in run.everywhere("evidence"):
            report["samples"] = []
        expect(run.judge(), "samples", "inconclusive", "no samples were recorded")

    def test_a_lossy_job_has_its_loss_counted(self, tmp_path):
        self.rewrite(run := SyntheticRun(tmp_path, contract="lossy"), ["s2.0"])
        result = run.judge()
        assert result.verdict == "pass"
        assert check(result, "samples").message.startswith("1 of 8 samples were lost")

    def test_a_lossy_job_may_not_repeat(self, tmp_path, expect):
        self.rewrite(run := SyntheticRun(tmp_path, contract="lossy"), ["s2.0", "s1.0"])
        expect(run.judge(), "samples", "fail", "sample s1.0 was committed 2 times")


class TestCommits:
    def test_a_step_that_both_aborts_and_commits_fails(self, run, expect):
        run.find("abort")[0]["attempt"] = 1
        expect(run.judge(), "commits", "fail", "step 2 has two outcomes")

    def test_every_rank_may_report_the_same_commit(self, run):
        commit = run.find("commit", step=3)[0]
        run.insert_before(commit, dict(commit))
        assert run.judge().verdict == "pass"

    def test_a_step_committed_twice_fails(self, run, expect):
        run.insert_before(run.find("fired", index=1)[0], *attempt(2, [0], number=2))
        expect(run.judge(), "commits", "fail", "step 2 was committed twice")

    def test_an_undeclared_rollback_fails(self, run, expect):
        redo_steps_1_and_2(run)
        expect(run.judge(), "commits", "fail", "went back from step 3 to 1, with no rollback")

    def test_a_declared_rollback_passes_and_counts_its_samples_once(self, run):
        redo_steps_1_and_2(run, checkpoint("resumed", 1))
        result = run.judge()
        assert result.verdict == "pass"
        assert "2 steps redone" in check(result, "commits").message

    def test_a_skipped_step_fails(self, run, expect):
        run.drop(run.find("commit", step=1))
        expect(run.judge(), "commits", "fail", "jumped from step 1 to 2")

    def test_a_cell_that_rejoins_without_a_heal_fails(self, run, expect):
        run.drop(run.find("heal"))
        expect(run.judge(), "commits", "fail", "commit on cells 0 and 1, but its members were 0")

    def test_a_commit_cannot_excuse_a_cell_by_leaving_it_out(self, run, expect):
        run.find("commit", step=1)[0]["cells"] = [0]
        expect(run.judge(), "commits", "fail", "but its members were 0 and 1")

    def test_a_heal_from_a_cell_with_no_state_fails(self, run, expect):
        run.find("heal")[0]["donor"] = 1
        expect(run.judge(), "commits", "fail", "healed from cell 1, which was no member")


class TestCheckpoints:
    def test_a_silent_start_from_nothing_fails(self, run, expect):
        run.find("resumed")[0]["step"] = 0
        expect(run.judge(), "checkpoints", "fail", "started from nothing, though the checkpoint")

    def test_passing_over_a_newer_checkpoint_fails(self, run, expect):
        newer = [checkpoint("saving", 3), checkpoint("saved", 3)]
        redo_steps_1_and_2(run, *newer, checkpoint("resumed", 1))
        expect(run.judge(), "checkpoints", "fail", "the checkpoint for step 3 was finished")

    def test_a_save_that_one_process_never_ended_may_be_passed_over(self, run):
        torn = [
            checkpoint("saving", 3),
            checkpoint("saved", 3),
            checkpoint("saving", 3) | {"pid": 2},
        ]
        redo_steps_1_and_2(run, *torn, checkpoint("resumed", 1))
        assert run.judge().verdict == "pass"

    @pytest.mark.parametrize(
        ("writer_began", "went_on", "verdict"),
        [(False, False, "pass"), (True, False, "fail"), (False, True, "fail")],
    )
    def test_a_save_may_be_passed_over_if_a_crash_kept_its_writer_from_it(
        self, run, writer_began, went_on, verdict
    ):
        def save(step, pids):
            return [checkpoint(e, step) | {"pid": pid} for pid in pids for e in ("saving", "saved")]

        run.target[-1:-1] = save(4, [1, 2])
        before = run.find("fired", index=0 if went_on else 1)[0]
        run.insert_before(before, *save(2, [1, 2] if writer_began else [2]))
        redo_steps_1_and_2(run, checkpoint("resumed", 1))
        assert check(run.judge(), "checkpoints").verdict == verdict

    def test_a_torn_save_does_not_excuse_passing_over_its_second_try(self, run, expect):
        torn = [checkpoint("saving", 3) | {"pid": 2}, checkpoint("resumed", 1)]
        redo_steps_1_and_2(run, *torn, checkpoint("saving", 3), checkpoint("saved", 3))
        run.insert_before(run.find("fired", index=1)[0], checkpoint("resumed", 1))
        expect(run.judge(), "checkpoints", "fail", "the checkpoint for step 3 was finished")

    def test_a_resume_must_be_recorded(self, run, expect):
        run.drop(run.find("resumed"))
        expect(run.judge(), "checkpoints", "inconclusive", "did not say where it resumed from")

    def test_a_planned_save_must_be_recorded(self, run, expect):
        run.drop(run.everywhere("saved"))
        expect(run.judge(), "checkpoints", "inconclusive", "no save was recorded after step 0")


class TestMetrics:
    @pytest.mark.parametrize("value", ["2.0000000000000004", "nan", "inf"])
    def test_another_value_fails(self, run, expect, value):
        run.report(step=3, cell=1, rank=1)["metrics"] = [["loss", value]]
        expect(run.judge(), "metrics", "fail", f"step 3, cell 1 rank 1: loss is {value}, not 2.0")

    def test_a_step_that_was_not_logged_is_not_a_pass(self, run, expect):
        for report in run.find("evidence", step=3):
            report["metrics"] = []
        expect(run.judge(), "metrics", "inconclusive", "step 3: loss was not logged")

    def test_a_rank_that_did_not_log_is_not_a_pass(self, run, expect):
        run.report(step=3, cell=1, rank=0)["metrics"] = []
        expect(run.judge(), "metrics", "inconclusive", "cell 1 rank 0 did not log loss")

    def test_no_metric_at_all_is_not_a_pass(self, run, expect):
        for report in run.everywhere("evidence"):
            report["metrics"] = []
        expect(run.judge(), "metrics", "inconclusive", "logged no metric")
