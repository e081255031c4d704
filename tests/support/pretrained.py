"""Small models in Transformers' own format, saved by Transformers."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models

VARIANTS = {
    "llama": {
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 5000.0,
            "factor": 4.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    },
    "qwen3": {"head_dim": 16, "rms_norm_eps": 1e-3},
}


def save_model(folder, family, **more):
    sizes = {"vocab_size": 16, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 32768}
    settings = {**sizes, **heads, "bos_token_id": None, "eos_token_id": 0, **VARIANTS[family]}
    config = transformers.AutoConfig.for_model(family, **settings, **more)
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    model.save_pretrained(folder, max_shard_size="40KB")
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate("$0123456789+=")}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model
