"""`generate` of transformers' MLA models, through us. `-k cuda` selects a GPU."""

import copy
import re
from pathlib import Path

import pytest
import torch
import transformers
from transformers import AutoConfig

from mla_jit._runtime import cache
from mla_jit.engines import transformers as engine

SMALL = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 16,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
    # Large enough that the attention is far from uniform.
    "initializer_range": 0.15,
}
DENSE = {"first_k_dense_replace": 2}
# Experts are left out, or all chosen, as a choice among them would magnify any rounding.
MODELS = {
    "deepseek_v2": DENSE | {"q_lora_rank": None},
    "deepseek_v3": DENSE,
    "glm4_moe_lite": {"mlp_layer_types": ["dense"] * 2},
    "longcat_flash": {"num_layers": 1, "head_dim": 32, "ffn_hidden_size": 64, "moe_topk": 2}
    | {"n_routed_experts": 1, "zero_expert_num": 1, "expert_ffn_hidden_size": 32},
    "minicpm3": {},
    "mistral4": DENSE,
    "youtu": {},
}
STEPS = 6


def model_of(place, kind="deepseek_v3", dtype=torch.float16, **options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SMALL | MODELS.get(kind, {}) | options)
    model = getattr(transformers, type(config).__name__.replace("Config", "ForCausalLM"))(config)
    return model.to(place.device, dtype).eval()


def prompts_on(place, padding=(0, 11, 19)):
    tokens = torch.randint(1, 64, (len(padding), 20), generator=torch.Generator().manual_seed(1))
    mask = torch.arange(20) >= torch.tensor(padding)[:, None]
    return {"input_ids": tokens.to(place.device), "attention_mask": mask.long().to(place.device)}


@pytest.fixture
def decodes(monkeypatch):
    """The shape of each call's table of slots."""
    shapes, decode = [], engine.decode

    def counted(*arguments, **named):
        shapes.append(tuple(named["block_table"].shape))
        return decode(*arguments, **named)

    monkeypatch.setattr(engine, "decode", counted)
    return shapes


@torch.no_grad()
def check_generate(model, prompts, bound=1e-2, **options):
    """Each step's logits are those of the unchanged model in float32, on the same tokens."""
    reference = copy.deepcopy(model).float()
    assert engine.enable(engine.enable(model)) is model
    result = model.generate(
        **prompts, max_new_tokens=STEPS, output_logits=True, return_dict_in_generate=True, **options
    )
    seen = torch.nn.functional.pad(prompts["attention_mask"], (0, STEPS - 1), value=1)
    positions = (seen.cumsum(1) - 1).clamp_min(0)
    expected = reference(result.sequences[:, :-1], seen, positions).logits[:, -STEPS:]
    error = (torch.stack(result.logits, 1) - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert error.max() < bound


@pytest.mark.parametrize("kind", MODELS)
def test_generate_from_a_left_padded_batch(native, decodes, kind):
    check_generate(model_of(native, kind), prompts_on(native))
    assert decodes == [(3, 20 + step) for step in range(1, STEPS) for _ in range(2)]


def test_every_listed_layer_is_tested(cpu):
    modules = [module for kind in MODELS for module in model_of(cpu, kind).modules()]
    assert {type(each).__name__ for each in modules} >= set(engine._LAYERS)


def test_deepseeks_own_geometry_in_bf16_without_padding(native, decodes):
    widths = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "initializer_range": 0.05}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 16}
    model = model_of(native, dtype=torch.bfloat16, **widths, **heads)
    check_generate(model, prompts_on(native, (0, 0)), bound=3e-2)
    assert len(decodes) == 2 * (STEPS - 1)


def test_eager_masks_and_a_static_cache(native, decodes):
    model = model_of(native, attn_implementation="eager")
    check_generate(model, prompts_on(native), cache_implementation="static", disable_compile=True)
    assert len(decodes) == 2 * (STEPS - 1) and len(set(decodes)) == 1


def test_a_projection_that_is_no_plain_matrix(native):
    model = model_of(native)
    for layer in model.model.layers:
        layer.self_attn.kv_b_proj = torch.nn.Sequential(layer.self_attn.kv_b_proj)
    check_generate(model, prompts_on(native))


@torch.no_grad()
def test_beam_search_with_a_copy_of_the_model(native, decodes):
    model, prompts = model_of(native), prompts_on(native, (0, 0))
    reference, copied = copy.deepcopy(model).float(), copy.deepcopy(engine.enable(model))
    for weight in model.parameters():
        weight.zero_()
    result = copied.generate(
        **prompts,
        max_new_tokens=STEPS,
        num_beams=2,
        output_scores=True,
        return_dict_in_generate=True,
    )
    scores = reference(result.sequences[:, :-1]).logits[:, -STEPS:].log_softmax(-1)
    expected = scores.gather(-1, result.sequences[:, -STEPS:, None]).mean((1, 2))
    torch.testing.assert_close(result.sequences_scores, expected, rtol=0, atol=1e-2)
    assert decodes[0] == (4, 21)


def test_a_growing_cache_needs_no_new_kernels(native, monkeypatch):
    """Longer caches only pick among a few schedules."""
    used, function = set(), cache.function
    monkeypatch.setattr(cache, "function", lambda v, device: used.add(v) or function(v, device))
    model = engine.enable(model_of(native, num_hidden_layers=1))
    tokens = model.generate(**prompts_on(native, (0, 5)), max_new_tokens=80)
    assert tokens.shape == (2, 100) and 1 <= len(used) <= 6


def test_gradients_and_attention_weights_stay_the_models(cpu, decodes):
    model = engine.enable(model_of(cpu, attn_implementation="eager"))
    token = torch.ones(1, 1, dtype=torch.long)
    model(token).logits.sum().backward()
    assert model.model.layers[0].self_attn.kv_b_proj.weight.grad.any()
    with torch.no_grad():
        assert model(token, output_attentions=True).attentions[0].shape == (1, 4, 1, 1)
        assert not decodes
        model(token)
    assert decodes == [(1, 1)] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": torch.float32}, "dtype torch.float32"),
        ({"qk_rope_head_dim": 16}, "qk_rope_head_dim is 16"),
        ({"num_attention_heads": 256, "hidden_size": 256}, "256 heads"),
        ({"attn_implementation": "flex_attention"}, "attn_implementation is 'flex_attention'"),
        ({"kind": "llama"}, "LlamaForCausalLM has no MLA layer"),
        ({"kind": "deepseek_v32", "index_n_heads": 2} | DENSE, "has a DeepseekV32Attention"),
    ],
)
def test_a_refused_model_is_left_as_it_was(cpu, options, message):
    model = model_of(cpu, **options)
    with pytest.raises((TypeError, ValueError), match=message):
        engine.enable(model)
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize(
    ("mask", "message"),
    [(torch.full((1, 1, 1, 1), -2.0), "bias"), (torch.zeros(1, 4, 1, 1), "shape")],
)
def test_masks_that_are_more_than_padding_are_refused(cpu, mask, message):
    model = engine.enable(model_of(cpu))
    with torch.no_grad(), pytest.raises(ValueError, match=message):
        model(torch.ones(1, 1, dtype=torch.long), mask.half())


def test_the_manuals_code_runs(cpu, decodes, monkeypatch):
    model = model_of(cpu, dtype=torch.bfloat16)
    monkeypatch.setattr(
        transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: model
    )
    text = (Path(__file__).parents[2] / "docs" / "transformers.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(code, {"inputs": prompts_on(cpu)})
    assert decodes
