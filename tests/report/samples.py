"""Records for the report's tests, and a way to read a report without a browser."""

import base64
import json
import re
import zlib

from typer.testing import CliRunner

from unscathed.core.faults.fault import Fault
from unscathed.core.record.plan import PlannedPhase, RunPlan
from unscathed.core.record.search import FaultPlan, Job, Replica, StoredSearch
from unscathed.harness.cli.commands import app


def unscathed(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def report_of(folder):
    result = unscathed("report", folder)
    assert (result.exit_code, result.stdout) == (0, f"{folder / 'report.html'}\n"), result.stderr
    return folder / "report.html"


def figures_in(path):
    """The first figure of each section that has one."""
    page = path.read_text()
    packed = re.search(r'<script id="figures"[^>]*>(.*?)<', page)[1]
    figures = iter(json.loads(zlib.decompress(base64.b64decode(packed))))
    sections = re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL)
    found = {name: [next(figures) for _ in re.findall('"chart"', body)] for name, body in sections}
    return {name: of_section[0] for name, of_section in found.items() if of_section}


def lose_the_optimizer(run):
    for rank in range(2):
        state = run.report(step=3, cell=1, rank=rank)["state"]
        state["optimizer", "w/exp_avg", None] = state["optimizer", "w/exp_avg", None] * 0
    return run


def write_long_run(folder, steps, cells, ranks, tensors, wrong):
    """A cell is lost every 10 steps. `wrong` is the one step and tensor that differ."""
    lost = {step: step % cells for step in range(5, steps - 1, 10)}
    at = {"kind": "kill", "point": "step_start", "rank": 0, "attempt": 0}
    faults = [Fault(**at, step=step, cell=cell) for step, cell in lost.items()]
    phase = PlannedPhase(name="train", first_step=0, end_step=steps, faults=faults, dump_steps=())
    sizes = {"cells": cells, "ranks_per_cell": ranks}
    what = {"scenario": "long", "mode": "wide", "contract": "exact", "checks": ("state", "metrics")}
    folder.mkdir()
    RunPlan(**what, **sizes, phases=[phase]).store(folder / "plan.json")

    def evidence(side, step, cell, rank):
        odd = wrong[1] if (side, step, cell) == ("target", wrong[0], cells - 1) else None
        entries = [
            {"part": "weights", "name": f"layers.{n}.weight", "value": f"{step}{'!' * (n == odd)}"}
            for n in range(tensors)
        ]
        loss = 5 / (1 + step / 100) + zlib.crc32(b"%d" % step) / 2**34
        place = {"cell": cell, "rank": rank, "shard": f"pp{rank}"}
        return {"event": "evidence", **place, "entries": entries, "metrics": [["loss", repr(loss)]]}

    def events(side):
        yield {"event": "process", "format": 1}
        yield {"event": "begin", "side": side, "phase": "train"}
        for step in range(steps + 1):
            down, now = lost.get(step) if side == "target" else None, {"step": step, "attempt": 0}
            if down is not None:
                yield {"event": "fired", "index": list(lost).index(step)}
                yield {"event": "abort", **now}
                yield {"event": "shrink", "step": step, "cell": down}
                now["attempt"] = 1
            members = [cell for cell in range(cells) if cell != down]
            yield from (evidence(side, step, c, r) | now for c in members for r in range(ranks))
            yield {"event": "commit" if step < steps else "finish", **now, "cells": members}
            if down is not None:
                yield {"event": "restart", "step": step + 1, "cell": down}
                yield {"event": "heal", "step": step + 1, "cell": down, "donor": members[0]}
        yield {"event": "end", "outcome": "finished", "message": ""}

    for side in ("baseline", "target"):
        (folder / side / "train/events").mkdir(parents=True)
        with (folder / side / "train/events/execution.jsonl").open("w") as file:
            for seq, event in enumerate(events(side)):
                file.write(json.dumps({"seq": seq, "t": seq / 1000, **event}) + "\n")
    return folder


def write_check(
    folder, command="train", name="w", families=("kills", "kills", "hangs"), tried=2, loss=None
):
    """Of three plans, the job survives one, resumes with a wrong weight in one, and one is left.

    `loss` gives an update's loss from its step, and from whether its weight is wrong.
    """
    kill = Fault("kill", point="optimizer_step", step=2, cell=0, updates=3)
    faults = [[kill], [kill], [kill, Fault("hang", point="forward", step=3, cell=0)]]
    plans = [FaultPlan(family=family, faults=f) for family, f in zip(families, faults, strict=True)]
    job = Job(replicas=[Replica(command=[command])], folder=".")
    folder.mkdir()
    StoredSearch(job=job, budget_s=1, baselines=(1, 2), plans=plans, tried=tried).store(
        folder / "check.json"
    )

    def process(generation, steps, spoilt=False):
        yield {"event": "process", "format": 1, "cell": 0, "generation": generation}
        if generation:
            yield {"event": "read", "path": "last.pt"}
        for step in steps:
            state = {f"weights/{name}": f"{step}{'!' * spoilt}", "optimizer/m": f"{step + 1}"}
            facts = {"clues": {}, "dump": None, "optimizer": 0, "trains": 0, "finite": True}
            facts |= {"loss": repr(loss(step, spoilt))} if loss else {}
            yield {"event": "update", "state": state, "state_id": str(step), **facts}
            if step == 1:
                what = {"op": "write", "path": "last.pt", "nth": 0, "background": False}
                yield {"event": "file", **what}
                yield {"event": "written", "index": 0, "size": 8, "binary": True}
                yield {"event": "moved_on"}
        yield {"event": "exit"} if steps[-1] == 4 else {"event": "fired", "index": 0}

    trials = {f"baseline/{number}": [process(0, range(5))] for number in (1, 2)}
    trials |= {
        f"target/{n}": [process(0, range(3)), process(1, range(2, 5), n == 2)] for n in (1, 2)
    }
    for trial, processes in trials.items():
        (folder / trial / "events").mkdir(parents=True)
        sizes, launches = {}, []
        for number, events in enumerate(processes):
            lines = [{"t": 20 * number + at, "rank": 0, **e} for at, e in enumerate(events)]
            text = "".join(json.dumps(line) + "\n" for line in lines)
            sizes[f"{number}.jsonl"] = (folder / trial / f"events/{number}.jsonl").write_text(text)
            outcome = "finished" if number + 1 == len(processes) else "struck"
            times = {"started": lines[0]["t"], "ended": lines[-1]["t"]}
            launches.append({"cell": 0, **times, "outcome": outcome})
        log = {"format": 1, "launches": launches, "event_bytes": sizes}
        (folder / trial / "trial.json").write_text(json.dumps(log))
    return folder


def end_early(folder, plan):
    """The restart of that plan of `write_check` is ended after one update like the baseline's."""
    trial = folder / f"target/{plan}"
    *start, update = map(json.loads, (trial / "events/1.jsonl").read_text().splitlines()[:3])
    del update["state"]
    lines = [*start, update, {"event": "rejoined", "t": update["t"] + 1, "rank": 0}]
    log = json.loads((trial / "trial.json").read_text())
    text = "".join(json.dumps(line) + "\n" for line in lines)
    log["event_bytes"]["1.jsonl"] = (trial / "events/1.jsonl").write_text(text)
    (trial / "trial.json").write_text(json.dumps(log))
