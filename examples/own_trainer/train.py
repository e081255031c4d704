"""A plain PyTorch loop with checkpoints. The `probe` calls do nothing outside the harness."""

import argparse
from pathlib import Path

import torch

from unscathed import probe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--checkpoint", type=Path, required=True, help="resumed from, if it exists")
parser.add_argument("--until", type=int, required=True, help="the step at which to stop")
args = parser.parse_args()

torch.manual_seed(0)
inputs = torch.randn(64, 8)
targets = inputs.sum(dim=1, keepdim=True).sin()
model = torch.nn.Sequential(
    torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Dropout(0.1), torch.nn.Linear(16, 1)
)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.9)

probe.track("model", model)
probe.track("optimizer", optimizer)
probe.track("scheduler", scheduler)
probe.track("torch", torch.default_generator)

first_step = 0
if args.checkpoint.exists():
    saved = torch.load(args.checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    scheduler.load_state_dict(saved["scheduler"])
    torch.set_rng_state(saved["rng"])
    first_step = saved["step"]
probe.resumed(first_step)


def save(next_step: int) -> None:
    state = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "rng": torch.get_rng_state(),
        "step": next_step,
    }
    with probe.saving(next_step):
        draft = args.checkpoint.with_suffix(".draft")
        torch.save(state, draft)
        probe.point("save")
        draft.replace(args.checkpoint)


for step in range(first_step, args.until):
    probe.begin_step(step)
    rows = torch.arange(step * 8, step * 8 + 8) % len(inputs)
    probe.samples(rows)

    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs[rows]), targets[rows])
    probe.point("backward")
    loss.backward()
    probe.gradients()
    probe.metric("loss", loss.item())
    probe.commit()

    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    if (step + 1) % 2 == 0 or step + 1 == args.until:
        save(step + 1)

probe.finish(args.until)
