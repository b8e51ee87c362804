"""Array types, growth, and the decorator that compiles hot loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

F = TypeVar("F", bound=Callable[..., Any])
A = TypeVar("A", bound=NDArray[Any])

# Not "nnan" or "ninf": a missing time is NaN.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: F) -> F:
    """Compile on first use, cache on disk, and release the GIL so that refits leave the event loop free.

    A kernel cannot allocate: it fills arrays that it is given. That spares it counting references to them.
    """
    options = {"cache": True, "nogil": True, "_nrt": False, "error_model": "numpy", "fastmath": _FAST_MATH}
    return cast(F, numba.njit(**options)(function))


def inlined(function: F) -> F:
    """A step of a kernel."""
    return cast(F, numba.njit(inline="always", error_model="numpy", fastmath=_FAST_MATH)(function))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """In a kernel, `prefetch(array, index)` starts loading `array[index]`. Answers come in no order, so
    waiting for memory is most of their cost."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        made = context.make_array(signature.args[0])(context, builder, arguments[0])
        place = context.cast(builder, arguments[1], signature.args[1], numba.intp)
        offset = builder.mul(place, builder.extract_value(made.strides, 0))
        address = builder.gep(builder.bitcast(made.data, cgutils.voidptr_t), [offset])
        kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        call = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(call, [address, *map(cgutils.int32_t, (0, 3, 1))])  # for reading, to keep, as data
        return context.get_dummy_value()

    return numba.void(array, index), emit


def grown(array: A, rows: int) -> A:
    """`array` if it has room for `rows`, else a zero-padded copy. Spare rows cost no memory until used."""
    if rows <= len(array):
        return array
    return padded(array, (max(rows, 2 * len(array), min(8 * rows, 1024)), *array.shape[1:]))


def padded(array: A, shape: tuple[int, ...]) -> A:
    """`array` in the leading corner of zeros of a larger `shape`."""
    if array.shape == shape:
        return array
    larger = np.zeros(shape, array.dtype)
    if array.dtype.names:  # as bytes, since numpy copies records field by field
        larger[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
    else:
        larger[tuple(map(slice, array.shape))] = array
    return cast(A, larger)
