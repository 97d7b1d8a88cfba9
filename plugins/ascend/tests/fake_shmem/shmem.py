"""A fake of cann-shmem's Python module, on the host. It records its calls, also in a file beside an operator file."""

import json
import os
import sys
from types import SimpleNamespace

import torch

CALLS, CODES, _SIZES = [], {}, {}
OpEngineType = SimpleNamespace(MTE=1, SDMA=2, ROCE=4, UDMA=8)


def record(*call):
    CALLS.append(list(call))
    if os.path.basename(sys.argv[0]) == "op.py":
        with open(f"{sys.argv[0]}.{os.getpid()}.calls", "a") as file:
            print(json.dumps(call), file=file)
    return CODES.get(call[0], 0)


class InitAttr:
    __slots__ = ("ip_port", "local_mem_size", "my_rank", "n_ranks", "option_attr")

    def __init__(self):
        self.option_attr = SimpleNamespace()


def set_conf_store_tls(enable, details):
    return record("tls", enable, details)


def aclshmem_init(given):
    _SIZES["room"], engine = given.local_mem_size, given.option_attr.data_op_engine_type
    return record("init", given.my_rank, given.n_ranks, given.local_mem_size, engine, given.ip_port)


def aclshmem_create_tensor(shape, dtype=torch.float32, device_id=0):
    tensor = torch.zeros(shape, dtype=dtype)
    if not 0 < tensor.nbytes <= _SIZES["room"]:
        raise MemoryError("the fake's heap is full")
    _SIZES["room"] -= tensor.nbytes
    record("create", shape, str(dtype), device_id)
    return tensor


def aclshmem_free_tensor(tensor):
    _SIZES["room"] += tensor.nbytes
    record("free", tensor.data_ptr())


def aclshmem_finalize():
    return record("finalize")
