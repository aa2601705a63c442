"""A vLLM CPU platform that needs no compiled extension."""

from typing import TYPE_CHECKING

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

if TYPE_CHECKING:
    from vllm.config import VllmConfig


class PortablePlatform(CpuPlatform):
    @classmethod
    def get_cpu_architecture(cls) -> CpuArchEnum:
        """Select the model runner that does not use Triton."""
        return CpuArchEnum.OTHER

    @classmethod
    def import_kernels(cls) -> None:
        """Import nothing, since portable_worker installs the kernels."""

    @classmethod
    def check_and_update_config(cls, vllm_config: VllmConfig) -> None:
        super().check_and_update_config(vllm_config)
        vllm_config.parallel_config.worker_cls = "portable_worker.CPUWorker"
        vllm_config.parallel_config.distributed_executor_backend = "uni"
