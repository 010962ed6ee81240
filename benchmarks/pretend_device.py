"""A stand-in for a GPU, which shows what mapping would ask of one.

Within `PretendDevice()`, tensors can be put on "cuda". They stay in the host's memory with a tag,
and an operation that mixes them with other tensors fails as it would on a GPU. Transfers, syncs and
launches are counted. Kernels, the sweep and the rasterizer are computed by their CPU versions.
"""

import contextlib
import time
import traceback
from collections import Counter
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from objectsplat_ros import device as choosing
from objectsplat_ros.core.kernels import Kernel, as_argument
from objectsplat_ros.depth import backbone, sweep, sweep_cpu
from objectsplat_ros.objectgs import owl, sam, siglip
from objectsplat_ros.splat import cpu, cuda

CUDA = torch.device("cuda", 0)
# What `render_cuda` launches in a forward pass, and again in a backward pass, and how often
# each waits for the device. test/gpu holds both to the code.
RENDER_LAUNCHES, RENDER_SYNCS = 160, (1, 2)

_T = torch.Tensor
# Their result's size or value has to reach the host before it can go on.
_SYNCING = {
    *("_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal", "is_nonzero"),
    *("_unique2", "unique_dim", "unique_consecutive", "repeat_interleave", "_linalg_check_errors"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)


def _tagged(tensor):
    tensor.untyped_storage().on_device = True
    return tensor


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, _T)]


def tag_all(values):
    for tensor in _tensors(values):
        _tagged(tensor)
    return values


def _is_cuda(device):
    return device is not None and torch.device(device).type == "cuda"


class PretendDevice(contextlib.ExitStack):
    """`counts` holds bytes `up` and `down`, `syncs`, torch's `launches`, and our own `kernels`.

    `device_s` is the CPU time of the work that a GPU would do, and of this bookkeeping.
    """

    def __init__(self, trace=False):
        super().__init__()
        self.counts, self.device_s = Counter(), 0.0
        self.kernels = {}  # each that was launched, with one set of arguments for each signature
        self.sync_places = Counter() if trace else None
        self.device_call = False  # tensors that are made now are on the device
        self.hidden = False  # a CPU version is at work, which sees plain tensors

    def __enter__(self):
        super().__enter__()
        cpu_dtype = sam.model_dtype(torch.device("cpu"))
        patches = (
            (Kernel, "__call__", lambda kernel, *arguments: self._launch(kernel, arguments)),
            (cuda, "render_cuda", self._render),
            (cpu._Rasterize, "backward", self._hiding(cpu._Rasterize.backward)),
            (choosing, "_require_gpu", lambda: None),
            (torch.cuda, "is_available", lambda: True),
            # A GPU's float16 would take a CPU minutes.
            *(
                (module, "model_dtype", lambda _: cpu_dtype)
                for module in (backbone, owl, sam, siglip)
            ),
        )
        for patch in patches:
            self.enter_context(mock.patch.object(*patch))
        self.enter_context(_Operations(self))
        self.enter_context(_Calls(self))
        return self

    def sync(self, down=0):
        self.counts.update(syncs=1, down=down)
        if self.sync_places is not None:
            ours = [
                each for each in traceback.extract_stack() if "objectsplat_ros" in each.filename
            ]
            place = next((each for each in reversed(ours) if "transfer" not in each.filename), None)
            self.sync_places[place and f"{place.filename.rpartition('/')[2]}:{place.name}"] += 1

    @contextlib.contextmanager
    def computing(self):
        """Run on the CPU what a GPU would do."""
        started_s, before_s, was_hidden = time.thread_time(), self.device_s, self.hidden
        self.hidden = True
        try:
            yield
        finally:
            self.hidden, self.device_s = was_hidden, before_s + time.thread_time() - started_s

    def _launch(self, kernel, arguments):
        with self.computing():
            tensors = _tensors(arguments)
            places = set(map(is_on_device, tensors))
            if len(places) > 1:
                raise RuntimeError(f"{kernel.body.__name__} got tensors of two devices")
            if places == {True}:
                if any(tensor.requires_grad for tensor in tensors):
                    raise RuntimeError(f"{kernel.body.__name__} got a tensor that needs gradients")
                self.counts["kernels"] += 1
                layouts = tuple((each.dtype, each.is_contiguous()) for each in tensors)
                self.kernels.setdefault(kernel, {}).setdefault(layouts, arguments)
            if kernel is sweep.plane_costs:
                sweep_cpu.plane_costs(*arguments)
            else:
                kernel.on_cpu(*map(as_argument, arguments))

    def _render(self, surfels, camera, camera_from_world, extra):
        with self.computing():
            if not all(map(is_on_device, (*vars(surfels).values(), extra))):
                raise RuntimeError("the rasterizer got tensors of two devices")
            rendering = cpu.render_cpu(surfels, camera, camera_from_world, extra)
            _tagged(rendering.color)  # all are views of one image
        self.counts["launches"] += RENDER_LAUNCHES
        for _ in range(RENDER_SYNCS[0]):
            self.sync()
        return rendering

    def _hiding(self, backward):
        def hidden(context, gradient):
            with self.computing():
                gradients = backward(context, gradient)
                if is_on_device(gradient):
                    self.counts["launches"] += RENDER_LAUNCHES
                    tag_all(gradients)
                    self.counts["syncs"] += RENDER_SYNCS[1]
            return gradients

        return staticmethod(hidden)


class _Calls(TorchFunctionMode):
    """Python's view: where a tensor is, moving it, and making one there."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        device, kwargs = self._device, dict(kwargs or {})
        if device.hidden:
            return function(*args, **kwargs)
        started_s, before_s = time.thread_time(), device.device_s
        on_device = any(map(is_on_device, _tensors(args, kwargs)))
        if _is_cuda(kwargs.get("device")) and function is not _T.to:
            on_device, kwargs["device"] = True, "cpu"
        if function in (_T.to, _T.cpu, _T.cuda):
            result = self._move(function, args, kwargs)
        elif on_device and function not in (torch._C._nn._parse_to,):
            result = self._call(function, args, kwargs)
        else:
            device.device_s += time.thread_time() - started_s
            return function(*args, **kwargs)
        device.device_s = before_s + time.thread_time() - started_s
        return result

    def _call(self, function, args, kwargs):
        device, name = self._device, getattr(function, "__name__", "")
        if name == "__get__" and (asked := function.__self__.__name__) in ("device", "is_cuda"):
            return CUDA if asked == "device" else True
        if function in (_T.numpy, _T.__array__) and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if function in (_T.numpy, _T.tolist):
            device.sync(down=args[0].nbytes)
        was, device.device_call = device.device_call, True
        try:
            result = function(*args, **kwargs)
        finally:
            device.device_call = was
        if function in (torch.tensor, torch.as_tensor, _T.new_tensor) and not torch.is_tensor(
            args[-1]
        ):
            device.counts["up"] += _tagged(result).nbytes
            device.sync()
        return result

    def _move(self, function, args, kwargs):
        device, (tensor, *rest) = self._device, args
        if function is not _T.to:
            target, dtype, non_blocking = "cpu" if function is _T.cpu else CUDA, None, False
        elif rest and torch.is_tensor(rest[0]):
            target, dtype, non_blocking = (
                CUDA if is_on_device(rest[0]) else "cpu",
                rest[0].dtype,
                False,
            )
        else:
            given = {key: value for key, value in kwargs.items() if key != "copy"}
            target, dtype, non_blocking, _ = torch._C._nn._parse_to(*rest, **given)
        if target is None or _is_cuda(target) == is_on_device(tensor):
            return tensor.to(dtype or tensor.dtype, copy=kwargs.get("copy", False))
        with device.computing():
            result = tensor.to(dtype or tensor.dtype, copy=True)
        if not _is_cuda(target):
            device.sync(down=result.nbytes)
            return result
        device.counts["up"] += _tagged(result).nbytes
        if not non_blocking:
            device.sync()
        return result


class _Operations(TorchDispatchMode):
    """Every operation, those of backward passes too."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        device, kwargs = self._device, dict(kwargs or {})
        if device.hidden:
            return operation(*args, **kwargs)
        name, inputs = operation.overloadpacket.__name__, _tensors(args, kwargs)
        on_host = [tensor for tensor in inputs if not is_on_device(tensor)]
        if len(on_host) == len(inputs) and (inputs or not device.device_call):
            return operation(*args, **kwargs)
        for tensor in on_host:
            self._check_crossing(name, args, tensor)
        if name in _SYNCING or self._selects_by_mask(name, args):
            device.sync()
        if _is_cuda(kwargs.get("device")):
            kwargs["device"] = torch.device("cpu")
        result = operation(*args, **kwargs)
        device.counts["launches"] += not (operation.is_view or "empty" in name)
        if name != "copy_":
            tag_all(result)
        return result

    def _check_crossing(self, name, args, tensor):
        """A single number may mix, and so may a copy and an index, which cost a transfer."""
        if name == "copy_" and tensor is args[0]:
            self._device.sync(down=tensor.nbytes)
        elif tensor.ndim == 0 and not (name.endswith("_") and tensor is args[0]):
            pass
        elif name == "copy_" or (name in _INDEXING and any(tensor is each for each in args[1])):
            self._device.counts["up"] += tensor.nbytes
            self._device.sync()
        else:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")

    def _selects_by_mask(self, name, args):
        return name in _INDEXING and any(each.dtype == torch.bool for each in _tensors(args[1]))
