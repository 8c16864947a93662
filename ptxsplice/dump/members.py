"""The arrays of an `.npz` file: all of them, each checked to its last byte, or an error."""

from __future__ import annotations

import math
import os
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ptxsplice.source import limits
from ptxsplice.source.files import StrPath

Arrays = dict[str, NDArray[Any]]

_END_RECORD, _END_BYTES = b"PK\x05\x06", 22
_COUNT_IS_ELSEWHERE = 0xFFFF


def read_arrays(path: StrPath) -> Arrays:
    """Raises ValueError, or one of `zipfile`'s errors, for a damaged file.

    No checksum covers a zip's directory, so it is held to what the rest of the file says.
    """
    with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if _stated_count(file, archive) not in (len(members), _COUNT_IS_ELSEWHERE):
            raise ValueError("its directory is damaged, and lists too few arrays")
        if len({member.filename for member in members}) < len(members):
            raise ValueError("it holds two arrays of one name")
        for member in members:
            archive.open(member).close()  # compares the name with the one before the data
        members = [member for member in members if member.filename.endswith(".npy")]
        limits.DECOMPRESSED_BYTES.check(sum(member.file_size for member in members), str(path))
        return {member.filename[:-4]: _read_array(archive, member) for member in members}


def _stated_count(file: IO[bytes], archive: zipfile.ZipFile) -> int:
    file.seek(-_END_BYTES - len(archive.comment), os.SEEK_END)
    record = file.read(_END_BYTES)
    if not record.startswith(_END_RECORD):
        raise ValueError("it does not end as a zip file does")
    return int.from_bytes(record[10:12], "little")


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    npy = np.lib.format
    with archive.open(member) as stream:
        old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        try:
            shape, _, dtype = read_header(stream)
        except Exception as error:  # NumPy passes on whatever Python's tokenizer raises
            raise ValueError(f"{member.filename} has a broken header ({error})") from None
        if dtype.hasobject:
            raise ValueError(f"{member.filename} holds pickled objects, which are never loaded")
        # The checksum is tested only on reaching the end, so nothing may be left over.
        if spare := member.file_size - stream.tell() - math.prod(shape) * dtype.itemsize:
            length = "longer" if spare > 0 else "shorter"
            raise ValueError(f"{member.filename} is {length} than its header says")
        stream.seek(0)
        array = npy.read_array(stream, allow_pickle=False)
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
