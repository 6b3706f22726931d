"""LLVM intrinsics and libc calls that Numba lacks: prefetch, memmove, memset and memchr."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tocsin.capture.wire import Bytes
from tocsin.compilation import inlined

_CACHE_LINE = 64


def _prefetcher(will_write: bool = False, is_aligned: bool = False) -> Any:
    def prefetch(_typing: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
            first = context.make_array(array)(context, builder, arguments[0]).data
            address = builder.bitcast(builder.gep(first, [arguments[1]]), cgutils.voidptr_t)
            kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
            function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            access, keep_nearest, is_data = map(cgutils.int32_t, (int(will_write), 3, 1))
            size = array.dtype.bitwidth // 8
            for offset in sorted({*range(0, size, _CACHE_LINE), 0 if is_aligned else size - 1}):
                line = builder.gep(address, [cgutils.intp_t(offset)])
                builder.call(function, [line, access, keep_nearest, is_data])

        return types.void(array, types.intp), generate

    return intrinsic(prefetch)


# These ask the processor to fetch `array[index]` now. Any index is safe, since nothing is read.
prefetch = _prefetcher()
prefetch_lines = _prefetcher(is_aligned=True)  # For items that straddle no cache line.
prefetch_to_write = _prefetcher(will_write=True)  # Also takes it from other cores' caches.


@intrinsic  # type: ignore[untyped-decorator]
def copy_row(_typing: Any, target: Any, source: Any) -> Any:
    """Copy a record. Numba's own assignment moves it byte by byte."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        cgutils.raw_memmove(builder, *arguments, cgutils.intp_t(target.size), 1)

    return types.void(target, target), generate


@intrinsic  # type: ignore[untyped-decorator]
def clear_row(_typing: Any, row: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        cgutils.memset(builder, arguments[0], cgutils.intp_t(row.size), 0)

    return types.void(row), generate


@intrinsic  # type: ignore[untyped-decorator]
def read_only(_typing: Any, array: Any) -> Any:
    """Cast to the read-only type of packet buffers, so that kernels compile only once."""

    def generate(_context: Any, _builder: Any, _signature: Any, arguments: Any) -> Any:
        return arguments[0]

    return array.copy(readonly=True)(array), generate


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic  # type: ignore[untyped-decorator]
def _memmove(_typing: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to = _address(context, builder, target, *arguments[:2])
        origin = _address(context, builder, source, *arguments[2:4])
        cgutils.raw_memmove(builder, to, origin, arguments[4], 1)

    return types.void(target, types.intp, source, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _memchr(_typing: Any, data: Any, start: Any, count: Any, wanted: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first, pointer = _address(context, builder, data, *arguments[:2]), cgutils.voidptr_t
        kind = ir.FunctionType(pointer, [pointer, cgutils.int32_t, cgutils.intp_t])
        function = cgutils.get_or_insert_function(builder.module, kind, "memchr")
        found = builder.call(function, [first, arguments[3], arguments[2]])
        distance = builder.sub(*(builder.ptrtoint(it, cgutils.intp_t) for it in (found, first)))
        return builder.select(cgutils.is_null(builder, found), arguments[2], distance)

    return types.intp(data, types.intp, types.intp, types.int32), generate


@inlined
def _touch(data: Bytes, start: int, count: int) -> None:
    """A no-op, except that with NUMBA_BOUNDSCHECK it checks the range that libc will access."""
    _ = data[np.uintp(start)], data[np.uintp(start + count - 1)]


@inlined
def copy_bytes(target: Bytes, at: int, source: Bytes, start: int, count: int) -> None:
    if count > 0:
        _touch(target, at, count)
        _touch(source, start, count)
        _memmove(target, at, source, start, count)


@inlined
def find_byte(data: Bytes, start: int, end: int, wanted: int) -> int:
    """Where a byte first occurs in a span, or else `end`."""
    if start >= end:
        return end
    _touch(data, start, end - start)
    return int(start + _memchr(data, start, end - start, wanted))
