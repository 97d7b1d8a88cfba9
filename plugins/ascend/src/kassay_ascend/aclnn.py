"""Run one of CANN's own operators as a step."""

import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import byref, c_int32, c_int64, c_uint64, c_void_p

from kassay_ascend.acl import Card
from kassay_ascend.request import DTYPES, Request

_FORMAT_ND = 2
_CODE = "aclnn_failed"


def works_in_place(request: Request) -> bool:
    """Then the output's memory must start as a copy of the first input."""
    return request.aclnn_op.startswith("MaskedFill")


def aclnn_launcher(
    card: Card, request: Request, inputs: Sequence[int], outputs: Sequence[int], stack: ExitStack
) -> Callable[[], None]:
    """A function that launches the op and waits for it."""
    acl, name = card.acl, f"aclnn{'Inplace' * works_in_place(request)}{request.aclnn_op}"
    operands = _operands(card, request, inputs, outputs[0], stack)
    acl.function(query := f"{name}GetWorkspaceSize", c_int32, *[c_void_p] * (len(operands) + 2))
    acl.function(name, c_int32, c_void_p, c_uint64, c_void_p, c_void_p)

    def launch() -> None:
        size, executor = c_uint64(0), c_void_p()  # An executor serves for one launch.
        acl.call(query, *operands, byref(size), byref(executor), code=_CODE)
        with ExitStack() as own:
            workspace = card.allocate(size.value, own)
            card.finish(lambda: acl.call(name, workspace, size, executor, card.stream, code=_CODE))

    return launch


def _operands(card: Card, request: Request, inputs: Sequence[int], output: int, stack: ExitStack) -> list[int]:
    acl, result = card.acl, request.output_specs[0]

    def tensor(address: int, dtype: str, shape: Sequence[int]) -> int:
        rank = len(shape)
        sizes = (c_int64 * rank)(*shape)
        strides = (c_int64 * rank)(*(math.prod(shape[axis + 1 :]) for axis in range(rank)))
        arguments = (sizes, rank, DTYPES[dtype][0], strides, 0, _FORMAT_ND, sizes, rank, address)
        made = acl.create("aclCreateTensor", *arguments, code=_CODE)
        acl.release_later(stack, "aclDestroyTensor", made)
        return made

    if not works_in_place(request):
        given = [tensor(address, x.dtype, x.shape) for address, x in zip(inputs, request.tensor_specs, strict=True)]
        return [*given, tensor(output, "bool", result.shape)]
    _, mask, value = request.input_tensors
    operands = [tensor(output, result.dtype, result.shape), tensor(inputs[1], "bool", mask.shape)]
    # Either way, only the first element of the value counts.
    if request.aclnn_op == "MaskedFillTensor":
        return [*operands, tensor(inputs[2], value.dtype, ())]
    number, size = DTYPES[value.dtype]
    first = ctypes.create_string_buffer(value.file.read_bytes()[:size], 8)
    stack.callback(lambda: first)  # It must outlive the scalar.
    scalar = acl.create("aclCreateScalar", first, number, code=_CODE)
    acl.release_later(stack, "aclDestroyScalar", scalar)
    return [*operands, scalar]
