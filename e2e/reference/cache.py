"""Print a model file through huggingface_hub, and validate the cache.

Usage: cache.py CACHE REPOSITORY FILE OFFLINE, where OFFLINE is 0 or 1
"""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download, scan_cache_dir


def main() -> None:
    """Raise the first warning that the library reports for the cache."""
    cache, repository, name, offline = sys.argv[1:]
    path = hf_hub_download(
        repository, name, cache_dir=cache, local_files_only=offline == "1"
    )
    for warning in scan_cache_dir(cache).warnings:
        raise warning
    sys.stdout.buffer.write(Path(path).read_bytes())


if __name__ == "__main__":
    main()
