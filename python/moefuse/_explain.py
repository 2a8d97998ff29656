"""explain and precompile, which both watch the calls that a function makes."""

import contextlib
import dataclasses
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from ._capi import Program
from ._options import check_word

#: How moe-fuse begins a window's remark. Quantizers and bias gradients have remarks of their own.
_FUSED_WINDOW = re.compile(r"fused (linear|\d+ linears) -> activation")
#: How the compiler begins to say why a GEMM is not on the backend that it tried first.
_CHOSEN_BACKEND = "backend "


class Remark(NamedTuple):
    #: "passed", "missed" or "analysis".
    kind: str
    message: str


def read_remarks(description: Any) -> tuple[Remark, ...]:
    return tuple(Remark._make(map(each.get, Remark._fields)) for each in description["remarks"])


def is_fused(remarks: Sequence[Remark]) -> bool:
    has_window = any(_FUSED_WINDOW.match(remark.message) for remark in remarks)
    return has_window and all(remark.kind != "missed" for remark in remarks)


class Kernel(NamedTuple):
    name: str
    #: What the runtime specializes the kernel on. Its spelling is unstable.
    spec: str
    #: The activation, as CUDA statements.
    region: str
    #: NVRTC's report of registers and spills. Set by precompile.
    log: str | None
    #: Whether it was in the cache already. Set by precompile.
    cached: bool | None
    #: Of a GEMM: "hopper", "portable" or "cudnn". The other kernels serve every backend.
    backend: str | None


@dataclasses.dataclass(frozen=True)
class Explanation:
    """What became of a function's moefuse calls. Print it to read it."""

    remarks: tuple[Remark, ...]
    #: Work that every call repeats and that the caller could avoid, such as copies.
    notes: tuple[str, ...]
    kernels: tuple[Kernel, ...]
    #: The modules given to the compiler, and the same after fusion.
    ir: str
    fused_ir: str
    #: What the function returned; None if its calls did not run.
    result: Any = dataclasses.field(repr=False, compare=False)

    @property
    def fused(self) -> bool:
        """Whether there was a window, and every window fused whole."""
        return is_fused(self.remarks)

    def __str__(self) -> str:
        if not (self.ir or self.remarks or self.notes):
            return "The function made no moefuse call."
        messages = [remark.message for remark in self.remarks]
        choices = [message for message in messages if message.startswith(_CHOSEN_BACKEND)]
        sections = {
            "Fusion": [each for each in messages if each not in choices] or ["nothing was fused"],
            "Backends": choices,
            "Notes": self.notes,
            "Kernels": [
                f"{kernel.name}{f' on {kernel.backend}' if kernel.backend else ''}: {kernel.spec}"
                for kernel in self.kernels
            ],
            "IR after fusion": self.fused_ir.rstrip().splitlines(),
        }
        return "\n\n".join(
            title + ":\n" + textwrap.indent("\n".join(lines), "  ")
            for title, lines in sections.items()
            if lines
        )


class Recorder:
    def __init__(self, target: str | None, runs: bool) -> None:
        #: If set, calls compile for it instead of their tensors' device.
        self.target = target if target is None else check_word("target", target)
        #: If not, calls only compile, and return zeros.
        self.runs = runs
        # Ordered sets: a model's layers share their programs.
        self.programs: dict[Program, None] = {}
        self._notes: dict[str, None] = {}
        self._misses: dict[Remark, None] = {}

    def miss(self, message: str) -> None:
        """Records work that was left to PyTorch, and so is in no program."""
        self._misses[Remark("missed", message)] = None

    def note(self, text: str) -> None:
        self._notes[text] = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = current_recorder.set(self)
        try:
            yield
        finally:
            current_recorder.reset(token)

    def summarize(self, result: object) -> Explanation:
        descriptions = [program.describe() for program in self.programs]
        remarks = [remark for each in descriptions for remark in read_remarks(each)]
        kernels = [kernel for each in descriptions for kernel in each["kernels"]]
        return Explanation(
            remarks=(*remarks, *self._misses),
            notes=tuple(self._notes),
            kernels=tuple(Kernel._make(map(k.get, Kernel._fields)) for k in kernels),
            ir="\n// -----\n\n".join(program.source for program in self.programs),
            fused_ir="\n// -----\n\n".join(each["fused_ir"] for each in descriptions),
            result=result if self.runs else None,
        )


current_recorder: ContextVar[Recorder | None] = ContextVar("moefuse_recorder", default=None)


def explain(
    fn: Callable[..., object], /, *args: object, target: str | None = None, **kwargs: object
) -> Explanation:
    """Calls `fn(*args, **kwargs)`, and reports what fused in its moefuse calls, where, and why.

    Calls whose inputs require grad report their backward pass too, whether or not `fn` runs it.
    With a `target` such as "sm_90a", those calls compile for it and return zeros without running.
    That needs no GPU, and the tensors may be on the CPU or the meta device.
    """
    recorder = Recorder(target, runs=target is None)
    with recorder.watching():
        result = fn(*args, **kwargs)
    return recorder.summarize(result)


def precompile(
    fn: Callable[..., object], /, *args: object, target: str | None = None, **kwargs: object
) -> Explanation:
    """Fills the kernel cache for the moefuse calls of `fn(*args, **kwargs)`, which return zeros.

    Calls whose inputs require grad fill it for their backward pass too.
    `target` is by default that of the tensors' device. With one such as "sm_90a" no GPU is needed,
    and the tensors may be on the CPU or the meta device. Their row count does not matter.

    Raises:
        ValueError: There is no kernel to build, as for CPU tensors without a `target`.
    """
    recorder = Recorder(target, runs=False)
    with recorder.watching():
        fn(*args, **kwargs)
    for program in recorder.programs:
        program.build_kernels()
    report = recorder.summarize(None)
    if not recorder.programs:
        raise ValueError(f"precompile has nothing to build. {report}")
    if not report.kernels:
        raise ValueError(
            "precompile has nothing to build, since the CPU has no kernels to store; pass tensors "
            "on a GPU, or name one, as in target='sm_90a'"
        )
    return report
