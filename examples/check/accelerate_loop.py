"""Accelerate on a tiny BERT, for 300 steps, with a log beside its checkpoints.

unscathed check -- python accelerate_loop.py --out {out}
"""

import argparse
import json
import shutil
from pathlib import Path

import torch
import transformers
from accelerate import Accelerator
from accelerate.utils import set_seed

STEPS, SAVE_EVERY, BATCH, TOKENS = 300, 50, 8, 200

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
out = parser.parse_args().out
out.mkdir(parents=True, exist_ok=True)

torch.set_num_threads(1)
accelerator = Accelerator(cpu=True)
set_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 16}
config = transformers.BertConfig(
    vocab_size=TOKENS, num_hidden_layers=2, num_attention_heads=2, **sizes
)
model = transformers.BertForSequenceClassification(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
scheduler = transformers.get_linear_schedule_with_warmup(optimizer, STEPS // 10, STEPS)
model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)

first_step = max((int(path.name.removeprefix("step_")) for path in out.glob("step_*")), default=0)
if first_step:
    accelerator.load_state(out / f"step_{first_step}")

with (out / "metrics.jsonl").open("a", buffering=1) as log:
    for step in range(first_step, STEPS):
        tokens = torch.randint(TOKENS, (BATCH, 16), generator=torch.Generator().manual_seed(step))
        loss = model(input_ids=tokens, labels=(tokens[:, 0] > TOKENS // 2).long()).loss
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        print(json.dumps({"step": step, "loss": loss.item()}), file=log)
        if (step + 1) % SAVE_EVERY == 0:
            # A folder gets its name only once it is whole.
            shutil.rmtree(draft := out / "draft", ignore_errors=True)
            accelerator.save_state(draft)
            draft.rename(out / f"step_{step + 1}")
accelerator.unwrap_model(model).save_pretrained(out / "final")
