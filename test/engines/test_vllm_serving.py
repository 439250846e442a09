"""vLLM serves a model through the back end."""

import small_model
from probe import assert_decoded_without_compiling
from server import serving
from small_model import NEW_TOKENS, VOCABULARY

SHORT_PROMPTS = (1, 17, 200)


def test_logits_match_transformers(model, own_lines, capfd):
    from vllm import LLM, SamplingParams

    engine = LLM(
        model,
        attention_backend="MLA_JIT",
        skip_tokenizer_init=True,
        enforce_eager=True,
        compilation_config={"custom_ops": ["none"]},
        distributed_executor_backend="uni",
        worker_extension_cls="vllm_on_cpu.Extension",
        # Fewer than the prompts, so that steps mix prefill and decode.
        max_num_seqs=4,
        kv_cache_memory_bytes=1 << 24,
        max_logprobs=VOCABULARY,
    )
    try:
        capfd.readouterr()
        (line,) = own_lines
        assert "runs dense decode on cpu (16 heads, bf16 cache" in line
        assert line.endswith("for layers 0-1")

        prompts = small_model.prompts()
        sampling = SamplingParams(
            temperature=0, max_tokens=NEW_TOKENS, logprobs=VOCABULARY, detokenize=False
        )
        results = engine.generate([{"prompt_token_ids": each} for each in prompts], sampling)
    finally:
        engine.llm_engine.engine_core.shutdown()
    assert_decoded_without_compiling(capfd.readouterr().out, 2 * (NEW_TOKENS - 1))

    answers = [result.outputs[0] for result in results]
    found = [[[s[i].logprob for i in range(VOCABULARY)] for s in a.logprobs] for a in answers]
    error, of_bf16 = small_model.errors(model, prompts, [list(a.token_ids) for a in answers], found)
    assert error <= 1.5 * of_bf16


def test_http_with_an_fp8_cache_in_the_simulator(model, tmp_path, monkeypatch):
    monkeypatch.setenv("MLA_TEST_TARGET", "gfx950")
    monkeypatch.delenv("VLLM_ENABLE_V1_MULTIPROCESSING")
    arguments = [
        model,
        *("--attention-backend", "MLA_JIT", "--kv-cache-dtype", "fp8", "--block-size", "16"),
        *("--skip-tokenizer-init", "--enforce-eager", '-cc.custom_ops=["none"]'),
        *(
            "--distributed-executor-backend",
            "uni",
            "--worker-extension-cls",
            "vllm_on_cpu.Extension",
        ),
        *("--max-num-seqs", "4", "--kv-cache-memory-bytes", str(1 << 24)),
        *("--max-logprobs", str(VOCABULARY), "--return-tokens-as-token-ids"),
    ]
    prompts = small_model.prompts(SHORT_PROMPTS)
    with serving("vllm", arguments, "/health", tmp_path) as server:
        choices = server.post(
            "/v1/completions",
            prompt=prompts,
            temperature=0,
            max_tokens=NEW_TOKENS,
            logprobs=VOCABULARY,
            return_token_ids=True,
        )["choices"]
    assert_decoded_without_compiling(server.log(), 2 * (NEW_TOKENS - 1))
    (line,) = server.own_lines()
    assert "runs dense decode on gfx950 (16 heads, fp8 cache" in line

    found = [
        [[step[f"token_id:{i}"] for i in range(VOCABULARY)] for step in steps]
        for steps in (choice["logprobs"]["top_logprobs"] for choice in choices)
    ]
    answers = [choice["token_ids"] for choice in choices]
    error, of_bf16 = small_model.errors(model, prompts, answers, found, fp8_cache=True)
    assert error <= 1.5 * of_bf16
