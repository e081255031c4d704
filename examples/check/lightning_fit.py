"""Lightning, saving at the end of each epoch.

unscathed check -- python lightning_fit.py --out {out}

With --mid-epoch it saves every three steps instead, and fails.
"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--mid-epoch", action="store_true")
options = parser.parse_args()


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 4))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        # Lightning saves no generator, so each step seeds its own dropout.
        torch.manual_seed(self.global_step)
        inputs, labels = batch
        return nn.functional.cross_entropy(self.net(inputs), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01)


lightning.seed_everything(0)
dataset = TensorDataset(torch.randn(32, 16), torch.randint(4, (32,)))
# This sampler's order follows from the epoch, which Lightning tells it.
batches = DataLoader(dataset, batch_size=8, sampler=DistributedSampler(dataset, 1, 0))
saving = ModelCheckpoint(
    options.out,
    filename="{step:04}",
    every_n_train_steps=3 if options.mid_epoch else None,
    enable_version_counter=False,
)
trainer = lightning.Trainer(
    max_epochs=3,
    accelerator="cpu",
    callbacks=[saving],
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(Classifier(), batches, ckpt_path=max(options.out.glob("*.ckpt"), default=None))
