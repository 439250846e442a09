"""What SGLang cannot run whole on a CPU: its own back ends, pools and metadata feed our kernels.

The model runners are those of SGLang's test kit.
"""

import sys
from types import SimpleNamespace

import pytest
import sgl_kernel
import torch
from exact import SCALE, assert_attends, random
from probe import assert_decoded_without_compiling
from sglang.srt.layers.attention import (
    aiter_backend,
    attention_registry,
    deepseek_v4_backend,
    flashattention_backend,
)
from sglang.srt.layers.dcp.layout import is_mla_dcp_lse_base_on_e
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.memory_pool import KVWriteLoc
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.plugins.hook_registry import HookRegistry
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.speculative.draft_utils import DraftBackendFactory
from sglang.test.kits.attention_unittest.attention_methods import (
    dsa_attention,
    dsv4_attention,
    mla_attention,
)

from mla_jit.engines import _startup
from mla_jit.engines._sglang import hooks

HEADS, CONTEXT, TOP_K, DRAFTS = 16, 256, 128, 3
DECODE, VERIFY = ForwardMode.DECODE, ForwardMode.TARGET_VERIFY


@pytest.fixture(autouse=True)
def as_on_hopper(monkeypatch):
    """Without the compiled schedulers of the indexer, the compressor and FlashMLA."""
    torch.manual_seed(0)
    hooks._say.cache_clear()
    monkeypatch.setenv("SGLANG_OPT_USE_TOPK_V2", "0")
    monkeypatch.setenv("SGLANG_FP8_PAGED_MQA_LOGITS_TORCH", "1")
    monkeypatch.setattr(deepseek_v4_backend, "_create_flashmla_metadata", lambda: None)
    monkeypatch.setattr(deepseek_v4_backend, "create_paged_compressor_data", lambda *_, **__: None)
    # This comes with AITER.
    monkeypatch.setattr(aiter_backend, "reset_verify_attn_plan_cache", lambda: None, raising=False)
    monkeypatch.setitem(sys.modules, "sgl_fa3", sgl_kernel)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
    for module in (attention_registry, flashattention_backend):
        monkeypatch.setattr(module, "get_device_capability", lambda device=0: (9, 0))
    with get_parallel().override(attn_tp_size=1):
        yield


@pytest.fixture
def make_runner():
    made = []

    def make(kind, case, config, **options):
        sizes = {"dtype": torch.bfloat16, "device": "cpu", "max_context_len": CONTEXT}
        made.append(kind(case=case, model_config=config, **sizes, **options))
        get_context().override("test", page_size=case.page_size)
        return made[-1]

    yield make
    for runner in made:
        runner._server_args_override.restore()


def case_of(backend, mode, page_size):
    drafts = (DRAFTS,) * 3 if mode is VERIFY else ()
    return mla_attention.MLAAttentionCase("", backend, mode, HEADS, page_size, (1,) * 3, drafts)


def give_layers(runner, width=576, ratios=(None,), **options):
    runner.model = torch.nn.ModuleList(torch.nn.Module() for _ in ratios)
    for number, (module, ratio) in enumerate(zip(runner.model, ratios, strict=True)):
        module.attn_mqa = RadixAttention(HEADS, width, SCALE, 1, number, v_head_dim=512, **options)
        module.compress_ratio = ratio
    return [module.attn_mqa for module in runner.model]


def taken_over(runner):
    backend = attention_registry.ATTENTION_BACKENDS[runner.decode_attention_backend_str](runner)
    # V4's back end has this only on a GPU. No decode may call it.
    backend._flash_mla_with_kvcache = None
    hooks.take_over(backend, runner)
    return backend


def step(runner, mode, lengths):
    """A batch of sequences that are this long with their new tokens, and each token's place."""
    page, pages, new = (
        runner.page_size,
        CONTEXT // runner.page_size,
        DRAFTS if mode is VERIFY else 1,
    )
    requests, table = torch.tensor([3, 1, 2]), runner.req_to_token_pool.req_to_token
    scattered = (torch.randperm(3 * pages)[:, None] + 1) * page + torch.arange(page)
    table[requests] = scattered.view(3, CONTEXT).to(table)
    tokens = [(seq, at) for seq, n in enumerate(lengths) for at in range(n - new, n)]
    # SGLang leaves the drafts out of the lengths.
    counted = torch.tensor(lengths) - (DRAFTS if mode is VERIFY else 0)
    batch = ForwardBatch(
        forward_mode=mode,
        batch_size=3,
        input_ids=torch.zeros(len(tokens), dtype=torch.int64),
        req_pool_indices=requests,
        seq_lens=counted,
        seq_lens_cpu=counted.clone(),
        seq_lens_sum=int(counted.sum()),
        out_cache_loc=torch.tensor([table[requests[seq], at] for seq, at in tokens]).long(),
        positions=torch.tensor([at for _, at in tokens]),
    )
    if mode is VERIFY:
        batch.spec_info = SimpleNamespace(draft_token_num=DRAFTS, topk=1, custom_mask=None)
    runner.runner_ids.bind_own_plan(batch)
    return batch, tokens, [table[row, :n].long() for row, n in zip(requests, lengths, strict=True)]


def exact_in_fp8(*shape):
    """Each block's largest is 448 / 128, so a writer's scale is a power of two."""
    values = random(*shape).clamp(-3.5, 3.5)
    values[..., ::64] = 3.5
    return values.to(torch.float8_e4m3fn).bfloat16()


def forward(backend, layer, batch, tokens, slots, in_parts, **rest):
    """Writes the earlier rows, leaves the new ones to the back end, and returns (out, q, rows)."""
    sequences, q = [exact_in_fp8(len(own), 576) for own in slots], random(len(tokens), HEADS, 576)
    earlier = -(len(tokens) // len(slots))
    rows = torch.cat([own[:earlier] for own in sequences])[:, None]
    place = KVWriteLoc(torch.cat([own[:earlier] for own in slots]))
    backend.token_to_kv_pool.set_mla_kv_buffer(layer, place, rows[..., :512], rows[..., 512:])
    k = torch.stack([sequences[seq][at] for seq, at in tokens])[:, None]
    given = q, k, k[..., :512]
    if in_parts:
        given = q[..., :512].contiguous(), k[..., :512], k[..., :512]
        rest |= {"q_rope": q[..., 512:].contiguous(), "k_rope": k[..., 512:]}
    return backend.forward(*given, layer, batch, **rest), q, sequences


def dense_runner(make_runner, name, mode=DECODE, page_size=1, fp8=False):
    config = mla_attention.TinyMLAModelConfig(
        num_heads=HEADS, kv_lora_rank=512, qk_rope_head_dim=64, hidden_size=64, context_len=CONTEXT
    )
    config.dtype = torch.bfloat16
    sizes = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "fp8_kv_cache": fp8}
    case = case_of(name, mode, page_size)
    runner = make_runner(mla_attention.MockMLAModelRunner, case, config, **sizes)
    runner.token_to_kv_pool_allocator.get_kvcache = lambda: runner.token_to_kv_pool
    return runner


@pytest.mark.parametrize(
    ("name", "mode", "page_size", "fp8"),
    [
        ("fa3", DECODE, 1, False),
        ("fa3", DECODE, 64, True),
        ("fa3", VERIFY, 1, False),
        ("triton", DECODE, 1, False),
        ("triton", DECODE, 64, True),
        ("aiter", DECODE, 1, False),
    ],
)
@pytest.mark.parametrize("metadata", ["eager", "graph"])
def test_dense(make_runner, own_lines, capsys, name, mode, page_size, fp8, metadata):
    runner = dense_runner(make_runner, name, mode, page_size, fp8)
    (layer,) = give_layers(runner)
    backend = taken_over(runner)
    assert f"runs dense decode on cpu (16 heads, {'fp8' if fp8 else 'bf16'} cache" in own_lines[0]
    if metadata == "graph":
        backend.init_cuda_graph_state(3, 3 * DRAFTS)
    for number, lengths in enumerate(([4, 4, 4], [200, 65, 4], [64, 5, 129])):
        batch, tokens, slots = step(runner, mode, lengths)
        if metadata == "graph":
            backend.init_forward_metadata_out_graph(batch, in_capture=number == 0)
            backend.init_forward_metadata_in_graph(batch)
        else:
            backend.init_forward_metadata(batch)
        out, q, sequences = forward(backend, layer, batch, tokens, slots, name == "fa3")
        assert_attends(out, q, [sequences[seq][: at + 1] for seq, at in tokens])
    assert_decoded_without_compiling(capsys.readouterr().out, 3)


@pytest.mark.parametrize(("mode", "fp8"), [(DECODE, False), (DECODE, True), (VERIFY, True)])
def test_sparse(make_runner, own_lines, monkeypatch, mode, fp8):
    config = dsa_attention.TinyDSAModelConfig(
        num_heads=HEADS, num_kv_heads=1, head_dim=576, hidden_size=64, context_len=CONTEXT,
        qk_nope_head_dim=512, qk_rope_head_dim=64, kv_lora_rank=512, index_topk=TOP_K,
    )  # fmt: skip
    case = case_of("dsa", mode, 64)
    runner = make_runner(
        dsa_attention.DSAMockModelRunner, case, config, head_dim=576, fp8_kv_cache=fp8
    )
    (layer,) = give_layers(runner)
    backend = taken_over(runner)
    assert f"runs sparse decode on cpu (16 heads, {'packed' if fp8 else 'bf16'}" in own_lines[0]
    batch, tokens, slots = step(runner, mode, [131, 9, 4])
    with monkeypatch.context() as patch:
        # A Triton kernel's launcher asserts this, and the interpreter does not need it.
        patch.setattr(torch.Tensor, "is_cuda", True, raising=False)
        backend.init_forward_metadata(batch)
    picks = [torch.randperm(at + 1)[:TOP_K] for _, at in tokens]
    # SGLang's indexer gives slots.
    listed = torch.full((len(tokens), TOP_K), -1, dtype=torch.int32)
    for row, own, (seq, _) in zip(listed, picks, tokens, strict=True):
        row[: len(own)] = slots[seq][own]
    out, q, sequences = forward(backend, layer, batch, tokens, slots, True, topk_indices=listed)
    seen = [sequences[seq][own] for own, (seq, _) in zip(picks, tokens, strict=True)]
    assert_attends(out, q, seen)


@pytest.mark.parametrize("mode", [DECODE, VERIFY])
def test_deepseek_v4(make_runner, own_lines, mode):
    ratios = [0, 4, 128]
    config = dsv4_attention.TinyDSV4ModelConfig(
        num_heads=HEADS, context_len=CONTEXT, compression_ratios=ratios
    )
    case = case_of("dsv4", mode, 256)
    runner = make_runner(
        dsv4_attention.MockDSV4ModelRunner, case, config, swa_size=1024, compression_ratios=ratios
    )
    layers = give_layers(runner, 512, ratios)
    backend = taken_over(runner)
    (line,) = own_lines
    assert all(f"DeepSeek V4 {kind} decode" in line for kind in ("window", "1:4", "1:128"))
    batch, tokens, slots = step(runner, mode, [131, 9, 4])
    backend.init_forward_metadata(batch)
    pool, pack = runner.token_to_kv_pool, dsv4_attention.quant_to_nope_fp8_rope_bf16_pack_triton
    recent = [exact_in_fp8(len(own), 512) for own in slots]
    dsv4_attention._write_swa_cache(runner, 0, torch.cat(slots), torch.cat(recent))
    for layer, ratio in zip(layers, ratios, strict=True):
        pool.get_swa_key_buffer_radix(layer.layer_id).copy_(pool.get_swa_key_buffer_radix(0))
        seen = [recent[seq][max(0, at - 127) : at + 1] for seq, at in tokens]
        if ratio:
            places = [own[ratio - 1 :: ratio] // ratio for own in slots]
            compressed = [exact_in_fp8(len(own), 512) for own in places]
            pool.set_extra_key_buffer(
                layer.layer_id, torch.cat(places), pack(torch.cat(compressed))
            )
            for token, (seq, at) in enumerate(tokens):
                count = (at + 1) // ratio
                seen[token] = torch.cat([seen[token], compressed[seq][:count]])
                if ratio == 4:
                    # As the indexer does where a sequence has no more than its top k.
                    listed = backend.forward_metadata.core_attn_metadata.sparse_page_indices(4)
                    listed[token] = -1
                    listed[token, :count] = places[seq][:count]
        q, sinks = random(len(tokens), 64, 512), torch.randn(64)
        out = backend.forward(
            q, q, q, layer, batch, compress_ratio=ratio, save_kv_cache=False, attn_sink=sinks
        )
        assert_attends(out, q[:, :HEADS], seen, sinks=sinks[:HEADS], scale=512**-0.5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"sliding_window_size": 64}, "layer 0 has a sliding window"), ({}, "fail their check")],
)
def test_sglang_keeps_what_we_cannot_serve(make_runner, own_lines, monkeypatch, options, reason):
    monkeypatch.setattr(_startup, "_BOUND", 1e-6)
    runner = dense_runner(make_runner, "fa3", page_size=16)
    give_layers(runner, **options)
    assert type(taken_over(runner)).__name__ == "FlashAttentionBackend"
    (line,) = own_lines
    assert "leaves attention to the engine's own back end" in line and reason in line


def test_the_lse_of_two_ranks_combines(make_runner):
    """One process plays both ranks, each with every other token of the sequences."""
    runner = dense_runner(make_runner, "fa3")
    (layer,) = give_layers(runner)
    lengths, q = [201, 1, 64], random(3, HEADS, 576)
    batch, _, _ = step(runner, DECODE, lengths)
    # A token's number is twice its slot, plus its rank.
    table = runner.req_to_token_pool.req_to_token
    table.copy_(table[:, : CONTEXT // 2].repeat_interleave(2, 1) * 2 + torch.arange(CONTEXT) % 2)
    numbers = [
        table[row, :n].long() for row, n in zip(batch.req_pool_indices, lengths, strict=True)
    ]
    sequences, results = [random(length, 576) for length in lengths], []
    for rank in range(2):
        cache = runner.token_to_kv_pool.get_key_buffer(0).fill_(torch.nan)
        for own, rows in zip(numbers, sequences, strict=True):
            cache[own[rank::2] // 2, 0] = rows[rank::2]
        with get_parallel().override(dcp_enabled=True, attn_dcp_size=2, attn_dcp_rank=rank):
            backend = taken_over(runner)
            backend.init_forward_metadata(batch)
            parts = {"q_rope": q[..., 512:]}
            results.append(backend.forward(q[..., :512], None, None, layer, batch, False, **parts))
    assert is_mla_dcp_lse_base_on_e("fa3")
    outs, lses = map(torch.stack, zip(*results, strict=True))
    assert_attends((outs.view(2, 3, HEADS, 512) * lses.softmax(0)[..., None]).sum(0), q, sequences)


def test_each_step_of_drafting_is_taken_over(make_runner, own_lines, capsys):
    runner = dense_runner(make_runner, "fa3")
    (layer,) = give_layers(runner)
    hooks.install()
    HookRegistry.apply_hooks()
    drafting = DraftBackendFactory(runner, 1, DRAFTS).create_decode_backend()
    assert len(own_lines) == 1 and len(drafting.attn_backends) == DRAFTS - 1
    for number, backend in enumerate(drafting.attn_backends):
        batch, tokens, slots = step(runner, DECODE, [200, 65, 4])
        # The batch has the lengths from before the drafts.
        batch.seq_lens -= number + 1
        batch.seq_lens_cpu -= number + 1
        batch.spec_info = SimpleNamespace()
        drafting.init_forward_metadata(batch)
        out, q, sequences = forward(backend, layer, batch, tokens, slots, True)
        assert_attends(out, q, sequences)
    assert_decoded_without_compiling(capsys.readouterr().out, DRAFTS - 1)


@pytest.mark.parametrize("name", ["fa3", "triton"])
def test_queries_that_pad_the_batch_see_nothing(make_runner, name):
    runner = dense_runner(make_runner, name)
    (layer,) = give_layers(runner)
    backend = taken_over(runner)
    batch, tokens, slots = step(runner, DECODE, [9, 65, 4])
    backend.init_forward_metadata(batch)
    _, _, sequences = forward(backend, layer, batch, tokens, slots, name == "fa3")
    for count in (2, 5):
        q = random(count, HEADS, 576)
        out = backend.forward(q, None, None, layer, batch, False)
        assert_attends(out, q, [*sequences, q[0, :0], q[0, :0]][:count])


def test_deterministic_inference_is_batch_invariant(make_runner, own_lines):
    runner = dense_runner(make_runner, "fa3")
    get_context().override("test", enable_deterministic_inference=True)
    (layer,) = give_layers(runner)
    backend = taken_over(runner)
    assert "batch-invariant" in own_lines[0]
    batch, tokens, slots = step(runner, DECODE, [250, 65, 4])
    backend.init_forward_metadata(batch)
    together, q, _ = forward(backend, layer, batch, tokens, slots, True)
    assert torch.equal(backend.forward(q[:1], None, None, layer, batch, False), together[:1])
