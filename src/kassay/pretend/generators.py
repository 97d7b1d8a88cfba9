"""CUDA's random generators, whose whole state is a Philox seed and an offset.

Kernels that draw their own numbers read and advance that state. Torch's ops draw from a CPU generator that is seeded
from it, so their numbers repeat when a GPU's would, but are not a GPU's numbers.
"""

import hashlib
import secrets
import struct
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch import Tensor

from kassay.pretend import state
from kassay.pretend.mode import call
from kassay.pretend.patches import Patch, replacing
from kassay.pretend.placement import Place, mark
from kassay.pretend.transfers import Function, Handler, construct, runs_on_gpu

_STATE = struct.Struct("<Qq")
_DEFAULT_SEED = 67280421310721
_HostGenerator = torch._C.Generator
_HOST = torch.default_generator

_FACTORIES = ("rand", "randn", "randint", "randperm")
_SAMPLERS = (
    *("rand_like", "randn_like", "randint_like", "normal", "bernoulli", "multinomial", "poisson", "binomial"),
    *("uniform_", "normal_", "bernoulli_", "random_", "exponential_", "cauchy_", "geometric_", "log_normal_"),
    *("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "native_dropout", "gumbel_softmax"),
    *("kaiming_uniform_", "_standard_gamma", "_sample_dirichlet"),
)


class CudaGenerator(_HostGenerator):
    """A real CPU generator underneath, so that any op accepts it."""

    def __init__(self) -> None:
        self._seed: int | None = _DEFAULT_SEED
        self._offset = 0

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return state.CUDA

    def unseed(self) -> None:
        """Take the next state from the host's generator, so that a seed set before the pretence holds in it."""
        self._seed = None

    def initial_seed(self) -> int:
        if self._seed is None:
            with torch._C.DisableTorchFunction():
                self._seed, self._offset = _HOST.initial_seed(), 4 * int(torch.randint(2**28, (), device="cpu"))
        return self._seed

    def manual_seed(self, seed: int) -> Self:
        self._seed = int(seed) % 2**64
        return self.set_offset(0)

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).initial_seed()

    def get_offset(self) -> int:
        self.initial_seed()
        return self._offset

    def set_offset(self, offset: int) -> Self:
        if offset % 4:
            raise RuntimeError("offset must be a multiple of 4")
        self.initial_seed()
        self._offset = int(offset)
        _HostGenerator.manual_seed(self, self._host_seed())
        return self

    def get_state(self) -> Tensor:
        with torch._C.DisableTorchFunction():
            packed = torch.tensor(list(self._packed()), dtype=torch.uint8, device="cpu")
            mark(packed, Place.HOST)
        return packed

    def set_state(self, new_state: Tensor) -> Self:
        if new_state.dtype is not torch.uint8 or new_state.numel() != _STATE.size:
            raise RuntimeError("RNG state is wrong size")
        self._seed, offset = _STATE.unpack(bytes(new_state.tolist()))
        return self.set_offset(offset)

    def clone_state(self) -> "CudaGenerator":
        return CudaGenerator().set_state(self.get_state())

    def _packed(self) -> bytes:
        return _STATE.pack(self.initial_seed(), self._offset)

    def _host_seed(self) -> int:
        return int.from_bytes(hashlib.blake2b(self._packed(), digest_size=8).digest())

    def advance(self) -> int:
        """Move on for one op, and give the seed of that op's numbers."""
        self.set_offset(self.get_offset() + 4)
        return self._host_seed()


DEFAULT = CudaGenerator()


class _EitherGenerator(type(_HostGenerator)):  # type: ignore[misc]
    def __call__(cls, device: Any = "cpu") -> torch.Generator:
        return CudaGenerator().set_offset(0) if state.OPEN and state.is_gpu(device) else _HostGenerator(device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_EitherGenerator):
    """Stands in for `torch.Generator`."""


def _drawing(make: Handler) -> Handler:
    def draw(func: Function, /, *args: Any, **kwargs: Any) -> Any:
        generator = kwargs.get("generator")
        if isinstance(generator, CudaGenerator):
            generator.advance()
        if generator is not None or not runs_on_gpu(args, kwargs):
            return make(func, *args, **kwargs)
        seed = DEFAULT.advance()
        host_state = _HOST.get_state()
        _HOST.manual_seed(seed)
        try:
            return make(func, *args, **kwargs)
        finally:
            _HOST.set_state(host_state)

    return draw


def handlers() -> dict[object, Handler]:
    owners = (torch, Tensor, torch.nn.functional, torch.nn.init)
    samplers = [getattr(owner, name) for owner in owners for name in _SAMPLERS if hasattr(owner, name)]
    factories = [getattr(torch, name) for name in _FACTORIES]
    return dict.fromkeys(samplers, _drawing(call)) | dict.fromkeys(factories, _drawing(construct))


class _Generators(tuple[CudaGenerator, ...]):
    """Every card's ordinal stands for the one GPU."""

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(0 if isinstance(index, int) and state.is_gpu(max(index, 0)) else index)


def _at_once(action: Callable[[], None], **kwargs: object) -> None:
    action()


def patches() -> Iterator[Patch]:
    yield Patch(torch, "Generator", Generator)
    yield Patch(torch.cuda, "default_generators", _Generators((DEFAULT,)))
    # torch.cuda's seeding functions are written over these two. Only its `random` module may skip the real start-up.
    yield from replacing(torch.cuda.random, {"_lazy_call": _at_once, "_lazy_init": lambda: None})
