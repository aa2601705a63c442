"""Compute reference logits with transformers.

Usage:
    logits.py make DIRECTORY    writes small random checkpoints to subdirectories
    logits.py run MODEL < ids.json > logits

`run` writes float32 logits for every token, then those of the same model with
the rounding of llama.cpp's Q8_0 applied to its weights and activations.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

# Only head_dim can be a multiple of 64, so that padding is tested too.
COMMON_CONFIG: dict[str, Any] = {
    "vocab_size": 1000,
    "hidden_size": 160,
    "intermediate_size": 224,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.08,
}

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}

CHECKPOINTS: dict[str, tuple[str, torch.dtype, dict[str, Any]]] = {
    "qwen3": ("qwen3", torch.bfloat16, {"head_dim": 128, "tie_word_embeddings": True}),
    "qwen3-biased": ("qwen3", torch.float32, {"head_dim": 80, "attention_bias": True}),
    "qwen2": ("qwen2", torch.float16, {"num_key_value_heads": 1}),
    "llama3": ("llama", torch.bfloat16, {"rope_parameters": LLAMA3_ROPE}),
    "llama-biased": (
        "llama",
        torch.float32,
        {"num_key_value_heads": 4, "attention_bias": True, "mlp_bias": True},
    ),
}


def write_checkpoints(directory: Path) -> None:
    """Save each of CHECKPOINTS, in shards."""
    torch.manual_seed(1)
    factory: Any = AutoModelForCausalLM
    for name, (model_type, dtype, settings) in CHECKPOINTS.items():
        config = AutoConfig.for_model(model_type, **(COMMON_CONFIG | settings))
        model = factory.from_config(config)
        for parameter in model.parameters():
            if parameter.dim() == 1:  # norms start at 1 and biases at 0
                parameter.add_(0.3 * torch.randn_like(parameter))
        model.to(dtype).save_pretrained(directory / name, max_shard_size="1MB")


def round_to_q8_0(x: torch.Tensor) -> torch.Tensor:
    """Round to 8 bits, with one 16-bit scale for each 32 values."""
    blocks = x.reshape(-1, 32)
    scale = blocks.abs().amax(1, keepdim=True).clamp_min(1e-30) / 127
    return ((blocks / scale).round() * scale.half()).reshape(x.shape)


def write_logits(directory: Path) -> None:
    """Write both sets of logits for the ids on standard input."""
    ids = torch.tensor([json.load(sys.stdin)])
    model = AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    sys.stdout.buffer.write(model(ids).logits.numpy().tobytes())
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.copy_(round_to_q8_0(parameter))
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: round_to_q8_0(inputs[0]))
    sys.stdout.buffer.write(model(ids).logits.numpy().tobytes())


if __name__ == "__main__":
    with torch.no_grad():
        {"make": write_checkpoints, "run": write_logits}[sys.argv[1]](Path(sys.argv[2]))
