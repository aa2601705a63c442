"""vLLM's CPU worker, with PyTorch implementations of the kernels that it calls.

They cover a dense decoder with full causal attention and no speculative decoding.
Their names and parameter order are those of vllm._cpu_ops.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor
from vllm import _cpu_ops
from vllm.v1.worker.cpu_worker import CPUWorker

__all__ = ["CPUWorker"]

torch.ops._C.init_cpu_memory_env = lambda _nodes: None
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_options: torch.empty(0)


def install_kernel[Kernel: Callable[..., object]](kernel: Kernel) -> Kernel:
    setattr(_cpu_ops, kernel.__name__, kernel)
    return kernel


def iterate_batch(
    state_indexes: Tensor, query_starts: Tensor
) -> Iterator[tuple[int, int, int]]:
    """Yield each request's state index, and the start and end of its batch rows."""
    for row, state_index in enumerate(state_indexes.tolist()):
        yield state_index, int(query_starts[row]), int(query_starts[row + 1])


@install_kernel
def gather_block_table_cpu(
    block_table: Tensor, output: Tensor, state_indexes: Tensor, *_unused: object
) -> None:
    output[: len(state_indexes)] = block_table[state_indexes]


@install_kernel
def compute_slot_mapping_cpu(
    block_table: Tensor,
    slots: Tensor,
    state_indexes: Tensor,
    query_starts: Tensor,
    positions: Tensor,
    block_size: int,
    _is_enabled: bool,
    padding_slot: int,
) -> None:
    slots.fill_(padding_slot)
    for state_index, start, end in iterate_batch(state_indexes, query_starts):
        blocks = block_table[state_index, positions[start:end] // block_size]
        slots[start:end] = blocks * block_size + positions[start:end] % block_size


@install_kernel
def prepare_prefill_inputs_cpu(
    input_ids: Tensor,
    _lookahead_ids: Tensor,
    state_indexes: Tensor,
    query_starts: Tensor,
    sequences: Tensor,
    prompt_lengths: Tensor,
    computed_counts: Tensor,
) -> None:
    for state_index, start, end in iterate_batch(state_indexes, query_starts):
        offset = int(computed_counts[state_index])
        if offset < prompt_lengths[state_index]:
            input_ids[start:end] = sequences[state_index, offset : offset + end - start]


@install_kernel
def prepare_pos_seq_lens_cpu(
    state_indexes: Tensor,
    query_starts: Tensor,
    computed_counts: Tensor,
    positions: Tensor,
    sequence_lengths: Tensor,
) -> None:
    sequence_lengths.zero_()
    batch = iterate_batch(state_indexes, query_starts)
    for row, (state_index, start, end) in enumerate(batch):
        offset = int(computed_counts[state_index])
        positions[start:end] = torch.arange(offset, offset + end - start)
        sequence_lengths[row] = offset + end - start


@install_kernel
def combine_sampled_and_draft_tokens_cpu(
    input_ids: Tensor,
    state_indexes: Tensor,
    last_sampled_ids: Tensor,
    query_starts: Tensor,
    sequence_lengths: Tensor,
    prompt_lengths: Tensor,
    *_unused: object,
) -> Tensor:
    """Insert each decoding request's last token, and return the rows to sample."""
    batch = iterate_batch(state_indexes, query_starts)
    for row, (state_index, _start, end) in enumerate(batch):
        if sequence_lengths[row] > prompt_lengths[state_index]:
            input_ids[end - 1] = int(last_sampled_ids[state_index])
    return query_starts[1 : len(state_indexes) + 1].long() - 1


@install_kernel
def post_update_cpu(
    state_indexes: Tensor,
    computed_counts: Tensor,
    last_sampled_ids: Tensor,
    output_histograms: Tensor | None,
    sampled_ids: Tensor,
    sampled_counts: Tensor,
    _rejected_counts: Tensor,
    query_starts: Tensor,
    sequences: Tensor,
    total_lengths: Tensor,
) -> None:
    batch = iterate_batch(state_indexes, query_starts)
    for row, (state_index, start, end) in enumerate(batch):
        computed_counts[state_index] += end - start
        for token_id in sampled_ids[row, : int(sampled_counts[row])].tolist():
            last_sampled_ids[state_index] = token_id
            sequences[state_index, int(total_lengths[state_index])] = token_id
            total_lengths[state_index] += 1
            if output_histograms is not None:
                output_histograms[state_index, token_id] += 1


@install_kernel
def gumbel_sample_cpu(
    logits: Tensor,
    state_indexes: Tensor,
    temperatures: Tensor,
    seeds: Tensor,
    positions: Tensor,
    should_apply_temperature: bool,
    *_unused: object,
) -> Tensor:
    token_ids = logits.argmax(dim=-1)
    for row, state_index in enumerate(state_indexes.tolist()):
        temperature = float(temperatures[state_index])
        if temperature > 0:
            scores = logits[row] / (temperature if should_apply_temperature else 1)
            seed = hash((int(seeds[state_index]), int(positions[row])))
            generator = torch.Generator().manual_seed(seed)
            token_ids[row] = scores.softmax(-1).multinomial(1, generator=generator)[0]
    return token_ids


@install_kernel
def apply_logit_bias_cpu(
    logits: Tensor,
    state_indexes: Tensor,
    _positions: Tensor,
    _allowed_counts: Tensor,
    _allowed_ids: Tensor,
    bias_counts: Tensor,
    biased_ids: Tensor,
    biases: Tensor,
    *_unused: object,
) -> None:
    for row, state_index in enumerate(state_indexes.tolist()):
        entries = state_index, slice(int(bias_counts[state_index]))
        logits[row, biased_ids[entries]] += biases[entries]


@install_kernel
def cpu_attn_reshape_and_cache(
    keys: Tensor,
    values: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slots: Tensor,
    *_unused: object,
    **_options: object,
) -> None:
    """Store keys and values in caches indexed by block, head and offset."""
    rows = torch.nonzero(slots >= 0).flatten()
    block_size = key_cache.shape[2]
    blocks, offsets = slots[rows] // block_size, slots[rows] % block_size
    key_cache[blocks, :, offsets] = keys[rows]
    value_cache[blocks, :, offsets] = values[rows]


@install_kernel
def cpu_attention_with_kv_cache(
    *,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float,
    block_table: Tensor,
    **_options: object,
) -> None:
    for row, (start, end) in enumerate(pairwise(query_start_loc.tolist())):
        length = int(seq_lens[row])
        blocks = block_table[row, : -(-length // key_cache.shape[2])]
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in (key_cache, value_cache)
        )
        query_positions = torch.arange(length - (end - start), length)
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1),
            keys,
            values,
            attn_mask=torch.arange(length) <= query_positions[:, None],
            scale=scale,
            enable_gqa=True,
        ).transpose(0, 1)
