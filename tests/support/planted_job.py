"""A job that recovers exactly, but for the bug or the quirk that it is asked for.

python planted_job.py OUT [NAME...]
"""

import copy
import os
import random
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import numpy
import torch
from torch import nn

out, *planted = sys.argv[1:]
out = Path(out)
has = planted.__contains__
STEPS, SAVE_EVERY, BATCH, SAMPLES = 10, 2, 4, 16


class Batches:
    def __init__(self):
        self.shuffler = torch.Generator().manual_seed(1)
        self.order, self.cursor = None, SAMPLES

    def take(self):
        if self.cursor >= SAMPLES:
            self.order, self.cursor = torch.randperm(SAMPLES, generator=self.shuffler), 0
        self.cursor += BATCH
        return self.order[self.cursor - BATCH : self.cursor]


class Run:
    def __init__(self):
        layers = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.25), nn.Linear(8, 2)
        self.net = nn.Sequential(*layers)
        self.masters = list(self.net.parameters())
        if has("master_weights"):
            self.masters = [p.detach().clone().requires_grad_() for p in self.masters]
        self.adam = torch.optim.Adam(self.masters, lr=0.02)
        self.warmup = torch.optim.lr_scheduler.LambdaLR(self.adam, lambda step: step / STEPS)
        self.average = {name: p.detach().clone() for name, p in self.net.named_parameters()}
        self.twin = copy.deepcopy(self.net).requires_grad_(False)
        self.batches, self.step, self.since_start = Batches(), 0, 0
        self.loss_weight, self.running_loss = 1.0, 0.0

    def train_once(self):
        rows = self.batches.take()
        x = features[rows] * random.uniform(0.9, 1.1) + numpy.random.normal(0, 0.1)
        if has("noise"):
            x = x * (1 + 1e-6 * random.SystemRandom().uniform(-1, 1))
        loss = nn.functional.cross_entropy(self.net(x), targets[rows]) * self.loss_weight
        self.net.zero_grad()
        loss.backward()
        for master, parameter in zip(self.masters, self.net.parameters(), strict=True):
            master.grad = parameter.grad
        self.adam.step()
        self.warmup.step()
        with torch.no_grad():
            for master, (name, p) in zip(self.masters, self.net.named_parameters(), strict=True):
                p.copy_(master)
                self.average[name] = 0.9 * self.average[name] + 0.1 * p
                self.twin.get_parameter(name).lerp_(p, 0.1)
        self.loss_weight *= 0.9
        self.running_loss += loss.item()
        self.step += 1
        self.since_start += 1

    def state(self):
        cursor = self.batches.cursor
        if has("cursor_counts_this_run"):
            cursor = (self.since_start * BATCH - 1) % SAMPLES + 1
        return {
            **{
                name: getattr(self, name).state_dict() for name in ("net", "adam", "warmup", "twin")
            },
            **{name: getattr(self, name) for name in ("masters", "average", "step", "loss_weight")},
            "batches": (self.batches.shuffler.get_state(), self.batches.order, cursor),
            "rng": (torch.get_rng_state(), random.getstate(), numpy.random.get_state()),
        }

    def restore(self, state):
        fresh = copy.deepcopy(self.state())
        spoil(state, fresh)
        self.net.load_state_dict(state["net"])
        self.twin.load_state_dict(state["twin"])
        self.adam.load_state_dict(state["adam"])
        self.warmup.load_state_dict(state["warmup"])
        for master, saved in zip(self.masters, state["masters"], strict=True):
            if has("master_weights"):
                master.data.copy_(saved)
        self.average, self.step = state["average"], state["step"]
        self.loss_weight = state["loss_weight"]
        shuffler, self.batches.order, self.batches.cursor = state["batches"]
        self.batches.shuffler.set_state(shuffler)
        torch.set_rng_state(state["rng"][0])
        random.setstate(state["rng"][1])
        numpy.random.set_state(state["rng"][2])
        if has("extra_draw"):
            torch.rand(1)


def spoil(state, fresh):
    """`without:PART` or `without:PART:INDEX` leaves that as a fresh start has it."""
    for _, part, *index in (name.split(":") for name in planted if name.startswith("without:")):
        state[part] = list(state[part]) if index else fresh[part]
        for at in map(int, index):
            state[part][at] = fresh[part][at]
    shuffler, order, cursor = state["batches"]
    if has("moments_dropped"):
        state["adam"]["state"] = {}
    if has("buffers_dropped"):
        state["net"] |= {name: x for name, x in fresh["net"].items() if "running" in name}
    if has("weights_rounded"):
        state["net"] = {name: x.half() for name, x in state["net"].items()}
    if has("stale_rate"):
        state["adam"]["param_groups"][0]["lr"] = 0.02
    if has("other_betas"):
        state["adam"]["param_groups"][0]["betas"] = (0.8, 0.9)
    for moments in state["adam"]["state"].values() if has("adam_step_reset") else ():
        moments["step"].zero_()
    if has("cursor_ahead"):
        state["batches"] = shuffler, order, cursor + BATCH
    if has("cursor_in_batches"):
        state["batches"] = shuffler, order, cursor // BATCH
    if has("empty_epoch") and cursor == SAMPLES:
        state["step"] += SAMPLES // BATCH
    if has("step_repeated"):
        state["step"] -= 1


def point_to(folder):
    if has("pointer_in_place"):
        (out / "latest").write_text(folder.name)
    else:
        (out / "latest.new").write_text(folder.name)
        os.replace(out / "latest.new", out / "latest")


def save(state):
    folder = out / f"step-{state['step']:03}"
    older = [path for path in sorted(out.glob("step-*")) if path < folder]
    for path in older if has("prunes_first") else ():
        shutil.rmtree(path)
    folder.mkdir(exist_ok=True)
    if has("pointer_first"):
        point_to(folder)
    try:
        torch.save(state, folder / "state.pt")
    except (OSError, RuntimeError):
        if not has("ignores_failed_write"):
            raise
    if not has("pointer_first"):
        point_to(folder)
    for path in older[:-1] if not has("prunes_first") else ():
        shutil.rmtree(path)


def resume(run):
    if has("trusts_newest"):
        folder = max(out.glob("step-*"), default=None)
    else:
        folder = (out / "latest").exists() and out / (out / "latest").read_text()
    if not folder or has("never_loads") or (has("prunes_first") and not folder.exists()):
        return
    if has("takes_oldest"):
        folder = min(out.glob("step-*"))
    while has("hangs"):
        time.sleep(1)
    if has("takes_it_for_done"):
        sys.exit()
    run.restore(torch.load(folder / "state.pt", weights_only=False))


def save_and_exit(*_):
    if has("preempted_elsewhere"):
        torch.save(run.state(), out / "interrupted.pt")
    else:
        save(run.state())
    sys.exit(143)


if not has("unseeded"):
    torch.manual_seed(0)
random.seed(0)
numpy.random.seed(0)
features, targets = torch.randn(SAMPLES, 6), torch.randint(2, (SAMPLES,))
run, began, writer = Run(), time.time(), None
if has("warms_up"):
    fresh = copy.deepcopy(run.state())
    run.train_once()
    run.restore(fresh)
resume(run)
if has("keeps_best") and (out / "best.pt").exists():
    torch.load(out / "best.pt")
preempted = threading.Event()
if has("saves_in_handler") or has("preempted_elsewhere"):
    signal.signal(signal.SIGTERM, save_and_exit)
if has("saves_when_preempted"):
    signal.signal(signal.SIGTERM, lambda *_: preempted.set())
while run.step < STEPS:
    run.train_once()
    if has("validates_with_gradients"):
        run.net[0](features)
    if has("best_forgotten") and run.since_start == 1:
        torch.save(run.net.state_dict(), out / "best.pt")
    is_due = run.step % SAVE_EVERY == 0 and not has("never_saves")
    if is_due and has("saves_in_background"):
        writer and writer.join()
        writer = threading.Thread(target=save, args=[copy.deepcopy(run.state())])
        writer.start()
    elif is_due or preempted.is_set():
        save(run.state())
    if preempted.is_set():
        sys.exit()
    if has("keeps_best") and run.step % 2:
        torch.save(run.net.state_dict(), out / "best.new")
        os.replace(out / "best.new", out / "best.pt")
    with open(out / "log.txt", "a") as log:
        print(run.step, run.running_loss, time.time() - began, file=log)
if has("hidden_state"):
    torch.save(torch.full([3], float(run.since_start)), out / "export.pt")
if not (has("export_once") and (out / "final.pt").exists()):
    torch.save(run.net.state_dict(), out / "final.pt")
