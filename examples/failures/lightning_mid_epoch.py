"""After a resume in mid-epoch, Lightning starts the epoch's batches over."""

import sys
import tempfile

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(int(batch))
        return self.weight * batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def batches_seen(out, resume_from=None):
    saving = ModelCheckpoint(out, "{step}", every_n_train_steps=2, save_top_k=-1)
    trainer = lightning.Trainer(max_steps=4, accelerator="cpu", callbacks=[saving], logger=False)
    trainer.fit(model := Model(), torch.utils.data.DataLoader(range(8)), ckpt_path=resume_from)
    return model.seen


with tempfile.TemporaryDirectory() as out:
    whole, resumed = batches_seen(out), batches_seen(out, f"{out}/step=2.ckpt")
if resumed == whole[2:]:
    sys.exit("Not shown.")
print(f"Shown: steps 2 and 3 train on the batches {resumed}, and not {whole[2:]}.")
