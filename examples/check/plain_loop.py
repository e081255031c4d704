"""A plain PyTorch loop that resumes exactly.

unscathed check -- python plain_loop.py --out {out}
"""

import argparse
import os
from pathlib import Path

import torch
from torch import nn

STEPS, SAVE_EVERY, BATCH, SAMPLES = 12, 3, 8, 32

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
checkpoint = parser.parse_args().out / "checkpoint.pt"
checkpoint.parent.mkdir(parents=True, exist_ok=True)

torch.manual_seed(0)
inputs, labels = torch.randn(SAMPLES, 16), torch.randint(4, (SAMPLES,))
model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Dropout(0.1), nn.Linear(32, 4))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
stateful = {"model": model, "optimizer": optimizer, "scheduler": scheduler}

first_step = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    for name, thing in stateful.items():
        thing.load_state_dict(saved[name])
    torch.set_rng_state(saved["rng"])
    first_step = saved["step"]

for step in range(first_step, STEPS):
    # The order follows from the step, so there is no cursor to save.
    epoch, offset = divmod(step * BATCH, SAMPLES)
    order = torch.randperm(SAMPLES, generator=torch.Generator().manual_seed(epoch))
    batch = order[offset : offset + BATCH]
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
    optimizer.step()
    scheduler.step()
    if (step + 1) % SAVE_EVERY == 0:
        state = {name: thing.state_dict() for name, thing in stateful.items()}
        draft = checkpoint.with_suffix(".tmp")
        torch.save({**state, "rng": torch.get_rng_state(), "step": step + 1}, draft)
        os.replace(draft, checkpoint)
