"""Symmetric memory between NPUs, on aclshmem. Tested against a recording fake only: it has never run on a chip."""

import importlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kassay.plugin.devices import Shared, Team, UsageError, require_symmetry
from operator_api import ShmemConfig, ShmemEngine

_FINALIZERS = ("aclshmem_finalize", "aclshmem_finialize")
"""Older builds have only the misspelling."""
_LOOPBACK = "127.0.0.1"


class Pool:
    """One rank's share of the heap. Every method is collective."""

    def __init__(self, config: ShmemConfig, team: Team, synchronize: Callable[[], None]) -> None:
        self._config, self._team, self._synchronize = config, team, synchronize
        self._engine = ShmemEngine(config.engine).name
        try:
            self._library: Any = importlib.import_module("shmem")
        except (ImportError, OSError) as error:
            raise UsageError(
                f"SHMEM on an NPU needs the package cann-shmem, but `import shmem` fails: {error}"
            ) from None

    @contextmanager
    def opened(self) -> Iterator[None]:
        library = self._library
        finalizer = next((name for name in _FINALIZERS if hasattr(library, name)), None)
        if finalizer is None:
            raise UsageError(f"The module shmem has no {_FINALIZERS[0]}, so it is not that of cann-shmem.")
        attributes = self._attributes()
        self._agree("set_conf_store_tls", library.set_conf_store_tls(False, ""))
        with ExitStack() as stack:
            if not (code := library.aclshmem_init(attributes)):
                stack.callback(self._finalize, finalizer)
                stack.callback(self._synchronize)
            hint = " UDMA needs an Ascend 950 and a build of cann-shmem that has it." * (self._engine == "UDMA")
            self._agree(f"aclshmem_init of {self._config.local_mem_size} bytes with {self._engine}", code, hint)
            yield

    @contextmanager
    def allocated(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Iterator[Shared]:
        require_symmetry(self._team, shape, dtype)
        fresh = torch.empty(tuple(shape), dtype=dtype, device=device)
        if not fresh.numel():  # The library takes a request for no bytes for a failure.
            yield Shared(fresh, lambda: [fresh] * self._team.size)
            return
        # Its default is card 0, whatever card is current.
        tensor = self._library.aclshmem_create_tensor(list(shape), dtype=dtype, device_id=self._team.seat.local_rank)
        with ExitStack() as stack:
            stack.callback(self._library.aclshmem_free_tensor, tensor)
            stack.callback(self._synchronize)
            # The poison must be in place before any peer writes here.
            tensor.copy_(fresh)
            self._synchronize()
            self._team.barrier()
            yield Shared(tensor, partial(self._peers, tensor))

    def _attributes(self) -> Any:
        attributes = self._library.InitAttr()
        if (engine := getattr(self._library.OpEngineType, self._engine, None)) is None:
            raise UsageError(f"SHMEM asks for {self._engine}, which this build of cann-shmem lacks.")
        attributes.my_rank, attributes.n_ranks = self._team.rank, self._team.size
        attributes.local_mem_size = self._config.local_mem_size
        attributes.ip_port = self._team.gather(None if self._team.rank else self._meeting_place())[0]
        attributes.option_attr.data_op_engine_type = engine
        return attributes

    def _meeting_place(self) -> str:
        """A port that is free on rank 0's machine, so that two runs side by side never meet."""
        seat = self._team.seat
        name = _LOOPBACK if seat.local_size == seat.world_size else os.environ.get("MASTER_ADDR", socket.gethostname())
        with socket.socket() as probe:
            probe.bind((name, 0))
            return "tcp://{}:{}".format(*probe.getsockname())

    def _agree(self, call: str, code: int | None, hint: str = "") -> None:
        """A failure on one rank stops all."""
        for rank, each in enumerate(self._team.gather(int(code or 0))):
            if each:
                raise UsageError(f"{call} failed with code {each} on rank {rank}.{hint}")

    def _finalize(self, name: str) -> None:
        if code := getattr(self._library, name)():
            raise UsageError(f"{name} failed with code {code} on rank {self._team.rank}.")

    def _peers(self, tensor: Tensor) -> list[Tensor]:
        def on(rank: int) -> Tensor:
            if not (address := self._library.aclshmem_ptr(tensor.data_ptr(), rank)):
                raise RuntimeError(f"With {self._engine}, aclshmem gives no address for the memory of rank {rank}.")
            return self._library.construct_tensor_from_ptr(address, tuple(tensor.shape), tensor.dtype, tensor.device)

        return [tensor if rank == self._team.rank else on(rank) for rank in range(self._team.size)]
