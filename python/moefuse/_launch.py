"""Runs a program on PyTorch's tensors, allocator and current stream."""

from array import array
from collections.abc import Iterable, Sequence

import torch

from ._capi import MAX_RANK, WORKSPACE_ALIGNMENT, Program
from ._layout import ALIGNMENT, Layout, copy_densely, get_dense_strides

# A moefuse_rt_tensor, as 64-bit words: the address, the sizes, the strides.
_SIZES = 1
_STRIDES = _SIZES + MAX_RANK
_WORDS = _STRIDES + MAX_RANK


def _pad(values: Sequence[int | None]) -> list[int]:
    return [value or 0 for value in values] + [0] * (MAX_RANK - len(values))


class Launcher:
    """Holds all of a call that stays the same when only addresses and the row count change."""

    def __init__(self, program: Program, layouts: Sequence[Layout], device: torch.device) -> None:
        """`layouts` are those of the arguments, then of the results."""
        self.program = program
        self.layouts = layouts
        self._device = device
        self._gpu = device.index if device.type == "cuda" else None
        self._slots = [(index * _WORDS, layout) for index, layout in enumerate(layouts)]
        self._row_words = [at + _SIZES for at, layout in self._slots if layout.shape[0] is None]
        self._template = array("q")
        for layout in layouts:
            self._template.extend([0, *_pad(layout.shape), *_pad(layout.strides)])

    def run(self, tensors: Iterable[torch.Tensor], rows: int) -> None:
        """Results must be aligned, since what is not gets copied."""
        words = self._template[:]
        for at in self._row_words:
            words[at] = rows
        # The allocator may reuse these, and the workspace, once the kernels are on the stream.
        copies = []
        for (at, layout), tensor in zip(self._slots, tensors, strict=True):
            if layout.flaw or (address := tensor.data_ptr()) % ALIGNMENT:
                copies.append(copy_densely(tensor, layout))
                address = copies[-1].data_ptr()
                strides = array("q", _pad(get_dense_strides(layout.shape)))
                words[at + _STRIDES : at + _WORDS] = strides
            words[at] = address

        descriptors = words.buffer_info()[0]
        size = self.program.get_workspace_size(descriptors) + WORKSPACE_ALIGNMENT
        workspace = torch.empty(size, dtype=torch.uint8, device=self._device)
        start = -(-workspace.data_ptr() // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT
        if self._gpu is None:
            self.program.run(descriptors, start, 0, 0)
            return
        # Running changes the thread's device, which the guard then restores. The raw stream is what
        # Inductor's code uses; torch.cuda.current_stream takes several microseconds.
        with torch.cuda.device(self._gpu):
            stream = torch._C._cuda_getCurrentRawStream(self._gpu)
            self.program.run(descriptors, start, self._gpu, stream)
