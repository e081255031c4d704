"""A configuration for torchtitan: a tiny Llama 3 on made-up text, with no download.

unscathed check --emulate-cuda -- torchrun --nproc-per-node 2 --master-port {port} \\
    -m torchtitan.train --module tiny --config llama --checkpoint.folder {out}

That shards it with FSDP2. For TP, add --parallelism.tensor_parallel_degree 2.
"""

import dataclasses
import random

import datasets
import torch
from torchtitan.components.tokenizer import BaseTokenizer
from torchtitan.hf_datasets import DatasetConfig
from torchtitan.hf_datasets.text_datasets import DATASETS
from torchtitan.models.llama3.config_registry import llama3_debugmodel

# torchtitan 0.3 calls this, which torch has only from 2.14.
vars(torch.distributed).setdefault("set_timeout", lambda timeout, group: None)


class Bytes(BaseTokenizer):
    @dataclasses.dataclass(kw_only=True, slots=True)
    class Config(BaseTokenizer.Config):
        pass

    def __init__(self, config, *, tokenizer_path):
        super().__init__()
        self.eos_id = 0

    def encode(self, text, **options):
        return [*text.encode(), self.eos_id]

    def decode(self, tokens):
        return bytes(tokens).decode()

    def get_vocab_size(self):
        return 256


def made_up_text(path):
    texts = [random.Random(seed).randbytes(20).hex() for seed in range(64)]
    return datasets.Dataset.from_dict({"text": texts})


def llama():
    DATASETS["made_up"] = DatasetConfig("made_up", made_up_text, lambda sample: sample["text"])
    config = llama3_debugmodel()
    config.model_spec.model.layers = config.model_spec.model.layers[:1]
    config.tokenizer, config.hf_assets_path = Bytes.Config(), "."
    config.dataloader.dataset = "made_up"
    config.training.steps, config.training.local_batch_size, config.training.seq_len = 6, 1, 32
    config.training.disable_cuda_graphs = True
    config.parallelism.spmd_backend = "partial_dtensor"
    config.checkpoint.enable, config.checkpoint.interval = True, 2
    config.debug.seed = 0
    return config
