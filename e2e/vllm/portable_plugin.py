"""The entry point of a platform plugin that runs PyPI's vLLM wheel on a CPU.

The wheel has the CPU platform's Python code but not its C++ kernels, which
portable_worker supplies. vLLM finds the plugin through the .dist-info directory
when this directory is on PYTHONPATH.
"""


def get_platform_name() -> str:
    """Return the class name. Importing the class here would be circular."""
    return "portable_platform.PortablePlatform"
