"""Jobs that recover by a restart from a checkpoint, in which every rank reports for itself."""

import dataclasses

import numpy as np
import pytest

from support.records import PHASES, SyntheticRun, attempt, check, checkpoint
from unscathed.faults import Fault

MOMENT = ("optimizer", "w/exp_avg", None)
GRADIENT = ("gradients", "w", None)
BUFFER = ("buffers", "mean", "rank")


def at_the_resume(run, *sides):
    return [report for side in sides for report in run.find("evidence", side, step=1)]


class TestTheStateAfterAResume:
    def test_optimizer_state_that_both_sides_drop_fails(self, run, expect):
        for report in at_the_resume(run, "baseline", "target"):
            del report["state"][MOMENT]
        result = run.judge()
        assert check(result, "state").verdict == "pass"
        expect(result, "checkpoints", "fail", "target/phase_b did not resume with the state that")
        at = result.first_divergence
        assert (at.step, at.part, at.description) == (1, "optimizer", "is absent")
        assert at.equal == ("weights", "lr")

    def test_a_baseline_that_resumes_wrongly_proves_nothing(self, run, expect):
        for report in run.find("evidence", "baseline", "phase_a", step=1):
            report["state"][MOMENT][0] += 1
        expect(run.judge(), "checkpoints", "inconclusive", "baseline/phase_b did not resume with")

    def test_a_rank_that_left_no_final_state_is_not_a_pass(self, run, expect):
        run.drop(run.find("evidence", phase="phase_a", step=1, cell=1, rank=1))
        expect(run.judge(), "checkpoints", "inconclusive", "left no record of its state")

    @pytest.mark.parametrize(("part", "verdict"), [("rng", "pass"), ("optimizer", "fail")])
    def test_a_lossy_job_may_forget_only_its_place_in_the_data(self, tmp_path, part, verdict):
        run = SyntheticRun(tmp_path, contract="lossy")
        for report in run.find("evidence", phase="phase_a", step=1):
            report["state"][part, "more", None] = "1"
        assert run.judge().verdict == verdict

    @pytest.mark.parametrize(("restored", "advised"), [(0, True), (7, False)])
    def test_the_first_ranks_buffers_get_a_hint(self, run, expect, restored, advised):
        for report in run.everywhere("evidence"):
            report["state"][BUFFER] = np.full(2, 1 + report["cell"], np.float32)
        for report in run.find("evidence", step=1, cell=1):
            report["state"][BUFFER][:] = 1 + restored
        result = run.judge()
        for name in ("state", "checkpoints"):
            expect(result, name, "fail", "cell 1 rank 0: buffers mean")
            assert ("If DDP would broadcast" in check(result, name).message) == advised


class TestASurvivorCommitsTheStruckStep:
    """Cell 0 rank 0 dies in step 2 after the all-reduce. Another rank commits the step."""

    def struck(self, tmp_path, resume_at):
        faults = [Fault("kill", step=2, cell=0, point="in_allreduce")]
        run = SyntheticRun(
            tmp_path, [PHASES[0], dataclasses.replace(PHASES[1], faults=faults, expect=[])]
        )
        saves = [checkpoint("saving", 3), checkpoint("saved", 3)] if resume_at == 3 else []
        run.target[run.target.index(run.find("fired")[0]) + 1 : -1] = [
            *attempt(2, [0, 1])[1:],
            *saves,
            {"event": "launch"},
            checkpoint("resumed", resume_at),
            *(event for step in range(resume_at, 3) for event in attempt(step, [0, 1], 1)),
            *attempt(3, [0, 1]),
            *attempt(4, [0, 1], outcome="finish"),
        ]
        last_words = attempt(2, [0, 1])[0] | {"samples": [], "metrics": []}
        del last_words["state"][GRADIENT], last_words["state"]["inputs", "tokens", 0]
        run.insert_before(run.find("fired")[0], last_words)
        return run

    @pytest.mark.parametrize("resume_at", [1, 3])
    def test_the_struck_rank_owes_nothing_from_after_the_strike(self, tmp_path, resume_at):
        result = self.struck(tmp_path, resume_at).judge()
        assert [c for c in result.checks if c.verdict not in ("pass", "skipped")] == []
        assert "1 restart of the command by the harness" in check(result, "recovered").message

    def test_it_owes_all_from_before(self, tmp_path, expect):
        run = self.struck(tmp_path, 3)
        del run.report(step=2, cell=0, rank=0)["state"][MOMENT]
        result = run.judge()
        for name in ("state", "replicas"):
            expect(result, name, "fail", "cell 0 rank 0: optimizer w/exp_avg is absent")

    def test_the_other_ranks_owe_all(self, tmp_path, expect):
        run = self.struck(tmp_path, 3)
        report = run.report(step=2, cell=0, rank=1)
        del report["state"][GRADIENT]
        report.update(samples=[], metrics=[])
        result = run.judge()
        expect(result, "state", "fail", "cell 0 rank 1: gradients w is absent")
        expect(result, "samples", "fail", "was not committed")
        expect(result, "metrics", "inconclusive", "cell 0 rank 1 did not log loss")

    @pytest.mark.parametrize("resume_at", [1, 3])
    def test_that_commit_does_not_end_the_stall(self, tmp_path, expect, resume_at):
        run = self.struck(tmp_path, resume_at)
        for event in run.target[run.target.index(run.find("resumed")[-1], 4) :]:
            event["t"] = 500.0
        result = run.judge()
        expect(result, "recovered", "fail", "the limit is 120 s")
        assert result.faults[0].stall_s > 499
