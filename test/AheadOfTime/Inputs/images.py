"""Looks into an object from moe-compile, and makes it look like another release's.

images.py compare OBJECT CUBIN...     the object embeds these cubins and no others
images.py alter OBJECT MARKER OUTPUT  changes the character after the last MARKER
"""

import sys
from pathlib import Path

command, path, *rest = sys.argv[1:]
contents = Path(path).read_bytes()
if command == "compare":
    cubins = [Path(name).read_bytes() for name in rest]
    assert len(set(cubins)) == len(cubins), "a cubin was loaded twice"
    assert all(cubin in contents for cubin in cubins), "a cubin is not the object's"
    # The object is an ELF file itself.
    assert contents.count(b"\x7fELF") - 1 == len(cubins), "a cubin was not loaded"
else:
    marker, output = rest
    altered = bytearray(contents)
    altered[contents.rindex(marker.encode()) + len(marker)] ^= 1
    Path(output).write_bytes(altered)
