"""The platform that vLLM gets on a CPU under TUTTI_REPLACE_GLOO."""

from __future__ import annotations

from pkgutil import resolve_name

from vllm.platforms import cpu_platform_plugin

from _tutti_plugin.gloo import VLLM_COMMUNICATOR

# vLLM has more than one for CPUs.
_CpuPlatform = resolve_name(cpu_platform_plugin())


class TuttiPlatform(_CpuPlatform):  # type: ignore[misc,valid-type]
    """Its groups go on asking for Gloo, since vLLM treats any other backend as a device's."""

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return VLLM_COMMUNICATOR
