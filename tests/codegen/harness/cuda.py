"""Run generated code on the CPU as if on CUDA, and fail on what CUDA would refuse.

The code takes its branches for a GPU. Each call is held to torch's own records: the dispatcher's
CUDA kernels, and the dtypes that torch's tests list for each device.
"""

from functools import cache

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from tests.codegen.harness.pytorch import arguments_of, as_tuple, import_bundle, to_numpy

# What a tensor gives as its device. Tensors can be made on it, and it isn't equal to "cpu".
DEVICE = torch.device("cpu", 1)
# These take indices or lengths from the host.
_MIXING = {"__getitem__", "__setitem__", "index_put", "_pack_padded_sequence", "lstm", "gru"}
_MIXING |= {"_pad_packed_sequence", "rnn_tanh", "rnn_relu"}
# torch itself picks these for attention and LSTMs, and others on a GPU.
_PICKED_BY_TORCH = {"aten::_scaled_dot_product_flash_attention_for_cpu", "aten::mkldnn_rnn_layer"}


class NotOnCuda(Exception):
    pass


@cache
def integers_that_cuda_lacks():
    """By the function's name. For floats the list depends on the GPU that is found."""
    from torch.testing._internal.common_methods_invocations import op_db

    lacking = {}
    for info in op_db:
        dtypes = set(info.supported_dtypes("cpu")) - set(info.supported_dtypes("cuda"))
        whole = {dtype for dtype in dtypes if not (dtype.is_floating_point or dtype.is_complex)}
        lacking.setdefault(info.name.rpartition(".")[2], set()).update(whole)
    return lacking


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _is_inverted(x, divisor):
    return x.dtype == torch.float32 and isinstance(divisor, int | float)


def _times_reciprocal(x, number):
    """How torch's CUDA kernel divides by a number."""
    return x * torch.tensor(number, dtype=x.dtype).reciprocal()


class _Kernels(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
        # A build for the CPU alone registers none.
        is_checked = torch.version.cuda and operator.name() not in _PICKED_BY_TORCH
        if is_checked and not has_kernel(operator.name(), "CUDA"):
            raise NotOnCuda(f"{operator.name()} has no CUDA kernel")
        return operator(*args, **kwargs or {})


class _Placement(TorchFunctionMode):
    """Keeps which tensors would be on the GPU."""

    def __init__(self, tensors):
        super().__init__()
        self.on_device = WeakIdKeyDictionary()
        self._place(tensors)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        given = _tensors((args, kwargs))
        here = [tensor for tensor in given if tensor in self.on_device]
        if here and name == "__get__":
            pretended = {"is_cpu": False, "is_cuda": True, "device": DEVICE}
            if (attribute := getattr(function.__self__, "__name__", None)) in pretended:
                return pretended[attribute]
        if here:
            self._check(name, given)
        if here and name in ("div", "__truediv__") and not kwargs and _is_inverted(*args):
            result = _times_reciprocal(*args)
        else:
            result = function(*args, **kwargs)
        named = kwargs.get("device", args[1] if name == "to" and len(args) > 1 else None)
        if isinstance(named, str | torch.device):
            is_placed = torch.device(named) == DEVICE
        else:
            is_placed = bool(here) and name != "cpu"
        if name in ("to", "cpu") and is_placed != bool(here):
            result = result.clone()
        if is_placed:
            # A packed sequence's batch sizes stay on the host.
            placed = _tensors(result)[: 1 if name.endswith("_sequence") else None]
            self._place(placed)
        return result

    def _place(self, tensors):
        for tensor in tensors:
            self.on_device[tensor] = True

    def _check(self, name, given):
        if name == "numpy":
            raise NotOnCuda("numpy() is called on a tensor that is on the GPU")
        on_host = [x for x in given if x not in self.on_device]
        if name in _MIXING:
            on_host = [x for x in on_host if x is given[0] or x.is_floating_point()]
        if any(x.dim() > 0 or (x is given[0] and name in _MIXING) for x in on_host):
            raise NotOnCuda(f"{name} is given tensors on two devices")
        dtype = given[0].dtype
        if not dtype.is_floating_point and dtype in integers_that_cuda_lacks().get(
            name.strip("_"), ()
        ):
            raise NotOnCuda(f"{name} has no CUDA kernel for {dtype}")


def as_on_cuda(model, function, *arguments):
    """`function(*arguments)`, with the model and the arguments on the pretended GPU."""
    placement = _Placement(_tensors([*model.parameters(), *model.buffers(), arguments]))
    with torch.no_grad(), placement, _Kernels():
        results = function(*arguments)
    if not all(tensor in placement.on_device for tensor in _tensors(results)):
        raise NotOnCuda("a result is left on the host")
    return results


def run(case, folder):
    model = import_bundle(folder).load()
    results = [as_on_cuda(model, model, *arguments_of(case, feed)) for feed in case.feeds]
    return [[to_numpy(tensor) for tensor in as_tuple(outputs)] for outputs in results]


def run_on_the_gpu(case, folder):
    model = import_bundle(folder).load(device="cuda")
    results = []
    for feed in case.feeds:
        with torch.no_grad():
            outputs = model(
                *tree_map_only(torch.Tensor, torch.Tensor.cuda, arguments_of(case, feed))
            )
        assert all(tensor.is_cuda for tensor in _tensors(outputs))
        results.append(as_tuple(tree_map_only(torch.Tensor, torch.Tensor.cpu, outputs)))
    return [list(map(to_numpy, outputs)) for outputs in results]


def faults(cases, bundles, run=run):
    """Of the cases that were converted, each that fails or differs."""
    found = {}
    for case in cases:
        try:
            if case.name in bundles.folders:
                case.verify(run(case, bundles.folders[case.name]))
        except Exception as error:
            found[case.name] = f"{type(error).__name__}: {error}"[:600]
    return "\n".join(f"{name}: {fault}" for name, fault in found.items())
