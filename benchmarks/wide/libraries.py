"""A workload as a call in each library. A peer's operands and results are its own arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import gorg
from benchmarks.calls import import_jax
from benchmarks.wide.workload import Workload

Call = Callable[[], Any]


def jitted(workload: Workload) -> Any:
    def function(*operands: Any) -> Any:
        return workload.function(np, *operands)

    if workload.differentiated:
        return gorg.jit(gorg.grad(function, workload.differentiated))
    return gorg.jit(function)


def in_gorg(workload: Workload, operands: Sequence[np.ndarray]) -> Call:
    return partial(jitted(workload), *operands)


def in_numpy(workload: Workload, operands: Sequence[np.ndarray]) -> Call | None:
    if workload.differentiated or not workload.is_numpy:
        return None
    return partial(workload.function, np, *operands)


def in_jax(workload: Workload, operands: Sequence[np.ndarray]) -> Call:
    jax = import_jax()
    jax.config.update("jax_enable_x64", True)
    function = partial(workload.jax, jax) if workload.jax else partial(workload.function, jax.numpy)
    if workload.differentiated:
        function = jax.grad(function, workload.differentiated)
    compiled = jax.jit(function)
    own = jax.device_put(list(operands))
    return lambda: jax.block_until_ready(compiled(*own))


def in_torch(workload: Workload, operands: Sequence[np.ndarray]) -> Call | None:
    if workload.torch is None:
        return None
    import torch

    own = [torch.from_numpy(x) for x in operands]
    if workload.channels_last:
        own = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in own]
    call = partial(workload.torch, torch, *own)
    if not workload.differentiated:
        return torch.inference_mode()(call)
    wanted = [own[position].requires_grad_() for position in workload.differentiated]
    return lambda: torch.autograd.grad(call(), wanted)


PEERS = {"jax": in_jax, "numpy": in_numpy, "torch": in_torch}
