"""Write a golden file with the results of tokenizers or transformers.

Usage: generate.py tokens|prompts|logits OUTPUT_PATH < inputs.json

golden.Load runs this script. Standard input is a JSON list of test inputs, and the
output file has one line for the result of each.
"""

import json
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

type TestInput = dict[str, Any]


def encode_texts(test_input: TestInput) -> list[list[int]]:
    """Return the token IDs of each of "texts" under the tokenizer.json "tokenizer"."""
    tokenizer = Tokenizer.from_str(json.dumps(test_input["tokenizer"]))
    encodings = tokenizer.encode_batch(test_input["texts"], add_special_tokens=False)
    return [encoding.ids for encoding in encodings]


def render_prompt(test_input: TestInput) -> dict[str, str]:
    """Return the prompt of "conversation" under "template", or the error it raises."""
    tokenizer: Any = AutoTokenizer.from_pretrained(test_input["directory"])
    conversation = test_input["conversation"]
    try:
        prompt = tokenizer.apply_chat_template(
            conversation["messages"],
            tools=conversation.get("tools"),
            chat_template=test_input["template"],
            add_generation_prompt=True,
            tokenize=False,
            **conversation.get("variables", {}),
        )
    except TemplateError as error:
        return {"error": str(error)}
    return {"prompt": prompt}


def compute_logits(test_input: TestInput) -> list[list[float]]:
    """Return the first "logit_count" float32 logits at each of "positions"."""
    model = AutoModelForCausalLM.from_pretrained(
        test_input["directory"], dtype=torch.float32
    )
    with torch.no_grad():
        logits = model(torch.tensor([test_input["tokens"]])).logits[0]
    rows = logits[test_input["positions"], : test_input["logit_count"]].tolist()
    return [[round(logit, 3) for logit in row] for row in rows]


def main() -> None:
    """Apply the function that the first argument selects to each input."""
    functions: dict[str, Callable[[TestInput], object]] = {
        "tokens": encode_texts,
        "prompts": render_prompt,
        "logits": compute_logits,
    }
    function, output_path = functions[sys.argv[1]], Path(sys.argv[2])
    results = ",\n".join(
        json.dumps(function(test_input), separators=(",", ":"))
        for test_input in json.load(sys.stdin.buffer)
    )
    libraries = ("jinja2", "tokenizers", "torch", "transformers")
    versions = json.dumps({name: version(name) for name in libraries})
    output_path.parent.mkdir(exist_ok=True)
    output_path.write_text(
        f'{{"versions": {versions}, "results": [\n{results}\n]}}\n', encoding="utf-8"
    )


if __name__ == "__main__":
    main()
