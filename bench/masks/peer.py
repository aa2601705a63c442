"""Runs a peer's token masks over MaskBench records.

Writes one line per schema: its instances as text and tokens, for our side to
replay, and the peer's results. Times are in microseconds, minus the
measured cost of calling from Python.
"""

import ctypes
import gzip
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from time import perf_counter_ns
from typing import Any, Protocol

import llguidance

END_TOKEN_ID = 128009  # <|eot_id|>


class Peer(Protocol):
    """A mask engine. Each method that is timed returns nanoseconds."""

    def compile_schema(self, schema: str) -> float:
        """Compiles a schema and computes the first mask, or raises ValueError."""

    def reset_matcher(self) -> None:
        """Resets the matcher to the start of the value."""

    def consume_token(self, token: int) -> tuple[bool, float]:
        """Computes the mask, and accepts token if the mask allows it."""


def measure_call_overhead(no_op: Callable[[], object]) -> float:
    """Returns the median nanoseconds of reading the clock and calling no_op."""
    samples = []
    for _ in range(20000):
        start = perf_counter_ns()
        no_op()
        samples.append(perf_counter_ns() - start)
    return statistics.median(samples)


class Guidance:
    def __init__(self, tokenizer: llguidance.LLTokenizer) -> None:
        self.tokenizer = tokenizer
        self.mask = (ctypes.c_uint32 * ((tokenizer.vocab_size + 31) // 32))()
        self.buffer = ctypes.addressof(self.mask), ctypes.sizeof(self.mask)
        self.overhead_ns = 0.0
        self.compile_schema("{}")
        self.reset_matcher()
        self.overhead_ns = measure_call_overhead(self.matcher.is_error)

    def compute_mask(self, matcher: llguidance.LLMatcher) -> float:
        compute, (address, size) = matcher.unsafe_compute_mask_ptr, self.buffer
        start = perf_counter_ns()
        compute(address, size)
        return perf_counter_ns() - start - self.overhead_ns

    def compile_schema(self, schema: str) -> float:
        grammar = '{"grammars": [{"json_schema": ' + schema + "}]}"
        start = perf_counter_ns()
        matcher = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        elapsed = perf_counter_ns() - start - self.overhead_ns
        elapsed += self.compute_mask(matcher)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        self.compiled = matcher
        return elapsed

    def reset_matcher(self) -> None:
        self.matcher = self.compiled.deep_copy()

    def consume_token(self, token: int) -> tuple[bool, float]:
        elapsed = self.compute_mask(self.matcher)
        if not self.mask[token >> 5] >> (token & 31) & 1:
            return False, elapsed
        consume = self.matcher.consume_token
        start = perf_counter_ns()
        accepted = consume(token)
        return accepted, elapsed + perf_counter_ns() - start - self.overhead_ns


class XGrammar:
    def __init__(self, tokenizer: llguidance.LLTokenizer) -> None:
        self.library: Any = __import__("xgrammar")  # optional, and imports torch
        token_bytes = [
            b""
            if tokenizer.is_special_token(i) and i != END_TOKEN_ID
            else tokenizer.decode_bytes([i])
            for i in range(tokenizer.vocab_size)
        ]
        info = self.library.TokenizerInfo(token_bytes, stop_token_ids=[END_TOKEN_ID])
        self.compiler = self.library.GrammarCompiler(
            info, max_threads=1, cache_enabled=False
        )
        self.tensor = self.library.allocate_token_bitmask(1, tokenizer.vocab_size)
        self.mask = self.tensor.numpy()[0]
        self.overhead_ns = 0.0
        self.compile_schema("{}")
        self.overhead_ns = measure_call_overhead(self.matcher.is_terminated)

    def compile_schema(self, schema: str) -> float:
        start = perf_counter_ns()
        try:
            self.compiled = self.compiler.compile_json_schema(
                schema, any_whitespace=True, strict_mode=False
            )
        except RuntimeError as error:
            raise ValueError(error) from error
        self.reset_matcher()
        self.matcher.fill_next_token_bitmask(self.tensor)
        return perf_counter_ns() - start - 3 * self.overhead_ns

    def reset_matcher(self) -> None:
        self.matcher = self.library.GrammarMatcher(self.compiled)

    def consume_token(self, token: int) -> tuple[bool, float]:
        start = perf_counter_ns()
        self.matcher.fill_next_token_bitmask(self.tensor)
        elapsed = perf_counter_ns() - start - self.overhead_ns
        if not int(self.mask[token >> 5]) >> (token & 31) & 1:
            return False, elapsed
        start = perf_counter_ns()
        accepted = self.matcher.accept_token(token)
        return accepted, elapsed + perf_counter_ns() - start - self.overhead_ns


@dataclass
class Outcome:
    compiled: bool = False
    compile_us: float = 0
    mask_us: list[float] = field(default_factory=list)
    accepted: list[bool] = field(default_factory=list)


def measure_schema(peer: Peer, schema: str, instances: list[list[int]]) -> Outcome:
    try:
        compile_ns = peer.compile_schema(schema)
    except ValueError:
        return Outcome()
    outcome = Outcome(compiled=True, compile_us=compile_ns / 1000)
    for tokens in instances:
        peer.reset_matcher()
        accepted = True
        for token in tokens:
            accepted, elapsed = peer.consume_token(token)
            outcome.mask_us.append(max(elapsed, 0) / 1000)
            if not accepted:
                break
        outcome.accepted.append(accepted)
    return outcome


def main(name: str, vocabulary: str, path: str, limit: str) -> None:
    tokenizer = llguidance.LLTokenizer(vocabulary, eos_token=END_TOKEN_ID)
    peer: Peer = XGrammar(tokenizer) if name == "xgrammar" else Guidance(tokenizer)
    with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as file:
        lines = [line for line in file if line.strip()]
    if int(limit):
        lines = lines[:: max(1, len(lines) // int(limit))]
    label = f"{name} {version(name)}"
    for index, line in enumerate(lines):
        record = json.loads(line)
        schema = json.dumps(record["schema"])
        tests = []
        for test in record.get("tests") or []:
            # A lone surrogate has no UTF-8 encoding, so it stays escaped.
            text = (
                json.dumps(test["data"], ensure_ascii=False)
                .encode(errors="backslashreplace")
                .decode()
            )
            tests.append(
                {
                    "valid": test["valid"],
                    "text": text,
                    "tokens": [*tokenizer.tokenize_str(text), END_TOKEN_ID],
                }
            )
        outcome = measure_schema(peer, schema, [test["tokens"] for test in tests])
        row = {
            "name": record.get("name", str(index)),
            "schema": schema,
            "tests": tests,
            "peer": label,
        }
        print(json.dumps(row | {"outcome": asdict(outcome)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
