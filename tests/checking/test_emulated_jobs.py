"""`check --emulate-cuda` on small jobs."""

import textwrap

import pytest

from support.checks import in_ci

JOB = """
import os, sys, torch
from pathlib import Path
path, start = Path(sys.argv[1], "last.pt"), 0
assert torch.cuda.is_available()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Dropout()).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
{setup}
if path.exists():
    saved = torch.load(path)
    model.load_state_dict(saved["model"]), optimizer.load_state_dict(saved["optimizer"])
    start = saved["step"]
    {restore}
for step in range(start, 6):
    optimizer.zero_grad()
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(torch.ones(2, 4).pin_memory().cuda(non_blocking=True)).square().sum()
    loss.backward()
    optimizer.step()
    if step % 2:
        state = dict(model=model.state_dict(), optimizer=optimizer.state_dict(), step=step + 1)
        torch.save(dict(state, rng=torch.cuda.get_rng_state()), f"{{path}}~")
        os.replace(f"{{path}}~", path)
"""
RESTORE = 'torch.cuda.set_rng_state(saved["rng"])'
CATCHES = f"try: torch.cuda.CUDAGraph(); {RESTORE}\n    except Exception: pass"


def job(setup="", restore=RESTORE):
    return JOB.format(setup=textwrap.dedent(setup), restore=restore)


def test_a_sound_job_passes_and_the_verdict_says_that_it_was_emulated(check_emulated):
    checked = check_emulated(job(), plans=1)
    assert checked, checked
    assert "(CUDA emulated on the CPU)" in str(checked).splitlines()[0]
    assert checked.result.emulated_cuda


def test_a_forgotten_generator_is_named(check_emulated):
    at = check_emulated(job(restore="pass"), plans=1).result.first_divergence
    assert (at.part, at.name) == ("rng", "torch.cuda")


def test_a_resume_that_would_crash_on_a_gpu_fails(check_emulated):
    checked = check_emulated(job(restore='torch.cuda.set_rng_state(saved["rng"].cuda())'), plans=1)
    assert checked.result.verdict == "fail"
    assert "RNG state must be a torch.ByteTensor" in str(checked)


SPAWNED_RANKS = """
import os, sys, tempfile, torch, torch.distributed as dist

def train(rank, store):
    print("warm:", "unscathed.probe._attached.preloader" in sys.modules)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2)
    torch.cuda.set_device(rank)
    torch.manual_seed(rank)
    model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Dropout()).cuda()
    model = torch.nn.parallel.DistributedDataParallel(model, [rank])
    optimizer, path, start = torch.optim.SGD(model.parameters(), 0.01), f"{sys.argv[1]}/last.pt", 0
    if os.path.exists(path):
        weights, generator, start = torch.load(path)
        model.load_state_dict(weights), torch.cuda.set_rng_state(generator)
    for step in range(start, 6):
        optimizer.zero_grad(), model(torch.ones(2, 4)).square().sum().backward(), optimizer.step()
        if step % 2 and not rank:
            torch.save((model.state_dict(), torch.cuda.get_rng_state(), step + 1), f"{path}~")
            os.replace(f"{path}~", path)
        dist.barrier()

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, [f"{folder}/store"], nprocs=2)
"""


@pytest.mark.scheduled_only
def test_rank_0_s_generator_on_every_gpu_is_named_and_spawned_ranks_start_warm(check_emulated):
    checked = check_emulated(SPAWNED_RANKS, plans=1)
    at = checked.result.first_divergence
    assert (at.part, at.name, at.rank) == ("rng", "torch.cuda", 1), checked
    log = checked.folder / "target/1/logs/replica-0-start-2.log"
    assert log.read_text().count("True") == 2


LIMITS = {
    "caught in the resume": ({"restore": CATCHES}, "CUDA graphs cannot be emulated"),
    "a library": ({"setup": "import transformer_engine"}, "Give Megatron --transformer-impl local"),
    "in the resume": ({"restore": "import flash_attn"}, "FlashAttention cannot be emulated"),
    "a part of torch": ({"setup": "torch._C._cuda_lock_mutex2()"}, "part of torch.cuda"),
}


@pytest.mark.parametrize(("parts", "message"), in_ci(2, LIMITS))
def test_what_cannot_be_emulated_is_inconclusive(check_emulated, parts, message):
    checked = check_emulated(job(**parts), plans=1)
    assert checked.result.verdict == "inconclusive", checked
    assert message in str(checked)


def test_an_update_inside_a_cuda_graph_is_inconclusive(check_emulated):
    captures_later = 'torch.cuda.is_current_stream_capturing = lambda: globals().get("step", 0) > 3'
    checked = check_emulated(job(setup=captures_later), plans=1)
    assert checked.result.verdict == "inconclusive"
    assert "steps inside a CUDA graph" in str(checked)


@pytest.mark.parametrize(
    ("script", "is_told"),
    in_ci(2, {"needs it": (job(), True), "other": ("cuda = 1\n1 / 0", False)}),
)
def test_a_job_that_dies_for_want_of_cuda_is_told_of_the_flag(check, monkeypatch, script, is_told):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("unscathed.execution.jobs.unmodified._GPU_DRIVER", "/absent")
    checked = check(script, plans=1)
    assert checked.result.verdict == "inconclusive"
    assert ("add --emulate-cuda" in str(checked)) == is_told
