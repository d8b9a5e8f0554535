"""An accelerator that computes on the CPU, but refuses what CUDA refuses and counts its waits.

It borrows torch's "lazy" device type, which nothing else here uses. A PrivateUse1 backend would
become the accelerator of the whole process, and a dispatch mode would miss other threads.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
DEVICE = torch.device("lazy", 0)

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_TAKE_HOST_SCALARS = {aten.fill_, aten.masked_fill, aten.masked_fill_, *_INDEXING}
# The host must read these results, their size or their error code before it can go on.
_WAITING = {
    aten._local_scalar_dense,
    aten.equal,
    aten.nonzero,
    aten.masked_select,
    aten.bincount,
    aten._unique2,
    aten.unique_dim,
    aten.unique_consecutive,
    aten.repeat_interleave,
    aten._linalg_check_errors,
    aten._linalg_eigh,
    aten._linalg_svd,
}


@dataclass
class Watch:
    """What the device has been asked to do, and whether it has float64, which MPS lacks."""

    float64: bool = True
    waits: list = field(default_factory=list)  # a name for each synchronisation with the host
    largest: int = 0  # the cells of the largest tensor


_watches = []


@contextmanager
def watching(float64=True):
    _watches.append(Watch(float64))
    try:
        yield _watches[-1]
    finally:
        _watches.pop()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        for watch in _watches:
            if held.dtype == torch.float64 and not watch.float64:
                raise TypeError("The simulated device does not support float64.")
            watch.largest = max(watch.largest, held.numel())
        # A view of an ordinary tensor stays ordinary in inference mode.
        with torch.inference_mode(held.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls,
                held.shape,
                held.stride(),
                held.storage_offset(),
                dtype=held.dtype,
                device=DEVICE,
            )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op.has_kernel_for_dispatch_key(_COMPOSITE):  # inference mode leaves these whole
            return op._op_dk(_COMPOSITE, *args, **kwargs or {})
        return _run(op, *args, **kwargs or {})

    def __repr__(self):
        return f"DeviceTensor({self.held})"

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()


def _run(op, /, *args, **kwargs):
    given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    target = kwargs.get("device") or DEVICE
    if _needs_the_host(op, args, given, target):
        for watch in _watches:
            watch.waits.append(op.__name__)
    args, kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.held, (args, kwargs))
    if kwargs.get("device"):
        kwargs["device"] = torch.device("cpu")
    if op.is_view:
        with torch.inference_mode(given[0].is_inference()):
            result = op(*args, **kwargs)
    else:
        result = op(*args, **kwargs)
    if target.type == "cpu":
        return result
    written = {id(getattr(t, "held", t)): t for t in given} if op._schema.is_mutable else {}

    def wrap(held):
        if id(held) not in written:
            return DeviceTensor(held)
        tensor = written[id(held)]
        if tensor.shape != held.shape:  # as after squeeze_
            with torch._C._PreserveDispatchKeyGuard(), torch._C._DisableTorchDispatch():
                torch._C._set_meta_in_tls_dispatch_include(True)
                tensor.as_strided_(held.shape, held.stride(), held.storage_offset())
        return tensor

    return tree_map_only(torch.Tensor, wrap, result)


def _needs_the_host(op, args, given, target):
    """Refuse the mixtures of devices that CUDA refuses, and return whether CUDA would wait."""
    name, on_host = op.overloadpacket, [t for t in given if t.is_cpu]
    if name is aten._to_copy:
        return args[0].is_cpu != (target.type == "cpu")
    if name is aten.copy_:
        return args[0].is_cpu or (args[1].is_cpu and args[1].ndim > 0)
    waits = name in _WAITING
    if name in _INDEXING and not args[0].is_cpu:
        indices = [index for index in args[1] if index is not None]
        waits = any(index.is_cpu or index.dtype == torch.bool for index in indices)
        on_host = [t for t in on_host if not any(t is index for index in indices)]
    writes_to_host = op._schema.is_mutable and given[0].is_cpu
    if (torch.Tag.pointwise in op.tags or name in _TAKE_HOST_SCALARS) and not writes_to_host:
        on_host = [t for t in on_host if t.ndim]
    if on_host:
        raise RuntimeError(f"Expected all tensors to be on the same device in {op}, but found cpu.")
    return waits


# These make a device tensor from none, so torch looks for them under the device's own key.
_library = torch.library.Library("aten", "IMPL")
for _op in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.eye.default,
    aten.linspace.default,
    aten.scalar_tensor.default,
    aten._to_copy.default,
    aten.copy_.default,
):
    _library.impl(_op, lambda *args, _op=_op, **kwargs: _run(_op, *args, **kwargs), "Lazy")
