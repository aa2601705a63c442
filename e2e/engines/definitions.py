"""Validate llamada's requests against the request types of vLLM and SGLang."""

import json
import sys

import xgrammar
from sglang.srt.entrypoints.api_contract import GenerateRequest, generate_contract_error
from sglang.srt.sampling.sampling_params import SamplingParams
from vllm.entrypoints.openai.completion.protocol import CompletionRequest


def check_vllm(body):
    request = CompletionRequest.model_validate(body)
    assert not request.model_extra, f"vLLM ignores {request.model_extra}"
    assert not request.stream_options.model_extra
    # A parameter that the request omits would get these defaults.
    defaults = {"temperature": 1.7, "top_p": 0.3, "top_k": 3, "min_p": 0.3}
    parameters = request.to_sampling_params(request.max_tokens, defaults)
    assert parameters.temperature == body["temperature"]
    assert parameters.top_p != 0.3 and parameters.top_k != 3 and parameters.min_p != 0.3
    xgrammar.Grammar.from_structural_tag(parameters.structured_outputs.structural_tag)


def check_sglang(body):
    error = generate_contract_error(body)
    assert error is None, error
    unknown = set(body) - set(GenerateRequest.__struct_fields__)
    assert not unknown, f"SGLang ignores {unknown}"
    parameters = SamplingParams(**body["sampling_params"])
    parameters.verify(vocab_size=1000)
    xgrammar.Grammar.from_structural_tag(parameters.structural_tag)


for engine, bodies in json.load(sys.stdin).items():
    for body in bodies:
        {"vllm": check_vllm, "sglang": check_sglang}[engine](body)
    print(f"{engine} accepts {len(bodies)} requests")
