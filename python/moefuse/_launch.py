"""Runs one function of a program on PyTorch's tensors, allocator and current stream."""

import functools
from array import array
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from ._capi import WORKSPACE_ALIGNMENT, Program
from ._explain import Recorder, current_recorder
from ._ir import Function
from ._memory import MAX_OFFSET, check_memory
from ._operands import Operand, Operands, get_tensors
from ._ports import Port, make_port

_CPU = torch.device("cpu")
#: How many row counts a launcher remembers. A decoder's batches stay within them.
_REMEMBERED_ROWS = 256


def _copy(target: Operand, source: Operand) -> None:
    """Either may be split by expert."""
    if isinstance(target, torch.Tensor) and isinstance(source, torch.Tensor):
        target.copy_(source)
    else:
        for to, of in zip(target, source, strict=True):
            to.copy_(of)


class Launcher:
    """Holds all of a call that stays the same when addresses, strides and the row count change."""

    def __init__(self, program: Program, index: int, described: Any, function: Function) -> None:
        self._program = program
        self._index = index
        parameters = described["arguments"] + described["results"]
        ports = [make_port(each, at, function) for at, each in enumerate(parameters)]
        self.arguments = ports[: len(described["arguments"])]
        self.results = ports[len(self.arguments) :]
        self._with_rows = [port for port in ports if port.rows_of is not None]
        self._row_source = next((ports[p.rows_of] for p in ports if p.rows_of is not None), None)
        self._scales = [port for port in self.arguments if port.has_any_strides]
        self._template = array("q", [word for port in ports for word in port.describe()])
        self._describe = functools.lru_cache(_REMEMBERED_ROWS)(self._describe_anew)

    def _describe_anew(self, rows: int) -> tuple["array[int]", int]:
        """The descriptors of dense tensors, and the bytes of workspace."""
        words = self._template[:]
        for port in self._with_rows:
            port.set_rows(words, rows)
        return words, self._program.get_workspace_size(self._index, words.buffer_info()[0])

    def count_rows(self, operands: Mapping[str, Operand]) -> int:
        source = self._row_source
        return 0 if source is None else source.count_rows(operands[source.name])

    def check(self, operands: Mapping[str, Operand], device: torch.device) -> None:
        """For operands that no entry point has checked, since `run` trusts them."""
        rows = self.count_rows(operands)
        for port in self.arguments:
            port.check(operands[port.name], rows, device)

    def run(
        self, operands: Mapping[str, Operand], device: torch.device, buffers: Mapping[str, Operand]
    ) -> Operands:
        """Returns the results by name: those of `buffers`, and new tensors for the others."""
        rows = self.count_rows(operands)
        # Entry points leave these out, since their shapes and strides may follow the row count.
        for port in self._scales:
            port.check(operands[port.name], rows, device)
        results: Operands = {}
        for port in self.results:
            buffer = buffers.get(port.name)
            results[port.name] = port.allocate(rows, device) if buffer is None else buffer
        if recorder := current_recorder.get():
            self._note_copies(recorder, operands, buffers)
            if not recorder.runs:
                for name in results.keys() - buffers.keys():
                    get_tensors(results[name])[0].zero_()
                return results

        template, workspace_size = self._describe(rows)
        words = template[:]
        # The allocator may reuse copies, and the workspace, once the kernels are on the stream.
        held: list[object] = []
        stand_ins: list[tuple[Operand, torch.Tensor]] = []
        given: Any
        for port in self.arguments:
            given = operands[port.name]
            if port.is_dense(given):
                words[port.at] = address = given.data_ptr()
                if address < MAX_OFFSET:
                    check_memory(port.name, given)
                if not address % port.alignment:
                    continue
            if not port.place(words, given, held):
                copy = port.allocate(rows, device)
                _copy(copy, given)
                port.place(words, copy, held)
        for port in self.results:
            given = results[port.name]
            if port.is_dense(given):
                words[port.at] = address = given.data_ptr()
                if address < MAX_OFFSET:
                    check_memory(port.name, given)
                if not address % port.alignment:
                    continue
            if not port.place(words, given, held):
                stand_in = port.allocate(rows, device)
                if port.keeps_dead_rows:
                    stand_in.copy_(given)
                stand_ins.append((given, stand_in))
                port.place(words, stand_in, held)

        self.launch(words.buffer_info()[0], workspace_size, device)
        for buffer, stand_in in stand_ins:
            _copy(buffer, stand_in)
        return results

    def prepare(self, operands: Mapping[str, Any], device: torch.device) -> "PreparedLaunch | None":
        """For a function of one result, and stacked operands that `run` has taken.

        None if their strides make it copy one.
        """
        rows = self.count_rows(operands)
        template, workspace_size = self._describe(rows)
        words = template[:]
        for port in self.arguments:
            given = operands[port.name]
            if not port.is_dense(given) and not port.place(words, given, []):
                return None
        (result,) = self.results
        shape = result.get_logical_shape(rows)
        return PreparedLaunch(self, words, workspace_size, shape, device)

    def launch(self, descriptors: int, size: int, device: torch.device) -> None:
        program, index = self._program, self._index
        start = 0
        if size:
            workspace = torch.empty(size + WORKSPACE_ALIGNMENT, dtype=torch.uint8, device=device)
            start = -(-workspace.data_ptr() // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT
        if device == _CPU:
            program.run(index, descriptors, start, 0, 0)
            return
        # The raw stream is what Inductor's code uses; torch.cuda.current_stream takes several
        # microseconds. So does the guard, which restores the device that running sets.
        gpu = device.index
        stream = torch._C._cuda_getCurrentRawStream(gpu)
        if gpu == torch._C._cuda_getDevice():
            program.run(index, descriptors, start, gpu, stream)
        else:
            with torch.cuda.device(gpu):
                program.run(index, descriptors, start, gpu, stream)

    def _note_copies(
        self, recorder: Recorder, operands: Mapping[str, Operand], buffers: Mapping[str, Operand]
    ) -> None:
        def list_given() -> Iterator[tuple[Port, Operand]]:
            yield from ((port, operands[port.name]) for port in self.arguments)
            yield from ((port, buffers[port.name]) for port in self.results if port.name in buffers)

        for port, operand in list_given():
            if isinstance(reason := port.fit(operand), str):
                recorder.note(f"{port.name} is copied at each call: {reason}")


class PreparedLaunch(NamedTuple):
    """All of a call but its addresses."""

    launcher: Launcher
    template: "array[int]"
    workspace_size: int
    result_shape: tuple[int, ...]
    device: torch.device

    def run(self, operands: Mapping[str, Any]) -> torch.Tensor | None:
        """None if an operand's address makes it need a copy."""
        launcher, template, workspace_size, shape, device = self
        words = template[:]
        for port in launcher.arguments:
            words[port.at] = address = operands[port.name].data_ptr()
            if address < MAX_OFFSET:
                check_memory(port.name, operands[port.name])
            if address % port.alignment:
                return None
        port = launcher.results[0]
        result = torch.empty(*shape, dtype=port.dtype, device=device)
        words[port.at] = result.data_ptr()
        launcher.launch(words.buffer_info()[0], workspace_size, device)
        return result
