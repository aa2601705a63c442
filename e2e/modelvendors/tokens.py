"""Tokenize texts with Hugging Face's tokenizers.

Usage: tokens.py TOKENIZER_JSON < texts.json > ids.json
"""

import json
import sys

from tokenizers import Tokenizer


def main() -> None:
    """Print the ids of each text in the JSON list on standard input."""
    tokenizer = Tokenizer.from_file(sys.argv[1])
    texts: list[str] = json.load(sys.stdin)
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
    sys.stdout.write(json.dumps(ids))


if __name__ == "__main__":
    main()
