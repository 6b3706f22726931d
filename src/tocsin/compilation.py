"""How Numba kernels are compiled and cached."""

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import platformdirs
from llvmlite import binding
from numba.core import caching, event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_OWN_IMPORT = re.compile(r"^from tocsin\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Kernels never allocate, so arrays need no reference counting, which would cost most of a call.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
# Subroutines that Numba has not been told of. A run with a warm cache never needs to tell it.
_unregistered: list[tuple[Callable[..., Any], bool]] = []


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    No other kernel may call it. The driver allocates every array. Threads come from calling a
    kernel on parts of the work.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = _LazyCache(function)
    return cast("Function", compiled)


def subroutine(function: Function) -> Function:
    """Compile a function that only other kernels call. It is cached as part of them."""
    _unregistered.append((function, False))
    return function


def inlined(function: Function) -> Function:
    """A subroutine on a hot path, whose code is always copied into its caller."""
    _unregistered.append((function, True))
    return function


def _register_subroutines() -> None:
    # Unlike `njit`, this does not compile a function anew for each constant that it is given.
    while _unregistered:
        function, is_inlined = _unregistered.pop()
        register_jitable(**_OPTIONS, forceinline=is_inlined)(function)


_source = cache(Path.read_bytes)


@cache
def _imports(path: Path) -> tuple[Path, ...]:
    found: list[ModuleType] = []
    for module, names in _OWN_IMPORT.findall(_source(path).decode()):
        modules = (f"tocsin.{module}.{name}" for name in re.findall(r"\w+", names))
        found += filter(None, map(sys.modules.get, (f"tocsin.{module}", *modules)))
    return tuple(Path(str(module.__file__)) for module in found)


@cache
def _fingerprint(path: Path) -> str:
    """Hash a file with all of ours that it imports. Numba would look at the file alone."""
    sources, pending = set(), [path]
    while pending:
        if (source := pending.pop()) not in sources:
            sources.add(source)
            pending += _imports(source)
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for source in sorted(sources):
        digest.update(_source(source))
    return digest.hexdigest()[:20]


def _cache_root() -> str:
    return os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("tocsin")


@cache  # Once for each reason.
def _warn_of_unwritable(root: str, reason: str | None) -> None:
    logging.getLogger(__name__).warning(
        "Compiled code cannot be kept in %s (%s), so every run compiles. Set NUMBA_CACHE_DIR.",
        root,
        reason,
    )


class _CacheLocator:
    """Keeps machine code in the user's cache folder, since the install may be read-only."""

    def __init__(self, function: Callable[..., Any], path: Path) -> None:
        self._line = function.__code__.co_firstlineno
        self._fingerprint = _fingerprint(path)
        self._py_file = str(path)

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_CacheLocator":
        return cls(function, Path(file))

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(Path(_cache_root(), "kernels", self._fingerprint))

    def get_source_stamp(self) -> str:
        return self._fingerprint

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheFiles(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_CacheLocator,)

    def reduce(self, compiled: Any) -> Any:
        """Leave out the LLVM code that other kernels could link with, which is slow to load."""
        (name, kind, (machine_code, _)), *rest = super().reduce(compiled)
        entry = compiled.fndesc.llvm_cpython_wrapper_name
        stub = binding.parse_assembly(f'define void @"{entry}"() {{ ret void }}').as_bitcode()
        return (name, kind, (machine_code, stub)), *rest


class _Cache(caching.Cache):  # type: ignore[misc]
    _impl_class = _CacheFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler and SciPy, which cached code never uses."""
        try:
            return self._load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            try:
                self.flush()
            except OSError as error:  # Saving would read the damaged index again.
                self.disable()
                _warn_of_unwritable(_cache_root(), error.strerror)
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            self._save_overload(signature, compiled)
        except OSError as error:
            _warn_of_unwritable(_cache_root(), error.strerror)


class _LazyCache(caching.NullCache):  # type: ignore[misc]
    """Looks for a kernel's cache at its first call, since a run calls few of them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        _fingerprint(Path(function.__code__.co_filename))  # Now, in case the files are upgraded.

    @cached_property
    def _cache(self) -> _Cache:
        return _Cache(self._function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (compiled := self._cache.load_overload(signature, context)) is None:
            _register_subroutines()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._cache.save_overload(signature, compiled)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Tells the user why the first run is slow."""

    announced = False

    def on_start(self, started: event.Event) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("tocsin.")
        if ours and not self.announced:
            self.announced = True
            logging.getLogger(__name__).info(
                "Compiling for this processor. It happens once and takes about a minute."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
