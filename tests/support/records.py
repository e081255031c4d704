"""A small, correct run written straight to disk, for tests to spoil in one way each.

Two cells of two ranks. phase_a trains step 0 and saves. phase_b resumes; in the target, cell 1 is
lost in step 2 and heals for step 3.
"""

import json
import struct
import zlib

import numpy as np

from unscathed.comparison import verify
from unscathed.core import digest
from unscathed.faults import Fault
from unscathed.harness import Heal, Phase, Shrink
from unscathed.harness.scenarios.planning import make_plan
from unscathed.modes import FTTestMode

PHASES = [
    Phase("phase_a", steps=1, save=True, expect=[]),
    Phase(
        "phase_b",
        steps=3,
        resume=True,
        faults=[Fault("exit", step=2), Fault("start_cell", step=2)],
        expect=[Shrink(step=2), Heal(step=3)],
    ),
]
MICRO_BATCHES = 2


def _tensor(*labels):
    return np.random.default_rng(zlib.crc32(repr(labels).encode())).random(8, dtype=np.float32)


def evidence(step, attempt, cell, rank, members, final=False):
    """`state` maps (part, name, micro-batch) to an array or a text."""
    state = {
        ("weights", "w", None): _tensor("w", step, rank),
        ("optimizer", "w/exp_avg", None): _tensor("m", step, rank),
        ("optimizer", "w/exp_avg_sq", None): _tensor("v", step, rank),
        ("lr", "group0", None): repr(0.1 / (step + 1)),
    }
    share = [] if final else range(members.index(cell), MICRO_BATCHES, len(members))
    for index in share:
        state["inputs", "tokens", index] = _tensor("tokens", step, index)
    if not final:
        state["gradients", "w", None] = _tensor("g", step, rank)
    return {
        "event": "evidence",
        "step": step,
        "attempt": attempt,
        "cell": cell,
        "rank": rank,
        "shard": f"pp{rank}",
        "state": state,
        "samples": [f"s{step}.{index}" for index in share],
        "metrics": [] if final else [["loss", repr(5.0 - step)]],
    }


def attempt(step, members, number=0, outcome="commit"):
    reports = [
        evidence(step, number, cell, rank, members, outcome == "finish")
        for cell in members
        for rank in range(2)
    ]
    cells = [] if outcome == "abort" else members
    return [*reports, {"event": outcome, "step": step, "attempt": number, "cells": cells}]


def checkpoint(event, step):
    return {"event": event, "step": step, "pid": 1}


def membership(event, step, cell=1, **more):
    return {"event": event, "step": step, "cell": cell, **more}


def _phase_a():
    saving = [checkpoint("saving", 1), checkpoint("saved", 1)]
    return [
        checkpoint("resumed", 0),
        *attempt(0, [0, 1]),
        *saving,
        *attempt(1, [0, 1], 0, "finish"),
    ]


def _phase_b(struck):
    step_2 = attempt(2, [0, 1])
    if struck:
        step_2 = [
            {"event": "fired", "index": 0},
            *attempt(2, [0, 1], outcome="abort"),
            membership("shrink", 2),
            *attempt(2, [0], number=1),
            {"event": "fired", "index": 1},
            membership("restart", 3),
            membership("heal", 3, donor=0),
        ]
    end = [*attempt(3, [0, 1]), *attempt(4, [0, 1], outcome="finish")]
    return [checkpoint("resumed", 1), *attempt(1, [0, 1]), *step_2, *end]


class SyntheticRun:
    def __init__(self, folder, phases=PHASES, **plan_options):
        self.folder = folder
        self.plan = make_plan("demo", FTTestMode(dp=2, pp=2), phases, **plan_options)
        self.events = {
            (side, phase): [
                {"event": "process", "format": 1},
                {"event": "begin", "side": side, "phase": phase},
                {"event": "launch"},
                *(_phase_a() if phase == "phase_a" else _phase_b(side == "target")),
                {"event": "end", "outcome": "finished", "message": "the job exited with code 0"},
            ]
            for side in ("baseline", "target")
            for phase in ("phase_a", "phase_b")
        }
        self.target = self.events["target", "phase_b"]

    def find(self, event, side="target", phase="phase_b", **fields):
        wanted = {"event": event, **fields}.items()
        return [e for e in self.events[side, phase] if wanted <= e.items()]

    def everywhere(self, event, side=None):
        lists = (events for (s, _), events in self.events.items() if side in (None, s))
        return [e for events in lists for e in events if e["event"] == event]

    def report(self, step, cell, rank, side="target"):
        return self.find("evidence", side, step=step, cell=cell, rank=rank)[-1]

    def drop(self, events):
        for listed in self.events.values():
            listed[:] = [e for e in listed if not any(e is unwanted for unwanted in events)]

    def insert_before(self, anchor, *events):
        at = next(index for index, event in enumerate(self.target) if event is anchor)
        self.target[at:at] = events

    def write(self):
        self.folder.mkdir(exist_ok=True)
        self.plan.store(self.folder / "plan.json")
        for (side, phase), events in self.events.items():
            _write_phase(self.folder / side / phase, events)
        return self.folder

    def judge(self):
        return verify(self.write())


def check(result, name):
    return next(check for check in result.checks if check.name == name)


def _write_phase(folder, events):
    for name in ("events", "dumps"):
        (folder / name).mkdir(parents=True)
    for seq, event in enumerate(events):
        line = {"seq": seq, "t": seq / 100, **event}
        owner = "execution"
        if event["event"] == "evidence":
            owner = f"cell{event['cell']}_rank{event['rank']}"
            line.setdefault("dump", f"dumps/{owner}_step{event['step']}_{seq}.safetensors")
            line["entries"] = _entries(line.pop("state"), line["dump"] and folder / line["dump"])
            # In the probe's order, and below in the collector's spelling.
            line |= {key: line.pop(key) for key in ("samples", "metrics") if key in line}
        with (folder / "events" / f"{owner}.jsonl").open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")


def _entries(state, dump):
    entries, header, data = [], {}, b""
    for (part, name, index), value in state.items():
        entry = {"part": part, "name": name}
        if index == "rank":
            entry["scope"] = "rank"
        elif index is not None:
            entry |= {"scope": "micro_batch", "micro_batch": index}
        if isinstance(value, str):
            entries.append({**entry, "value": value})
            continue
        shape = list(value.shape)
        entries.append({**entry, "dtype": "float32", "shape": shape, "digest": digest(value)})
        label = f"{part}/micro_batch.{index}/{name}" if isinstance(index, int) else f"{part}/{name}"
        offsets = [len(data), len(data) + value.nbytes]
        header[label] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += value.tobytes()
    if dump:
        text = json.dumps(header).encode()
        dump.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return entries
