"""The text of a small, sound job, with places at which a test adds its own lines."""

import textwrap

_JOB = """
import json, os, shutil, signal, subprocess, sys, time, torch
from pathlib import Path
from unscathed import probe

out, arguments = Path(sys.argv[1]), sys.argv[2:]

def write(value, path):
    torch.save(value, f"{{path}}~")
    os.replace(f"{{path}}~", path)

{prepare}
torch.manual_seed(0)
model = torch.nn.Linear(3, 3)
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
first, steps, kept, saved = 0, 6, {{}}, None
{setup}
if (out / "state.pt").exists():
    saved = torch.load(out / "state.pt", weights_only=False)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first, kept = saved["step"], saved["kept"]
{resumed}
for step in range(first, steps):
    optimizer.zero_grad()
    batch = torch.randn(4, 3, generator=torch.Generator().manual_seed(step))
{before_step}
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
{after_step}
    if step % 2:
        state = {{"model": model.state_dict(), "optimizer": optimizer.state_dict()}}
        state |= {{"step": step + 1, "kept": kept}}
{save}
{end}
"""
_INDENTS = {"prepare": 0, "setup": 0, "end": 0, "resumed": 4, "before_step": 4, "after_step": 4}
_INDENTS["save"] = 8
SAVE = 'write(state, out / "state.pt")'


def small_job(**lines):
    """It makes 6 steps, and saves `state` after every second. `kept` is saved and restored."""
    lines = {"save": SAVE, **lines}
    return _JOB.format_map(
        {
            place: textwrap.indent(textwrap.dedent(lines.get(place, "")), " " * indent)
            for place, indent in _INDENTS.items()
        }
    )
