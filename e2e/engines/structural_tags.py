"""Print, for each case, whether xgrammar accepts its tokens and then terminates."""

import json
import sys

import xgrammar


def is_accepted(compiler, vocab_size, case):
    matcher = xgrammar.GrammarMatcher(compiler.compile_structural_tag(case["tag"]))
    mask = xgrammar.allocate_token_bitmask(1, vocab_size)
    for token in case["tokens"]:
        matcher.fill_next_token_bitmask(mask)
        if not int(mask[0, token // 32]) >> token % 32 & 1:
            return False
        assert matcher.accept_token(token), (
            f"the mask allows the rejected token {token}"
        )
    return matcher.is_terminated()


def evaluate_cases(family):
    pieces = [bytes.fromhex(piece) for piece in family["pieces"]]
    info = xgrammar.TokenizerInfo(pieces, stop_token_ids=family["ends"])
    compiler = xgrammar.GrammarCompiler(info)
    return [is_accepted(compiler, len(pieces), case) for case in family["cases"]]


json.dump([evaluate_cases(family) for family in json.load(sys.stdin)], sys.stdout)
