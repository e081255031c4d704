"""DeepSpeed with ZeRO stage 2 or 3, in bf16.

unscathed check --emulate-cuda -- torchrun --nproc-per-node 2 --master-port {port} \\
    zero.py --stage 3 --out {out}
"""

import argparse
from pathlib import Path

import deepspeed
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--stage", type=int, choices=[2, 3], default=2)
args = parser.parse_args()

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1))
config = {
    "train_micro_batch_size_per_gpu": 4,
    "bf16": {"enabled": True},
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01, "torch_adam": True}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 0.01, "warmup_num_steps": 8}},
    "zero_optimization": {"stage": args.stage, "reduce_bucket_size": 1000},
}
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)

# DeepSpeed saves no generator, and under ZeRO 2 only rank 0's `client_state`. So each step seeds
# the generators from its number.
if (args.out / "latest").exists():
    engine.load_checkpoint(args.out)

for step in range(engine.global_steps, 6):
    torch.manual_seed(step * engine.world_size + engine.global_rank)
    inputs = torch.randn(4, 8).to(engine.device, torch.bfloat16)
    engine.backward((engine(inputs) - inputs[:, :1]).square().mean())
    engine.step()
    if step % 2:
        engine.save_checkpoint(args.out)
