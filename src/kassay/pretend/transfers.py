"""The tensor methods and factories that ask for a device, or answer with one."""

from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device
from torch import Tensor

from kassay.pretend import state
from kassay.pretend.placement import Place, joint_place, mark, place_of, says_cuda
from kassay.pretend.state import CPU, CUDA, is_gpu
from kassay.pretend.streams import wait_for_stream
from kassay.tracing.modes import tensors_in

Function = Callable[..., Any]
Handler = Callable[..., Any]
"""Called in place of a torch function, with that function and then its arguments."""


def named_place(device: object) -> Place | None:
    """None for a device that is neither the GPU nor the host, such as meta."""
    if is_gpu(device):
        return Place.GPU
    return Place.HOST if str(device).startswith("cpu") else None


def runs_on_gpu(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call of a torch function with these arguments is work for the GPU."""
    if kwargs.get("device") is not None:
        return is_gpu(kwargs["device"])
    if tensors := tensors_in((*args, *kwargs.values())):
        return any(map(says_cuda, tensors))
    return is_gpu(torch.utils._device.CURRENT_DEVICE)


def create(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that takes `device=` or `pin_memory=`."""
    device, pinned = kwargs.get("device"), kwargs.pop("pin_memory", False)
    if device is not None:
        place = named_place(device)
        if place is None:
            return func(*args, **kwargs)
        kwargs["device"] = CPU
    else:
        place = joint_place(args)
    if pinned:
        place = Place.PINNED
    result = func(*args, **kwargs)
    if kwargs.get("out") is None:
        mark(result, Place.UNSTATED if place is None else place)
    return result


def construct(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a factory that heeds the default device."""
    if kwargs.get("device") is None:
        kwargs["device"] = torch.utils._device.CURRENT_DEVICE
    return create(func, *args, **kwargs)


def _adopt(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    """`as_tensor` and `asarray` share memory with their argument, except across a transfer."""
    if len(args) == 3:
        kwargs["dtype"], kwargs["device"] = args[1:]
        args = args[:1]
    device = kwargs.pop("device", None)
    if device is None:
        device = torch.utils._device.CURRENT_DEVICE
    tensor = create(func, *args, **kwargs)
    return tensor if device is None else _to(Tensor.to, tensor, device)


def _to(func: Function, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    wanted = kwargs.get("device")
    if wanted is None:
        wanted = args[0] if args else kwargs.get("other", kwargs.get("tensor"))
    place: Place | None = None
    if isinstance(wanted, Tensor):
        if wanted.is_cpu:
            place = Place.GPU if says_cuda(wanted) else Place.HOST
            wanted = state.SHOWN
    elif isinstance(wanted, str | int | torch.device) and (place := named_place(wanted)) is not None:
        if kwargs.get("device") is not None:
            kwargs["device"] = CPU
        else:
            args = (CPU, *args[1:])
    result = func(tensor, *args, **kwargs)
    origin = place_of(tensor)
    # A tensor with no stated device that goes to another tensor's `.device` is there already, if both say cuda.
    if place is None or (place is Place.GPU and wanted is state.SHOWN and says_cuda(tensor)):
        mark(result, Place.HOST if origin is Place.PINNED else origin)
        return result
    crosses = origin is not Place.GPU if place is Place.GPU else says_cuda(tensor)
    return _arrive(result.clone() if crosses and result is tensor else result, place, crosses=crosses)


def _arrive(copy: Tensor, place: Place, *, crosses: bool) -> Tensor:
    mark(copy, place)
    if crosses and place is not Place.GPU:
        wait_for_stream()
    if crosses and place is not Place.GPU and copy.grad_fn is not None:
        copy.grad_fn.register_hook(_send_gradient_back)
    return copy


def _send_gradient_back(gradients: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
    with torch._C.DisableTorchFunction():
        return tuple(None if gradient is None else gradient.clone() for gradient in gradients)


def _cuda(_: Function, tensor: Tensor, /, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Tensor:
    if device is not None and not is_gpu(device):
        raise RuntimeError("Invalid device, must be cuda device")
    return _to(Tensor.to, tensor, "cuda", **kwargs)


def _cpu(_: Function, tensor: Tensor, /, **kwargs: Any) -> Tensor:
    return _to(Tensor.to, tensor, "cpu", **kwargs)


def _pin(_: Function, tensor: Tensor, /, device: object = None) -> Tensor:
    return tensor if place_of(tensor) is Place.PINNED else _arrive(tensor.clone(), Place.PINNED, crosses=False)


def _type(func: Function, tensor: Tensor, /, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """`Tensor.type`, where the old names such as "torch.cuda.FloatTensor" hold a device."""
    if dtype is None:
        name = func(tensor)
        return name.replace("torch.", "torch.cuda.") if tensor.is_cpu and says_cuda(tensor) else name
    if isinstance(dtype, torch.dtype):
        return _to(Tensor.to, tensor, dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    converted = func(tensor, name.replace(".cuda.", "."))
    mark(converted, place_of(tensor))
    return _to(Tensor.to, converted, "cuda" if ".cuda." in name else "cpu")


def _numpy(func: Function, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    return func(tensor.clone() if kwargs.get("force") and says_cuda(tensor) else tensor, *args, **kwargs)


def _to_list(func: Function, tensor: Tensor, /) -> Any:
    wait_for_stream()
    return func(tensor)


def _deep_copy(func: Function, tensor: Tensor, /, *args: Any) -> Tensor:
    return _arrive(func(tensor, *args), place_of(tensor), crosses=False)


def _spell_out_index(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A bare index means the accelerator, which a CPU build of torch lacks. So it may the name that is shown."""

    def spelled(device: object) -> object:
        if type(device) is int:
            return f"cuda:{device}"
        is_shown = isinstance(device, str) and str(device).partition(":")[0] == state.SHOWN.type
        return str(device).replace(state.SHOWN.type, "cuda") if is_shown else device

    kwargs |= {name: spelled(kwargs[name]) for name in ("device", "type") if name in kwargs}
    return func(*map(spelled, args[:1]), *args[1:], **kwargs)


def _make_device(func: Function, /, *args: Any, **kwargs: Any) -> Any:
    """What is asked for as cuda stays a real device, since torch's own code hands those to C++."""
    device = _spell_out_index(func, *args, **kwargs)
    if state.SHOWN is CUDA or device.type != "cuda" or any("cuda" in str(each) for each in (*args, *kwargs.values())):
        return device
    return type(state.SHOWN)(str(device).replace("cuda", state.SHOWN.type))


def _repr(func: Function, tensor: Tensor, /, **kwargs: Any) -> str:
    text = func(tensor, **kwargs)
    if not (tensor.is_cpu and state.OPEN[-1].literal and says_cuda(tensor)):
        return text
    suffixes = [text.find(f", {name}=") for name in ("size", "dtype", "grad_fn", "requires_grad")]
    end = min((index for index in suffixes if index >= 0), default=len(text) - 1)
    return f"{text[:end]}, device='{state.SHOWN}'{text[end:]}"


def _answer(on_gpu: Callable[[], object]) -> Handler:
    return lambda func, tensor: on_gpu() if tensor.is_cpu and says_cuda(tensor) else func(tensor)


def handlers() -> dict[object, Handler]:
    tensor: Any = Tensor
    return {
        **dict.fromkeys(torch.utils._device._device_constructors(), construct),
        torch.as_tensor: _adopt,
        torch.asarray: _adopt,
        torch.device: _make_device,
        torch._C._nn._parse_to: _spell_out_index,
        torch.get_device: _answer(lambda: 0),
        tensor.get_device: _answer(lambda: 0),
        tensor.device.__get__: _answer(lambda: state.SHOWN),
        tensor.is_cuda.__get__: _answer(lambda: state.SHOWN is CUDA),
        tensor.is_cpu.__get__: _answer(lambda: False),
        tensor.to: _to,
        tensor.type_as: lambda _, tensor, other: _to(Tensor.to, tensor, other),
        tensor.type: _type,
        tensor.cuda: _cuda,
        tensor.cpu: _cpu,
        tensor.numpy: _numpy,
        tensor.tolist: _to_list,
        tensor.pin_memory: _pin,
        tensor.is_pinned: lambda _, tensor, device=None: place_of(tensor) is Place.PINNED,
        tensor.__deepcopy__: _deep_copy,
        tensor.__repr__: _repr,
    }
