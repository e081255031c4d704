"""The Transformers Trainer on a tiny GPT-2, with no download.

unscathed check -- python transformers_trainer.py --out {out}

With --trust-newest it resumes as the library's own examples do, and fails.
"""

import argparse
import json
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--trust-newest", action="store_true")
options = parser.parse_args()


def newest_whole_checkpoint(out: Path) -> str | None:
    """trainer_state.json is written last."""
    steps = []
    for path in out.glob("checkpoint-*/trainer_state.json"):
        try:
            steps.append(json.loads(path.read_text())["global_step"])
        except ValueError:
            continue
    return str(out / f"checkpoint-{max(steps)}") if steps else None


set_seed(0)
# With several threads on a busy machine, the gradients now and then differ from run to run.
torch.set_num_threads(1)
config = GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2)
texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (16, 16))]
arguments = TrainingArguments(
    output_dir=str(options.out),
    max_steps=9,
    save_steps=3,
    per_device_train_batch_size=4,
    learning_rate=0.01,
    use_cpu=True,
    report_to="none",
    disable_tqdm=True,
)
trainer = Trainer(model=GPT2LMHeadModel(config), args=arguments, train_dataset=texts)
find_checkpoint = get_last_checkpoint if options.trust_newest else newest_whole_checkpoint
trainer.train(resume_from_checkpoint=find_checkpoint(options.out))
