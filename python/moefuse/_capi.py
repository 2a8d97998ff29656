"""The C API of CAPI/Compiler.h, through ctypes. The library is loaded on first use."""

import ctypes
import functools
import importlib.util
import json
import os
import threading
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

# From Runtime/ABI.h.
MAX_RANK = 4
WORKSPACE_ALIGNMENT = 256
_ABI_VERSION = 1
_INVALID_ARGUMENT = 1

_PROTOTYPES: dict[str, tuple[Any, list[Any]]] = {
    "moefuse_last_error": (c_char_p, []),
    "moefuse_version": (c_char_p, []),
    "moefuse_find_target": (c_char_p, [c_int32]),
    "moefuse_add_library_directory": (None, [c_char_p]),
    "moefuse_compile": (c_int32, [c_char_p, c_size_t, c_char_p, POINTER(c_void_p)]),
    "moefuse_program_destroy": (None, [c_void_p]),
    "moefuse_program_build_kernels": (c_int32, [c_void_p]),
    "moefuse_program_describe": (c_char_p, [c_void_p]),
    "moefuse_program_workspace_size": (c_int32, [c_void_p, c_int32, c_void_p, POINTER(c_int64)]),
    "moefuse_program_run": (c_int32, [c_void_p, c_int32, c_void_p, c_void_p, c_int32, c_void_p]),
    "moefuse_rt_abi_version": (c_int32, []),
    "moefuse_rt_last_error": (c_char_p, []),
    "moefuse_rt_check_deferred": (c_int32, []),
}


def _find_library_directories() -> list[Path]:
    """Where NVIDIA's wheels, on which PyTorch's depend, keep NVRTC and cuDNN."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else None
    patterns = "*/lib/libnvrtc.so*", "*/lib/libcudnn.so*"
    files = (file for root in roots or () for each in patterns for file in Path(root).glob(each))
    return sorted({file.parent for file in files})


@functools.cache
def _load_library() -> ctypes.CDLL:
    bundled = Path(__file__).parent / "_native" / "lib" / "libmoefuse.so"
    path = os.environ.get("MOEFUSE_LIBRARY") or str(bundled)
    try:
        library = ctypes.CDLL(path)
        for name, (result, arguments) in _PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise RuntimeError(
            f"cannot load moefuse's compiler: {error}. Install the wheel, run ./dev build, or set "
            "MOEFUSE_LIBRARY to the path of libmoefuse.so"
        ) from None
    if (version := library.moefuse_rt_abi_version()) < _ABI_VERSION:
        raise RuntimeError(f"{path} has ABI version {version}; this package needs {_ABI_VERSION}")
    for directory in _find_library_directories():
        library.moefuse_add_library_directory(os.fsencode(directory))
    return library


def _make_error(status: int, get_message: Callable[[], bytes]) -> Exception:
    kind = ValueError if status == _INVALID_ARGUMENT else RuntimeError
    return kind(get_message().decode(errors="replace").strip())


@functools.cache
def get_version() -> str:
    return str(_load_library().moefuse_version().decode())


def find_target(capability: int) -> str | None:
    """The best target for a GPU, where 86 stands for 8.6. None if it is too old."""
    name = _load_library().moefuse_find_target(capability)
    return str(name.decode()) if name else None


def check_errors() -> None:
    """Raises ValueError, once, if a GPU call that has finished was given bad sizes or ids.

    It does not wait for the GPU. To cover every call so far, synchronize first.
    """
    library = _load_library()
    if status := library.moefuse_rt_check_deferred():
        raise _make_error(status, library.moefuse_rt_last_error)


class Program:
    """A module, compiled for one target.

    `function` is an index, and `tensors` always the address of an array of moefuse_rt_tensor.
    """

    def __init__(self, source: str, flags: str) -> None:
        self.source = source
        self._library = _load_library()
        self._handle = c_void_p()
        self._description_lock = threading.Lock()
        text = source.encode()
        self._check(self._library.moefuse_compile(text, len(text), flags.encode(), self._handle))
        # At exit, another thread may still be running the program.
        weakref.finalize(self, self._library.moefuse_program_destroy, self._handle).atexit = False

    def _check(self, status: int) -> None:
        if status:
            raise _make_error(status, self._library.moefuse_last_error)

    def build_kernels(self) -> None:
        with self._description_lock:
            self._check(self._library.moefuse_program_build_kernels(self._handle))

    def describe(self) -> Any:
        with self._description_lock:
            return json.loads(self._library.moefuse_program_describe(self._handle))

    def get_workspace_size(self, function: int, tensors: int) -> int:
        size = c_int64()
        measure = self._library.moefuse_program_workspace_size
        self._check(measure(self._handle, function, tensors, size))
        return size.value

    def run(self, function: int, tensors: int, workspace: int, device: int, stream: int) -> None:
        run = self._library.moefuse_program_run
        self._check(run(self._handle, function, tensors, workspace, device, stream))
