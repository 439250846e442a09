"""SGLang serves a model through the back end."""

import subprocess
import sys

import small_model
from probe import assert_decoded_without_compiling
from server import serving
from small_model import NEW_TOKENS, VOCABULARY


def test_logits_match_transformers_over_http(model, tmp_path):
    arguments = [
        *("--model-path", model, "--attention-backend", "mla_jit", "--device", "cpu"),
        *("--skip-tokenizer-init", "--skip-server-warmup", "--grammar-backend", "none"),
        *("--max-total-tokens", "2048", "--max-running-requests", "4"),
    ]
    prompts = small_model.prompts()
    with serving("sglang", arguments, "/model_info", tmp_path) as server:
        results = server.post(
            "/generate",
            input_ids=prompts,
            sampling_params={"temperature": 0, "max_new_tokens": NEW_TOKENS},
            return_logprob=True,
            token_ids_logprob=list(range(VOCABULARY)),
        )
    assert_decoded_without_compiling(server.log(), 2 * (NEW_TOKENS - 1))
    (line,) = server.own_lines()
    assert "runs dense decode on cpu (16 heads, bf16 cache" in line
    assert line.endswith("for layers 0-1")

    steps = (result["meta_info"]["output_token_ids_logprobs"] for result in results)
    found = [[[token[0] for token in step] for step in own] for own in steps]
    answers = [result["output_ids"] for result in results]
    error, of_bf16 = small_model.errors(model, prompts, answers, found)
    assert error <= 1.5 * of_bf16


def test_the_plugin_loads_no_compiler_unless_chosen_and_refuses_other_flags():
    code = """
import sys
import pytest
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs

load_plugins()
ServerArgs(model_path="none", device="cpu", attention_backend="triton").resolve_once()
with pytest.raises(ValueError, match="--decode-attention-backend is mla_jit"):
    ServerArgs(model_path="none", decode_attention_backend="mla_jit").resolve_once()
assert "mla_jit" not in sys.modules
"""
    # The stand-ins import us.
    assert subprocess.run([sys.executable, "-E", "-c", code]).returncode == 0
