"""The AITER layer, in each way that programs call it. compat_places.py says where tests run."""

import attention
import numpy as np
import pytest
import torch
from attention import bounds, ints, random_call
from compat_places import check, poisoned, replayable

from mla_jit import compat
from mla_jit._runtime.chips import CHIPS
from mla_jit.compat import aiter
from mla_jit.compat.aiter import _metadata

TYPE_PAIRS = [("bf16", "bf16"), ("fp8", "fp8"), ("bf16", "fp8")]
# One sequence is long enough to be cut, and the empty one cannot be.
LENGTHS = [5, 1200, 0, 70]
BUFFERS = (
    "work_meta_data",
    "work_indptr",
    "work_info_set",
    "reduce_indptr",
    "reduce_final_map",
    "reduce_partial_map",
)


class Program:
    """A random batch, as a program for AITER would hold it."""

    def __init__(self, place, lengths=LENGTHS, q_lens=None, types=("bf16", "bf16"), **options):
        fp8 = "fp8_fnuz" if aiter.dtypes.fp8 == torch.float8_e4m3fnuz else "fp8"
        q_format, kv_format = (fp8 if name == "fp8" else name for name in types)
        self.place = place
        self.call = call = random_call(
            lengths,
            q_lens=q_lens or [1] * len(lengths),
            q_format=q_format,
            kv_format=kv_format,
            addressing="indices",
            sm_scale=0.135,
            **options,
        )
        self.q_len, self.page_size = call["max_q_len"], call["kv"].shape[1]
        # With pages of one token, some programs pass whole lengths.
        last = (ints(lengths) - 1) % self.page_size + 1 if self.page_size > 1 else ints(lengths)
        self.q, self.kv = place.put(call["q"]), place.put(call["kv"])
        self.kv = self.kv if "kv_heads" in options else self.kv.unsqueeze(2)
        self.lists = list(
            place.put((call["qo_indptr"], call["kv_indptr"], call["kv_indices"], last))
        )
        self.scales = place.put((call["q_scale"], call["kv_scale"]))
        self.rows = tuple(self.q.shape[:2])
        self.out = poisoned(place, *self.rows, options.get("v_width", 512), dtype=torch.bfloat16)
        self.lse = poisoned(place, *self.rows)
        self.work = dict.fromkeys(BUFFERS)

    def plan(self, *rest, **options):
        if self.work["work_indptr"] is None:
            info = aiter.get_mla_metadata_info_v1(
                64, self.q_len, self.rows[1], self.q.dtype, self.kv.dtype, is_sparse=False
            )
            self.work = {
                name: torch.empty(shape, dtype=dtype, device=self.place.device)
                for name, (shape, dtype) in zip(BUFFERS, info, strict=True)
            }
        meta, indptr, info_set, *maps = self.work.values()
        qo_indptr, kv_indptr, _, last = self.lists
        counts = qo_indptr, kv_indptr, last, self.rows[1], options.pop("num_heads_k", 1), False
        aiter.get_mla_metadata_v1(*counts, meta, info_set, indptr, *maps, *rest, **options)
        return self

    def forward(self, **options):
        defaults = {"page_size": self.page_size, "sm_scale": 0.135, "return_lse": True}
        defaults |= dict(zip(("q_scale", "kv_scale"), self.scales, strict=True)) | self.work
        return aiter.mla.mla_decode_fwd(
            self.q, self.kv, self.out, *self.lists, self.q_len, **defaults | options
        )

    def partials(self, *outer):
        outer = outer or (self.work["reduce_partial_map"].size(0) * self.q_len, 1)
        return [poisoned(self.place, *outer, self.rows[1], width) for width in (512, 1)]

    def stage1(self, partials, *rest, splits=None, **named):
        work = [self.work[name] for name in BUFFERS[:3]]
        sizes = self.q_len, self.page_size, 1, 0.135
        aiter.mla_decode_stage1_asm_fwd(
            self.q, self.kv, *self.lists, splits, *work, *sizes, *partials, self.out, *rest, **named
        )

    def reduce(self, partials, *rest, **named):
        maps = [self.work[name] for name in BUFFERS[3:]]
        aiter.mla_reduce_v1(*partials, *maps, self.q_len, *rest, **named)

    def check(self, lse):
        check(self.place, self.out, lse, self.call)


@pytest.mark.parametrize("persistent", [False, True])
def test_kv_heads_another_width_long_drafts_and_int64(anywhere, persistent):
    geometry = {"heads": 4, "kv_heads": 2, "width": 160, "v_width": 96, "page_size": 16}
    program = Program(anywhere, [200, 0, 40], [12, 1, 3], **geometry)
    program.lists = [array.long() for array in program.lists]
    if persistent:
        program.plan(num_heads_k=2)
    program.check(program.forward(nhead_kv=2, num_kv_splits=3)[1])


@pytest.mark.parametrize("types", TYPE_PAIRS, ids="-".join)
def test_persistent_decode(anywhere, types):
    program = Program(anywhere, types=types).plan()
    partials, lse = program.forward(num_kv_splits=32, intra_batch_mode=True)
    program.check(lse)
    assert partials is program.out
    assert program.forward(return_lse=False)[1] is None


@pytest.mark.parametrize("later", [False, True], ids=["earlier", "later"])
def test_stage_1_then_reduce(anywhere, later):
    program = Program(anywhere, types=("fp8", "fp8"))
    hints = 1, 16, 1, 1, False, -1, 32, True
    types = program.q.dtype, program.kv.dtype
    program.plan(*hints, *((False, 0, None, None, None, None) if later else ()), *types)
    partials = program.partials()
    if later:
        program.stage1(partials, program.lse, *program.scales, None, 1, 0, None, 0, True)
    else:
        program.stage1(partials, *program.scales)
    assert program.out[1].isnan().all() and not program.out[2].any()
    program.reduce(partials, *([32] if later else []), program.out, program.lse)
    program.check(program.lse)

    # The long sequence's result comes from the caller's buffers, or from copies of them.
    out, lse = program.out.clone(), program.lse.clone()
    program.reduce([partials[0] * 2, partials[1] + 1], final_output=out, final_lse=lse)
    torch.testing.assert_close(out[1], program.out[1] * 2)
    torch.testing.assert_close(lse[1], program.lse[1] + 1)
    assert not out[2].any()


def test_every_spelling_of_stage_1s_last_arguments(cpu):
    for types in TYPE_PAIRS[1:]:
        program = Program(cpu, types=types).plan()
        (q_scale, kv_scale), lse = program.scales, program.lse
        for rest, named in [
            ((q_scale, kv_scale), {}),
            ((q_scale,), {"kv_scale": kv_scale}),
            ((), {"q_scale": q_scale, "kv_scale": kv_scale.reshape(())}),
            ((None, q_scale, kv_scale), {}),
            ((None, q_scale), {"kv_scale": kv_scale}),
            ((None,), {"q_scale": q_scale, "kv_scale": kv_scale}),
            ((lse, q_scale), {"kv_scale": kv_scale}),
        ]:
            partials = program.partials()
            program.out.fill_(torch.nan)
            program.stage1(partials, *rest, **named)
            program.reduce(partials, final_output=program.out, num_kv_splits=0)
            program.check(None)


@pytest.mark.parametrize("slots", [1, 2, 5])
def test_the_work_fits_the_callers_partials(native, slots):
    program = Program(native).plan()
    partials = program.partials(slots, 1)
    program.stage1(partials)
    program.reduce(partials, program.out, program.lse)
    program.check(program.lse)
    assert program.forward(return_logits=True)[0].shape[1:] == (1, 16, 512)


def test_two_batches_can_be_between_their_stages(native):
    first, second = Program(native).plan(), Program(native, [90, 3, 200, 1], seed=1)
    second.work = first.work
    partials = first.partials(), second.partials()
    first.stage1(partials[0])
    second.stage1(partials[1])
    for program, own in zip((first, second), partials, strict=True):
        program.reduce(own, program.out, program.lse)
        program.check(program.lse)


def test_exact_splits_merge_to_the_result(anywhere):
    program = Program(anywhere, q_lens=[2, 1, 2, 2])
    splits, indptr = aiter.mla.get_meta_param(3, 4, sum(LENGTHS), 16, 2, aiter.dtypes.bf16)
    assert splits == 3 and indptr.tolist() == [0, 3, 6, 9, 12]
    assert indptr.device.type == anywhere.device
    rows, lses = program.partials(7, 3)
    valid = torch.zeros(4, dtype=torch.int32, device=anywhere.device)
    program.stage1(
        (rows, lses), splits=indptr, valid_split_count=valid, use_valid_split_count_reduce=1
    )
    assert valid.tolist() == [3] * 4 and lses[2, :2].isfinite().all()
    # AITER's second stage only reads one split for each 64 tokens.
    assert lses[5:, 2].isneginf().all()
    out = (lses.softmax(1).nan_to_num() * rows).sum(1)
    check(anywhere, out, lses.logsumexp(1)[..., 0], program.call)

    partials, lse = program.forward(num_kv_splits=3, num_kv_splits_indptr=indptr)
    program.check(lse)
    assert torch.equal(partials, rows)


def test_one_split_writes_through_a_view_of_the_output(anywhere):
    program = Program(anywhere, types=("fp8", "fp8"))
    splits, indptr = aiter.mla.get_meta_param(1, 4, sum(LENGTHS), 16, 1, aiter.dtypes.fp8)
    partials = program.out.view(4, splits, 16, 512), program.partials(4, 1)[1]
    program.stage1(partials, *program.scales, splits=indptr)
    program.check(partials[1][:, 0, :, 0])


@pytest.mark.parametrize("splits", [None, 1])
def test_non_persistent_decode(native, splits):
    program = Program(native)
    program.check(program.forward(num_kv_splits=splits)[1])


def test_one_split_into_a_buffer_of_its_own(native):
    program = Program(native)
    partials = program.partials(4, 1)
    program.stage1(partials, program.lse)
    check(native, partials[0][:, 0], program.lse, program.call)


@pytest.mark.parametrize("causal", [True, False])
def test_pages_and_several_queries(native, causal):
    options = {"page_size": 16, "heads": 32, "causal": causal}
    program = Program(native, [33, 400, 0, 16], [3, 2, 1, 3], **options)
    program.plan(page_size=16, max_seqlen_qo=3)
    program.check(program.forward(causal=causal)[1])


@pytest.mark.parametrize("page_size", [1, 16])
def test_qo_indptr_alone_gives_the_batch(native, page_size):
    program = Program(native, page_size=page_size)
    for place in (1, 3):
        program.lists[place] = torch.nn.functional.pad(program.lists[place], (0, 5), value=-7)
    program.check(program.plan().forward()[1])


@pytest.mark.parametrize("persistent", [True, False])
def test_an_empty_batch(native, persistent):
    program = Program(native)
    program.q, program.out = program.q[:0], program.out[:0]
    program.lists[0] = program.lists[0][:1]
    assert (program.plan() if persistent else program).forward()[1].shape == (0, 16)


def test_scales_of_tensors_that_are_not_fp8_have_no_effect(native):
    program = Program(native).plan()
    scale = torch.tensor(3.0, device=native.device)
    program.check(program.forward(q_scale=scale, kv_scale=scale)[1])


@pytest.mark.parametrize("planned", [None, {}, {"uni_seqlen_qo": 1}], ids=str)
def test_a_graph_follows_lengths_and_padding(native, planned):
    """With `uni_seqlen_qo`, qo_indptr is not read, and the padding is sequences of no length."""
    program = Program(native, [150, 150, 150, 150])
    lse = program.lse

    def step():
        lse.copy_((program if planned is None else program.plan(**planned)).forward()[1])

    replay = replayable(native, step)
    program.call["kv_indices"][400:] = -1
    program.call |= {"qo_indptr": bounds([1, 1, 0, 0]), "kv_indptr": bounds([1, 399, 0, 0])}
    for array, name in zip(program.lists, ("qo_indptr", "kv_indptr", "kv_indices"), strict=False):
        array.copy_(native.put(program.call[name]))
    program.out.fill_(7)
    replay()
    if not planned:
        assert (program.out[2:] == 7).all()
        program.out[2:] = 0
    program.check(lse)


@pytest.mark.parametrize("return_logits", [False, True])
def test_an_update_leaves_one_query_token_for_each_sequence(native, return_logits):
    program = Program(native)
    program.lists[0] = program.lists[0] * 4
    program.plan(uni_seqlen_qo=4)
    meta, indptr, info_set, *maps = program.work.values()
    aiter.decode_update_mla_metadata_v1(
        *program.lists[:2], program.lists[3], 16, 1, True, meta, info_set, indptr, *maps
    )
    program.check(program.forward(return_logits=return_logits)[1])


def test_no_head_count_needs_padding(cpu):
    def support(heads, **options):
        found = aiter.get_mla_decode_shape_support(
            heads, 3, torch.bfloat16, aiter.dtypes.fp8, **options
        )
        return found.native and found.supported

    assert support(24, v_head_dim=512, return_lse=True, causal=False)
    assert not support(144) and not support(24, v_head_dim=500)
    program = Program(cpu, [70], [3], types=("bf16", "fp8"), heads=24)
    program.check(program.forward()[1])


def test_top_k(native):
    """Each query token lists its own rows, and a short sequence uses only the first few."""
    topk, lengths = 96, [500, 40]
    program = Program(native, [topk] * 4, holes=0.2)
    program.call["kv_lens"] = ints(np.minimum(lengths, topk).repeat(2))
    program.lists[:2] = native.put((bounds([2, 2]), bounds(lengths)))
    program.check(program.plan(topk=topk).forward()[1])


@pytest.mark.parametrize(
    ("fast_mode", "intra_batch_mode", "second"),
    [(False, True, 5), (True, True, 2), (True, False, 2), (False, False, 2)],
)
def test_one_of_the_planners_ignores_top_k(anywhere, fast_mode, intra_batch_mode, second):
    program = Program(anywhere, [2, 3])
    program.q.zero_()
    program.kv = torch.arange(8).to(program.q).view(8, 1, 1, 1).repeat(1, 1, 1, 576)
    program.lists[1:3] = anywhere.put((ints([0, 2, 5]), ints([1, 2, 4, 5, 6, 0, 0, 0])))
    program.plan(topk=4, fast_mode=fast_mode, intra_batch_mode=intra_batch_mode).forward()
    assert (program.out[0] == 1.5).all() and (program.out[1] == second).all()


@pytest.mark.parametrize("return_logits", [False, True])
def test_an_output_over_the_cache_is_refused_before_it_is_written(cpu, return_logits):
    program = Program(cpu).plan()
    before, program.out = program.kv.clone(), program.kv[:64, 0, 0, :512].view(4, 16, 512)
    with pytest.raises(ValueError, match="out overlaps kv"):
        program.forward(return_logits=return_logits)
    assert torch.equal(program.kv.view(torch.int16), before.view(torch.int16))


@pytest.mark.parametrize("persistent", [True, False])
@pytest.mark.parametrize("q_lens", [[1, 1, 1], [4, 1, 2]], ids=["one", "several"])
def test_round_robin_shards_merge_to_the_whole(native, persistent, q_lens):
    ranks, program = 3, Program(native, [500, 1, 38], q_lens)
    whole, outs, lses = program.lists[1], [], []
    for rank in range(ranks):
        shards = [slots[rank::ranks] for slots in attention.slots_of(program.call)]
        program.lists[1:3] = native.put((bounds(map(len, shards)), ints(np.concatenate(shards))))
        if persistent:
            program.plan(is_cp_round_robin=True)
        _, lse = program.forward(g_kv_indptr=whole, cp_world_size=ranks, cp_rank=rank)
        outs.append(program.out.float())
        lses.append(lse)
    lses = torch.stack(lses)
    out = (lses.softmax(0)[..., None] * torch.stack(outs)).sum(0)
    check(native, out, lses.logsumexp(0), program.call)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.int8], ids=str)
def test_quantisers(native, dtype):
    largest = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max
    values = torch.tensor([[-largest, 3.0, 0.0, 20.0]], device=native.device)
    x = (values / 4).bfloat16()
    out, scale = torch.empty_like(x, dtype=dtype), poisoned(native, 1)
    aiter.dynamic_per_tensor_quant(out, x, scale)
    assert scale.item() == pytest.approx(0.25) and torch.equal(out.float(), values)

    aiter.static_per_tensor_quant(out, x, torch.full_like(scale, 0.125))
    assert out.float().tolist() == [[-largest, 6, 0, 40]]
    out, scale = aiter.per_tensor_quant_hip(torch.zeros_like(x), None, dtype, num_rows_factor=8)
    assert out.dtype == dtype and not out.float().any() and scale.shape == (1,)


@pytest.mark.parametrize(
    ("target", "arguments", "splits"),
    [
        ("gfx950", (None, 32, 32 * 8192, 16, 1, torch.bfloat16), 8),
        ("gfx950", (None, 256, 256 * 1024, 16, 1, torch.bfloat16), 1),
        ("gfx942", (None, 4, 4096, 16, 1, torch.bfloat16), 16),
        ("gfx942", (None, 4, 4096, 16, 1, torch.float8_e4m3fnuz), 8),
        ("gfx950", (32, 4, 4096, 64, 1, torch.float8_e4m3fn), 16),
        ("gfx950", (32, 4, 4096, 64, 1, torch.float8_e4m3fn, 1, 1), 32),
    ],
)
def test_aiters_number_of_splits(cpu, target, arguments, splits):
    compat.set_target(target)
    found, indptr = aiter.mla.get_meta_param(*arguments)
    assert found == splits and indptr is aiter.mla.get_meta_param(*arguments)[1]


def test_fp8_follows_the_target(anywhere):
    expected = torch.float8_e4m3fnuz if anywhere.target == "gfx942" else torch.float8_e4m3fn
    assert aiter.dtypes.fp8 == aiter.dtypes.d_dtypes["fp8"] == expected
    assert aiter.dtypes.d_dtypes["bf16"] == torch.bfloat16


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda p: p.forward(logit_cap=30.0), NotImplementedError, "logit_cap is 30"),
        (lambda p: p.forward(nhead_kv=2), ValueError, "nhead_kv is 2"),
        (lambda p: p.forward(page_size=2), ValueError, "as page_size is 2"),
        (lambda p: p.forward(cp_world_size=2, cp_rank=2), ValueError, "cp_rank is 2"),
        (lambda p: p.forward(kv_scale=None), ValueError, "kv_scale is None"),
        (lambda p: p.plan(num_heads_k=0), ValueError, "num_heads_k is 0"),
        (lambda p: p.plan(mla_version=1), NotImplementedError, "mla_version is 1"),
        (lambda p: p.plan(window=4), TypeError, "window"),
        (lambda p: p.plan(topk=2048).forward(), ValueError, "topk of 2048"),
        (
            lambda p: p.plan(dtype_kv=aiter.dtypes.fp8, dtype_kv_rope=torch.bfloat16),
            NotImplementedError,
            "dtype_kv_rope is torch.bfloat16",
        ),
        (
            lambda p: p.plan().forward(work_meta_data=p.work["work_meta_data"].clone()),
            ValueError,
            "work_meta_data holds no plan",
        ),
        (
            lambda p: p.forward(num_kv_splits=2, num_kv_splits_indptr=p.lists[1]),
            NotImplementedError,
            "num_kv_splits_indptr gives",
        ),
        (lambda p: p.stage1(p.partials(3, 2), *p.scales), ValueError, "splitData has shape"),
        (lambda p: p.stage1(p.partials(4, 2), window=4), TypeError, "window"),
        (lambda p: p.plan().reduce(p.partials(), p.out), ValueError, "holds no partials"),
        (lambda p: (p.lists[2].fill_(9999), p.forward()), ValueError, r"kv_indices\[0\] is 9999"),
        (
            lambda p: aiter.per_tensor_quant_hip(p.q, quant_dtype=torch.int16),
            NotImplementedError,
            "quant_dtype is torch.int16",
        ),
    ],
)
def test_refusals(cpu, misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(Program(cpu, types=("bf16", "fp8")))


@pytest.mark.parametrize(("batch", "workers"), [(0, 128), (4, 128), (256, 256), (1 << 20, 264)])
def test_partials_have_room_for_the_workers_of_a_crowded_batch(batch, workers, monkeypatch):
    monkeypatch.setattr(_metadata, "default_chip", lambda: CHIPS["sm_90"])
    info = aiter.get_mla_metadata_info_v1(batch, 1, 16, torch.bfloat16, torch.bfloat16, False)
    assert info[-1][0] == 2 * workers
