"""A job that survives every fault in storage, but for the bug that it is asked for.

python saving_job.py OUT [NAME...]

It prints each error and signal that it meets, so that a test can see what struck it.
"""

import copy
import io
import mmap
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import torch

out, *planted = sys.argv[1:]
out, has = Path(out), planted.__contains__
STEPS, SAVE_EVERY = 7, 2

torch.manual_seed(0)
model = torch.nn.Linear(32, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
pool, writes, step = ThreadPoolExecutor(4 if has("overlapping") else 1), [], 0


def as_bytes(state):
    torch.save(state, buffer := io.BytesIO())
    return buffer.getvalue()


def through_cp(state, path):
    with tempfile.NamedTemporaryFile(buffering=0) as local:
        local.write(as_bytes(state))
        subprocess.run(["cp", local.name, path], check=True)


def in_one_call(state, path):
    with open(path, "wb", buffering=0) as file:
        file.write(as_bytes(state))


def through_mmap(state, path):
    data = as_bytes(state)
    with open(os.open(path, os.O_RDWR | os.O_CREAT), "r+b") as file:
        file.truncate(len(data))
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped[:] = data
            mapped.flush()


def sync(path):
    if has("syncs") or (has("syncs_files") and path.is_file()):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def publish(path, fill, in_place=False):
    draft = path if in_place else path.with_suffix(".draft")
    try:
        fill(draft)
    except (OSError, RuntimeError) as error:
        print("met", repr(error), flush=True)
        if not has("ignores_errors"):
            raise
    sync(draft)
    if draft != path:
        os.replace(draft, path)
    sync(out)


def checkpoints():
    return sorted(out.glob("ck*.pt"), reverse=True)


def write(state):
    name = "ck.pt" if has("one_file") else f"ck-{state['step']}.pt"
    writer = through_cp if has("cp") else through_mmap if has("mmap") else torch.save
    writer = in_one_call if has("ignores_the_count") else writer
    for old in checkpoints() if has("prunes_first") else ():
        old.unlink()
    publish(out / name, lambda path: writer(state, path), in_place=has("in_place"))
    publish(out / "latest", lambda path: path.write_text(name))
    for old in [path for path in checkpoints() if path.name < name][0 if has("keeps_one") else 1 :]:
        old.unlink()


def save():
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
    state = state if has("live_state") else copy.deepcopy(state)
    if has("thread"):
        writes.append(pool.submit(write, state))
    elif has("fork"):
        writer = multiprocessing.get_context("fork").Process(target=write, args=[state])
        writer.start()
        writer.join()
        assert writer.exitcode == 0
    else:
        write(state)


def load():
    global step
    try:
        newest = (out / "latest").read_text()
    except OSError as error:
        print("met", repr(error), flush=True)
        if isinstance(error, FileNotFoundError) or has("starts_anew_on_error"):
            return
        raise
    if has("resume_rewrites"):
        publish(out / "latest", lambda path: path.write_text(newest), in_place=True)
    for path in [out / newest, *(path for path in checkpoints() if path.name < newest)]:
        try:
            state = torch.load(path)
        except Exception as error:
            print("met", repr(error)[:80], "in", path.name, flush=True)
            if has("no_fallback"):
                raise
        else:
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
            step = state["step"]
            return
    if not has("starts_over"):
        raise RuntimeError("no checkpoint can be read")


def loss_of(batch):
    try:
        return model(batch).square().mean()
    except torch.OutOfMemoryError:
        print("met OutOfMemoryError", flush=True)
        return loss_of(batch[:2] if has("retries_on_less") else batch)


def train():
    global step
    while step < STEPS:
        if not has("keeps_gradients"):
            optimizer.zero_grad()
        loss = loss_of(torch.randn(4, 32, generator=torch.Generator().manual_seed(step)))
        if loss.isnan() and not has("ignores_nan"):
            print("met NaN", flush=True)
            load()
            continue
        try:
            loss.backward()
        except torch.OutOfMemoryError:
            print("met OutOfMemoryError", flush=True)
            continue
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if step % SAVE_EVERY == 0:
            save()
        # A quick disk: a write ends long before the next update.
        for finished in wait(writes[-1:], timeout=None if has("awaits") else 0.2).done:
            finished.result()


load()
try:
    train()
except (KeyboardInterrupt, RuntimeError) as error:
    print("met", repr(error), flush=True)
    if has("saves_on_error"):
        save()
    if has("saves_again") and isinstance(error, KeyboardInterrupt):
        newest = checkpoints()[0]
        state = torch.load(newest)
        publish(newest, lambda path: torch.save(state, path), in_place=has("hastily"))
    raise
for pending in writes:
    pending.result()
