import shlex

from sweeps.github import WorkflowRun


def test_the_sweep_workflow_goes_from_a_plan_to_a_success_rate(tmp_path, family):
    # Its name reaches the generator, the matrix and the job, and no shell may act on it.
    (configs := tmp_path / "a $(touch struck) b.yaml").write_text(
        """\"x'$(touch struck)\": {runner: cpu, scenarios: [no_failure], modes: [dp2]}"""
    )
    (runners := tmp_path / "runners.yaml").write_text("cpu: [cpu_0, cpu_1]")
    words = ["runner-model-sweep", "--runner-type", "cpu", "--runner-config", str(runners)]
    arguments = f'{shlex.join(words)} --config-files "{configs}"'

    run = WorkflowRun(tmp_path, family.env, online={"ubuntu-latest", "cpu_0"})
    results = run.run("sweep.yml", {"arguments": arguments, "device": "cpu"})

    assert results == {"plan": "success", "run": "failure", "collect": "failure"}, run.log
    assert "1 of 2 passed (50%): 0 failed, 0 inconclusive, 1 missing" in run.summary, run.log
    assert "| cpu_0 | 1 | 1 | 0 | 0 | 0 | 100% |" in run.summary
    assert "cpu_1 did not pass 1 job that cpu_0 passed" in run.summary
    assert "Traceback" not in run.log
    assert list(tmp_path.rglob("struck")) == []
    assert family.alive() == []
