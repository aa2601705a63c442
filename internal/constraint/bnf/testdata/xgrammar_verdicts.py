"""Record whether xgrammar accepts each text under each exported structural tag.

The Go test runs this script to regenerate xgrammar.jsonl, with an interpreter that has xgrammar:

    go test ./internal/constraint/bnf -run XGrammar -xgrammar-python PATH

It reads one JSON case per line from stdin, and writes one record per line to stdout.
"""

import hashlib
import json
import sys
from importlib import metadata

import xgrammar

# The vocabulary has one token per byte, and then the end token.
END_TOKEN = 256
VOCABULARY = [bytes([byte]) for byte in range(END_TOKEN)] + [b"<end>"]


def is_accepted(grammar: xgrammar.CompiledGrammar, text: str) -> bool:
    """Report whether the masks allow each byte of text, and then the end token."""
    matcher = xgrammar.GrammarMatcher(grammar)
    mask = xgrammar.allocate_token_bitmask(1, len(VOCABULARY))
    for token in [*text.encode(), END_TOKEN]:
        matcher.fill_next_token_bitmask(mask)
        if not int(mask[0, token // 32]) >> token % 32 & 1:
            return False
        if not matcher.accept_token(token):
            raise RuntimeError(f"token {token} is in the mask but was rejected")
    return bool(matcher.is_terminated())


def main() -> None:
    tokenizer_info = xgrammar.TokenizerInfo(VOCABULARY, stop_token_ids=[END_TOKEN])
    compiler = xgrammar.GrammarCompiler(tokenizer_info)
    for line in sys.stdin:
        case = json.loads(line)
        grammar = compiler.compile_structural_tag(case["tag"])
        record = {
            "name": case["name"],
            "xgrammar": metadata.version("xgrammar"),
            "tag_sha256": hashlib.sha256(case["tag"].encode()).hexdigest(),
            "accepted": {text: is_accepted(grammar, text) for text in case["texts"]},
        }
        print(json.dumps(record))


if __name__ == "__main__":
    main()
