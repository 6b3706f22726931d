"""How Numba kernels are compiled and cached."""

import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import caching, event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_OWN_IMPORT = re.compile(r"^from tocsin\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
# Kernels never allocate, so arrays need no reference counting, which would cost most of a call.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    The driver allocates every array. Threads come from calling a kernel on parts of the work.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        logging.getLogger(__name__).debug("No writable cache for %s", function.__name__)
    return cast("Function", compiled)


def subroutine(function: Function) -> Function:
    """Compile a function that only other kernels call. It is cached as part of them."""
    # Unlike `njit`, this does not compile the function anew for each constant that it is given.
    return cast("Function", register_jitable(**_OPTIONS, forceinline=False)(function))


def inlined(function: Function) -> Function:
    """A subroutine on a hot path, whose code is always copied into its caller."""
    return cast("Function", register_jitable(**_OPTIONS, forceinline=True)(function))


@cache
def _imports(path: Path) -> tuple[Path, ...]:
    found = []
    for module, names in _OWN_IMPORT.findall(path.read_text(encoding="utf-8")):
        base = _PACKAGE.joinpath(*module.split("."))
        found += [base, *(base / name for name in re.findall(r"\w+", names))]
    return tuple(file for stem in found if (file := stem.with_suffix(".py")).is_file())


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
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


class _CacheLocator:
    """Keeps machine code in the user's cache folder, since the install may be read-only."""

    def __init__(self, function: Callable[..., Any], path: Path) -> None:
        self._line = function.__code__.co_firstlineno
        self._fingerprint = _fingerprint(path)
        self._py_file = str(path)

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_CacheLocator | None":
        locator = cls(function, Path(file))
        try:
            locator.ensure_cache_path()
        except OSError:
            return None
        return locator

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.get_cache_path()).close()

    def get_cache_path(self) -> str:
        root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("tocsin")
        return str(Path(root, "kernels", self._fingerprint))

    def get_source_stamp(self) -> str:
        return self._fingerprint

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheFiles(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_CacheLocator,)


class _Cache(caching.Cache):  # type: ignore[misc]
    _impl_class = _CacheFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler and SciPy, which cached code never uses."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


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
