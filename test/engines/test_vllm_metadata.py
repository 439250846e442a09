"""What vLLM cannot run whole on a CPU: its own layers, builders and caches feed the back end."""

import contextlib
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
import small_model
import torch
import vllm_on_cpu  # noqa: F401
from exact import SCALE, assert_attends, attend, random
from transformers import DeepseekV4Config
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention.mla_attention import MLAAttention
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens
from vllm.v1.attention.selector import get_attn_backend

import mla_jit
from mla_jit.engines import _startup
from mla_jit.engines._vllm import worker

HEADS, PAGE, TOP_K, CONTEXT = small_model.HEADS, 64, 128, small_model.CONTEXT
DRAFTS = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2}


@pytest.fixture
def configure(model, tmp_path):
    """Enters the state in which a worker makes its layers, and returns the configuration."""

    def enter(folder=model, **options):
        sizes = {"max_num_seqs": 4, "max_num_batched_tokens": CONTEXT, "max_model_len": CONTEXT}
        config = EngineArgs(
            folder,
            attention_backend="MLA_JIT",
            skip_tokenizer_init=True,
            enforce_eager=True,
            **sizes | options,
        ).create_engine_config()
        # The CPU platform insists on 16.
        config.cache_config.block_size = PAGE
        stack.enter_context(set_current_vllm_config(config))
        stack.enter_context(set_default_torch_dtype(torch.bfloat16))
        if not distributed.model_parallel_is_initialized():
            store = f"file://{tmp_path}/store"
            distributed.init_distributed_environment(1, 0, store, 0, "gloo")
            distributed.ensure_model_parallel_initialized(1, 1)
        own = SimpleNamespace(vllm_config=config, compile_or_warm_up_model=lambda: None)
        worker.join(own)
        return config, own.compile_or_warm_up_model

    torch.manual_seed(0)
    with contextlib.ExitStack() as stack:
        yield enter


def latent_layers(config, **options):
    """Two layers, and the builder of their metadata."""
    names = [f"model.layers.{number}.attn" for number in range(2)]
    layers = [
        MLAAttention(
            HEADS, SCALE, 128, 64, 128, None, 512, torch.nn.Identity(),
            cache_config=config.cache_config, prefix=name, **options,
        )
        for name in names
    ]  # fmt: skip
    backend = layers[0].get_attn_backend()
    spec = backend.customize_spec(layers[0].get_kv_cache_config(config).spec)
    for layer in layers:
        layer.bind_kv_cache(empty_cache(spec, 4 * CONTEXT // PAGE + 1))
    return layers, backend.get_builder_cls()(spec, names, config, torch.device("cpu"))


def empty_cache(spec, pages):
    """(pages, 1, rows, W), with the pages as far apart as where vLLM packs two layers together."""
    size = spec.dtype.itemsize
    width = spec.state_content_size_bytes // size
    memory = torch.full((pages, 2, spec.page_size_bytes), 0xFF, dtype=torch.uint8).view(spec.dtype)
    return memory[:, 1, : spec.num_states * width].view(pages, 1, spec.num_states, width)


def step(lengths, q_lens, page=PAGE):
    """A sequence with no query tokens is a graph's padding, which has as many as the others."""
    pages = CONTEXT // page
    table = torch.randperm(4 * pages, dtype=torch.int32).view(4, pages)[: len(lengths)] + 1
    ends = torch.tensor([0, *q_lens]).cumsum(0).int()
    tokens = [(seq, at) for seq, n in enumerate(lengths) for at in range(n - q_lens[seq], n)]
    tokens += [(0, -1)] * (q_lens.count(0) * q_lens[0])
    slots = [table[seq, at // page] * page + at % page if at >= 0 else -1 for seq, at in tokens]
    common = CommonAttentionMetadata(
        query_start_loc=ends,
        query_start_loc_cpu=ends,
        seq_lens=torch.tensor(lengths, dtype=torch.int32),
        seq_lens_cpu_upper_bound=torch.tensor(lengths, dtype=torch.int32),
        num_reqs=len(lengths),
        num_actual_tokens=len(tokens),
        max_query_len=max(q_lens),
        max_seq_len=max(lengths),
        block_table_tensor=table,
        slot_mapping=torch.tensor(slots),
        positions=torch.tensor([max(at, 0) for _, at in tokens]),
    )
    return common, tokens


def slots_of(common, seq, count, page=PAGE):
    at = torch.arange(count)
    return common.block_table_tensor[seq, at // page].long() * page + at % page


def fill(layer, common, lengths):
    """Writes random rows, and returns each sequence's."""
    cache, sequences = layer.kv_cache, [random(length, 576) for length in lengths]
    for seq, rows in enumerate(sequences):
        slots = slots_of(common, seq, len(rows))
        if layer.kv_cache_dtype == "fp8_ds_mla":
            # vLLM's writer is compiled. docs/formats.md has how ours was compared with its others.
            rows.copy_(rows.to(torch.float8_e4m3fn))
            mla_jit.append(cache, rows, slots, kv_format="packed")
            continue
        if layer.kv_cache_dtype == "fp8":
            layer._k_scale.fill_(0.25)
            rows.copy_((rows * 4).to(torch.float8_e4m3fn).float() / 4)
        latent, rope = rows[:, None].split([512, 64], -1)
        layer.impl.do_kv_cache_update(
            latent[:, 0], rope, cache, slots, layer.kv_cache_dtype, layer._k_scale
        )
    return sequences


def decode(layer, q, metadata):
    cache = layer.kv_cache
    if layer.kv_cache_dtype == "fp8":
        cache = cache.view(torch.float8_e4m3fn)
    parts = q[..., :512].contiguous(), q[..., 512:].contiguous()
    return layer.impl.forward_mqa(parts, cache, metadata, layer)


@pytest.mark.parametrize("cache_dtype", ["auto", "fp8"])
def test_drafts_in_a_padded_batch(configure, cache_dtype):
    config, _ = configure(speculative_config=DRAFTS, kv_cache_dtype=cache_dtype)
    layers, builder = latent_layers(config)
    for lengths, q_len in (([200, 3, 65, 0], 3), ([64, 130, 9, 0], 1)):
        common, tokens = step(lengths, [q_len] * 3 + [0])
        metadata = builder.build(0, common)
        assert metadata.num_decode_tokens == len(tokens) == 4 * q_len
        for layer in layers:
            sequences, q = fill(layer, common, lengths), random(len(tokens), HEADS, 576)
            out, _ = decode(layer, q, metadata)
            assert_attends(out, q, [sequences[seq][: at + 1] for seq, at in tokens])


def test_batch_invariance(configure, monkeypatch, own_lines):
    config, announce = configure()
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    (layer, _), builder = latent_layers(config)
    announce()
    assert "batch-invariant" in own_lines[0]
    lengths = [250, 17, 130]
    common, _ = step(lengths, [1] * 3)
    fill(layer, common, lengths)
    q = random(3, HEADS, 576)
    together, _ = decode(layer, q, builder.build(0, common))
    alone, _ = decode(layer, q[:1], builder.build(0, common.unpadded(1, 1)))
    assert torch.equal(alone, together[:1])


def test_the_lse_of_two_ranks_combines(configure):
    """One process plays both ranks, each with every other token of the sequences."""
    config, _ = configure()
    layers, builder = latent_layers(config)
    lengths, q = [201, 1, 64], random(3, HEADS, 576)
    builder.dcp_world_size, shards, outs, lses = 2, [], [], []
    for rank, layer in enumerate(layers):
        assert layer.impl.can_return_lse_for_decode and layer.impl.lse_base_on_e
        layer.impl.need_to_return_lse_for_decode = True
        common, _ = step(lengths, [1] * 3)
        common.dcp_local_seq_lens = get_dcp_local_seq_lens(common.seq_lens, 2, rank)
        shards.append(fill(layer, common, common.dcp_local_seq_lens.tolist()))
        out, lse = decode(layer, q, builder.build(0, common))
        outs.append(out), lses.append(lse)
    sequences = [torch.cat(parts) for parts in zip(*shards, strict=True)]
    weights = torch.stack(lses).softmax(0)[..., None]
    assert_attends((torch.stack(outs) * weights).sum(0), q, sequences)
    expected = torch.stack([attend(*each)[1] for each in zip(q, sequences, strict=True)])
    torch.testing.assert_close(torch.stack(lses).logsumexp(0).double(), expected, atol=2e-3, rtol=0)


def top_k_of(counts):
    """Random picks among each token's `count` rows, with -1 anywhere between them."""
    picks = torch.full((CONTEXT, TOP_K), -1, dtype=torch.int32)
    for row, count in zip(picks, counts, strict=False):
        own = torch.randperm(count)[:TOP_K]
        row[torch.randperm(TOP_K)[: len(own)]] = own.int()
    return picks


@pytest.mark.parametrize("cache_dtype", ["auto", "fp8", "fp8_ds_mla"])
def test_sparse_decode_and_drafts(configure, cache_dtype, own_lines, monkeypatch):
    config, announce = configure(speculative_config=DRAFTS, kv_cache_dtype=cache_dtype)
    config.model_config.hf_text_config.index_topk = TOP_K
    monkeypatch.setattr(torch, "Event", lambda *arguments, **named: None)
    picks = top_k_of([])
    layers, builder = latent_layers(config, use_sparse=True, topk_indices_buffer=picks)
    announce()
    assert "runs sparse decode on cpu" in own_lines[0]
    lengths = [200, 3, 130]
    common, tokens = step(lengths, [1, 3, 2])
    metadata = builder.build(0, common)
    for layer in layers:
        picks.copy_(top_k_of([at + 1 for _, at in tokens]))
        sequences, q = fill(layer, common, lengths), random(len(tokens), HEADS, 576)
        out, _ = decode(layer, q, metadata)
        seen = [sequences[seq][row[row >= 0]] for (seq, _), row in zip(tokens, picks, strict=False)]
        assert_attends(out, q, seen)


def test_deepseek_v4(configure, tmp_path, own_lines, monkeypatch):
    from vllm.models.deepseek_v4.common.ops import quantize_and_insert_k_cache
    from vllm.models.deepseek_v4.nvidia.flashmla import DeepseekV4FlashMLAAttention
    from vllm.v1.attention.backends.mla import sparse_swa

    config, announce = configure(speculative_config=DRAFTS)
    config.model_config.hf_config = DeepseekV4Config(index_topk=TOP_K, sliding_window=128)
    config.cache_config.cache_dtype, config.cache_config.block_size = "fp8_ds_mla", 256
    # FlashMLA's own scheduler, which is compiled.
    monkeypatch.setattr(sparse_swa, "get_mla_metadata", lambda: (None, None))
    lengths, q_lens, cpu = [9, 3, 131, 0], [3, 3, 3, 0], torch.device("cpu")
    near, tokens = step(lengths, q_lens)
    metadata, checks = {}, []

    def write(cache, common, counts):
        sequences = [random(count, 512).to(torch.float8_e4m3fn).bfloat16() for count in counts]
        page = cache.shape[1]
        slots = torch.cat([slots_of(common, seq, n, page) for seq, n in enumerate(counts)])
        quantize_and_insert_k_cache(torch.cat(sequences), cache.flatten(1), slots, page)
        return sequences

    for number, ratio in enumerate((1, 4, 128)):
        # Its constructor wants a GPU, and makes the projections.
        layer = DeepseekV4FlashMLAAttention.__new__(DeepseekV4FlashMLAAttention)
        torch.nn.Module.__init__(layer)
        name = f"model.layers.{number}.attn"
        window = sparse_swa.DeepseekV4SWACache(
            512, 128, torch.uint8, f"{name}.swa_cache", config.cache_config, layer.swa_backend_cls
        )
        vars(layer).update(
            prefix=name, compress_ratio=ratio, n_local_heads=HEADS, head_dim=512, scale=SCALE,
            window_size=128, swa_cache_layer=window, kv_cache_dtype="fp8_ds_mla",
            attn_sink=torch.randn(64, dtype=torch.float32),
            topk_indices_buffer=top_k_of([]),
        )  # fmt: skip
        config.compilation_config.static_forward_context[name] = layer

        spec = window.get_kv_cache_config(config).spec
        window.bind_kv_cache(empty_cache(spec, 17))
        if number == 0:
            builder = window.get_attn_backend().get_builder_cls()(
                spec, [window.prefix], config, cpu
            )
            shared = builder.build(0, near)
            recent, cache = write(window.kv_cache, near, lengths), window.kv_cache
        window.kv_cache, metadata[window.prefix] = cache, shared
        seen = [recent[seq][max(0, at - 127) : at + 1] for seq, at in tokens]
        if ratio > 1:
            spec = layer.get_kv_cache_config(config).spec
            layer.bind_kv_cache(empty_cache(spec, 5))
            far, _ = step(lengths, q_lens, 256)
            builder = layer.get_attn_backend().get_builder_cls()(spec, [name], config, cpu)
            metadata[name] = builder.build(0, far)
            compressed = write(layer.kv_cache, far, [length // ratio for length in lengths])
            for token, (seq, at) in enumerate(tokens):
                picked = torch.randperm((at + 1) // ratio)
                layer.topk_indices_buffer[token, : len(picked)] = picked
                seen[token] = torch.cat([seen[token], compressed[seq][picked]])
        checks.append((layer, seen))

    announce()
    (line,) = own_lines
    for number, kind in enumerate(("window", "1:4", "1:128")):
        assert f"DeepSeek V4 {kind} decode on cpu (16 heads" in line and f"layers {number}" in line
    for layer, seen in checks:
        q = random(len(tokens), layer.get_padded_num_q_heads(HEADS), 512)
        out = torch.full_like(q, torch.nan)
        with set_forward_context(metadata, config):
            layer.forward_mqa(q, None, near.positions, out)
        assert_attends(out[:, :HEADS], q[:, :HEADS], seen, sinks=layer.attn_sink[:HEADS])
        assert out[:, HEADS:].isnan().all()


@pytest.mark.parametrize(
    ("layers", "own", "reason"),
    [
        ({"use_mla": True, "has_sink": True}, "CPU_MLA", "attention sinks not supported"),
        ({"use_mla": True, "num_heads": 256}, "CPU_MLA", "256"),
        ({}, "CPU_ATTN", "not MLA"),
    ],
)
def test_other_layers_are_left_to_vllm(configure, own_lines, layers, own, reason):
    _, announce = configure()
    for _ in range(2):
        assert get_attn_backend(576, torch.bfloat16, "auto", **layers).get_name() == own
    announce()
    (line,) = own_lines
    assert "leaves attention to the engine's own back end" in line and reason in line


def test_a_failed_check_leaves_the_layers_to_vllm(configure, own_lines, monkeypatch):
    config, _ = configure(max_num_seqs=3)
    monkeypatch.setattr(_startup, "_BOUND", 1e-6)
    layers, _ = latent_layers(config)
    assert layers[0].get_attn_backend().get_name() == "CPU_MLA"
    (line,) = own_lines
    assert "the kernels for cpu fail their check" in line


def test_a_new_process_can_read_the_choice_and_loads_no_compiler(configure):
    config, _ = configure()
    code = """
import pickle, sys
assert pickle.load(sys.stdin.buffer).name == "MLA_JIT"
assert "mla_jit" not in sys.modules
"""
    choice = pickle.dumps(config.attention_config.backend)
    assert subprocess.run([sys.executable, "-c", code], input=choice).returncode == 0
