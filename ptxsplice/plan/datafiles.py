"""A plan's data files: `.npy`, `.npz` or `.safetensors`, read without pickle, or else raw bytes."""

from __future__ import annotations

import ast
import json
import math
import os
import stat
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ptxsplice.numerics.formats import is_float
from ptxsplice.plan.device import Bytes
from ptxsplice.plan.elements import STORAGE, as_bytes, type_of
from ptxsplice.source import PtxspliceError, limits, suggest

_MAGIC = b"\x93NUMPY"
_MOST_HEADER_BYTES = 10_000  # NumPy's own bound
_DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
# How ml_dtypes saves the floats that NumPy cannot name.
_UNNAMED_FLOATS = {"V2": "bf16", "V1": "e4m3", "f1": "e5m2"}
_SAFETENSORS_TYPES = {
    **{name.upper().replace("S", "I"): name for name in STORAGE},
    **{"F8_E4M3": "e4m3", "F8_E5M2": "e5m2", "BOOL": "u8"},
}
# Files whose bytes are not an array's: what each is, and its suffixes.
_PYTORCH = "a PyTorch file"
_CONTAINERS = {
    _PYTORCH: ".pt .pth .ckpt",
    "a pickle": ".pkl .pickle .joblib",
    "an archive": ".zip .gz .bz2 .xz .zst .tar .7z",
    "a file of arrays in a format that is not read": ".h5 .hdf5 .mat .gguf .onnx .parquet",
}
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".json")


class DataFile(NamedTuple):
    """What a file holds, known without reading its data."""

    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start: int = 0
    column_major: bool = False
    held: str | None = None  # the type that the file states; None for raw bytes and records
    member: str | None = None  # of an .npz, in which `start` then counts

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def element_type(self) -> str:
        """The default type. Those that NumPy cannot name, such as bf16, come as unsigned bits."""
        if self.path.suffix.lower() == ".safetensors" and self.held:
            return self.held
        width = self.dtype.itemsize
        return type_of(self.dtype) or f"u{8 * width if width in (2, 4, 8) else 8}"

    def read(self) -> Bytes:
        """The elements in row-major order and little-endian, however they were saved."""
        limits.BUFFER_BYTES.check(self.size, str(self.path))
        try:
            if self.member is None:
                array = np.fromfile(self.path, self.dtype, math.prod(self.shape), offset=self.start)
            else:
                with zipfile.ZipFile(self.path) as archive:
                    data = bytearray(archive.read(self.member))
                array = np.frombuffer(data, self.dtype, math.prod(self.shape), self.start)
            array = array.reshape(self.shape, order="F" if self.column_major else "C")
        except (OSError, ValueError, KeyError, *_DAMAGED_ZIP) as error:
            raise PtxspliceError(f"cannot read {self.path}: {error}") from None
        return as_bytes(array.astype(self.dtype.newbyteorder("<"), copy=False))

    def check_declared(self, dtype: str, shape_given: bool) -> None:
        """Refuse a type under which the file's numbers would become others."""
        if self.held is None:
            if self.path.suffix.lower() in _TEXT_SUFFIXES and STORAGE[dtype].itemsize > 1:
                raise PtxspliceError(
                    f"{self.path} is text, which is not parsed into {dtype}",
                    hint="save the numbers with numpy.save, or list them as `data`",
                )
        elif not _may_stand_for(self.held, dtype, shape_given):
            raise PtxspliceError(
                f"{self.path} holds {self.held}, not {dtype}, and its bytes are never converted",
                hint=f"save it as {dtype}, or correct the type; only unsigned types count as bits",
            )


def _may_stand_for(held: str, declared: str, shape_given: bool) -> bool:
    if held == declared or declared == "u8":
        return True
    if is_float(held) and is_float(declared):
        return False
    if STORAGE[held].itemsize != STORAGE[declared].itemsize:
        # NumPy makes 64-bit numbers by default. A shape that counts the pieces shows intent.
        is_packed = held in ("u8", "u16", "u32") or (is_float(held) and declared[0] == "u")
        return shape_given or (is_packed and held != "f64")
    if is_float(held):
        return declared[0] == "u" or held in _UNNAMED_FLOATS.values()
    # PyTorch hands bf16 and fp8 to NumPy as signed integers.
    return held[0] == "u" or not is_float(declared) or declared in _UNNAMED_FLOATS.values()


def inspect(path: Path, key: str | None = None, owner: str | None = None) -> DataFile:
    """In a file of several arrays, that named `key`, else that named as its `owner` is."""
    suffix = path.suffix.lower()
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise PtxspliceError(f"{path} is not a plain file", hint="name a .npy or raw file")
        with open(path, "rb") as file:
            _refuse_container(path, file)
            if suffix == ".npz":
                return _in_npz(path, file, key, owner)
            if suffix == ".safetensors":
                found = _in_safetensors(path, file, key, owner)
            elif key is not None:
                raise PtxspliceError(f"{path} has no named arrays", hint="remove `key`")
            elif suffix == ".npy":
                found = _header(path, file)
            else:
                found = DataFile(path, np.dtype(np.uint8), (status.st_size,))
    except OSError as error:
        raise PtxspliceError(
            f"cannot read {path}: {error.strerror}", hint="paths are relative to the plan"
        ) from None
    return _whole(found, status.st_size)


def _whole(found: DataFile, size: int) -> DataFile:
    if size < found.start + found.size:
        raise PtxspliceError(f"{found.path} is cut short", hint="save or copy it again")
    return found


def _refuse_container(path: Path, file: IO[bytes]) -> None:
    """A suffix can hide what a file is, as that of `pytorch_model.bin` does."""
    suffix, head = path.suffix.lower(), file.read(256)
    file.seek(0)
    if suffix == ".raw":
        return
    what = next(
        (name for name, suffixes in _CONTAINERS.items() if suffix in suffixes.split()), None
    )
    hint = "save the array with numpy.save"
    is_zip = head.startswith(b"PK\x03\x04")
    if what == _PYTORCH or (is_zip and b"/data.pkl" in head):
        what, hint = _PYTORCH, "save the tensor with safetensors, or numpy.save of tensor.numpy()"
    elif head.startswith(b"version https://git-lfs"):
        what, hint = "a Git LFS pointer", "fetch its data with `git lfs pull`"
    elif head.startswith(_MAGIC) and suffix != ".npy":
        what, hint = "a .npy file", "give it that suffix"
    elif is_zip and b".npy" in head and suffix != ".npz":
        what, hint = "an .npz file", "give it that suffix"
    if what:
        raise PtxspliceError(
            f"{path} is {what}, so its bytes are not the data",
            hint=f"{hint}; to load its very bytes, give it the suffix .raw",
        )


def _chosen(path: Path, names: Collection[str], key: str | None, owner: str | None) -> str:
    if key is None and len(names) == 1:
        return next(iter(names))
    wanted = key or owner or ""
    if wanted not in names:
        raise PtxspliceError(
            f"{path} has {len(names)} arrays, and none is named {wanted!r}",
            hint=f"name one with `key`: {suggest(wanted, names)}",
        )
    return wanted


def _in_npz(path: Path, file: IO[bytes], key: str | None, owner: str | None) -> DataFile:
    try:
        with zipfile.ZipFile(file) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            # A result of `run` also has its evidence, under names that begin with `_`.
            arrays = [name for name in names if not name.startswith("_") or name == key]
            member = f"{_chosen(path, arrays, key, owner)}.npy"
            with archive.open(member) as stream:
                found = _header(path, stream)._replace(member=member)
            return _whole(found, archive.getinfo(member).file_size)
    except (KeyError, ValueError, *_DAMAGED_ZIP):
        raise PtxspliceError(
            f"{path} is not an .npz file, or is damaged", hint="write it with numpy.savez"
        ) from None


def _in_safetensors(path: Path, file: IO[bytes], key: str | None, owner: str | None) -> DataFile:
    try:
        length = int.from_bytes(file.read(8), "little")
        table = json.loads(file.read(min(length, limits.PLAN_BYTES.value)))
        table.pop("__metadata__", None)
        tensor = table[_chosen(path, table, key, owner)]
        held, shape = _SAFETENSORS_TYPES[tensor["dtype"]], tuple(tensor["shape"])
        start, end = tensor["data_offsets"]
        found = DataFile(path, STORAGE[held], shape, 8 + length + start, held=held)
        if not all(type(n) is int and n >= 0 for n in (start, *shape)) or end - start != found.size:
            raise ValueError
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise PtxspliceError(
            f"{path} is not a .safetensors file of a known type", hint="save or copy it again"
        ) from None
    return found


def _header(path: Path, file: IO[bytes]) -> DataFile:
    """Read here because NumPy's reader refuses the `<f1` that ml_dtypes saves for e5m2."""
    try:
        start = file.read(8)
        length = int.from_bytes(file.read(2 if start[6] == 1 else 4), "little")
        if not start.startswith(_MAGIC) or length > _MOST_HEADER_BYTES:
            raise ValueError
        header = ast.literal_eval(file.read(length).decode("latin-1").strip())
        descr, shape = header["descr"], tuple(header["shape"])
        dtype = np.dtype("u1") if descr in ("<f1", "|f1") else np.lib.format.descr_to_dtype(descr)
        if dtype.kind in "SU" or dtype.shape or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError
        held = _UNNAMED_FLOATS.get(str(descr)[1:]) or type_of(dtype)
        found = DataFile(path, dtype, shape, file.tell(), bool(header["fortran_order"]), held)
    except (ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError):
        raise PtxspliceError(
            f"{path} is not a .npy file of numbers",
            hint="write it with numpy.save; raw bytes need another suffix, such as .bin",
        ) from None
    if dtype.hasobject:
        raise PtxspliceError(
            f"{path} holds pickled Python objects, which are never loaded",
            hint="save an array of numbers",
        )
    return found
