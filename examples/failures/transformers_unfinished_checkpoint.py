"""`get_last_checkpoint` chooses a folder that a killed save has left, and the resume raises."""

import sys
import tempfile
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


def train(out):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1))
    arguments = TrainingArguments(out, max_steps=2, save_steps=1, use_cpu=True, report_to="none")
    texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(8, (16, 4))]
    Trainer(model, arguments, train_dataset=texts).train(get_last_checkpoint(out))


with tempfile.TemporaryDirectory() as out:
    train(out)
    # A save writes this file last.
    Path(out, "checkpoint-2/trainer_state.json").unlink()
    try:
        train(out)
    except FileNotFoundError as error:
        print(f"Shown: checkpoint-1 is whole, but the resume raises {error!r}")
    else:
        sys.exit("Not shown.")
