"""Reading pickles of plain data, from Python 2 or 3, without running anything they name."""

import io
import pickle
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np

from mirrorlab.corpus import limits
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.textfiles import read_bytes


class _Type:
    """Stands in for numpy.dtype, whose own unpickling trusts the file with memory layout."""

    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[biufSUO]\d{1,6}", code):
            raise pickle.UnpicklingError(f"arrays of type {code!r} are not plain data")
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1] if state[1] in ("<", ">") else "="

    def values(self, data: str | bytes | list[Any]) -> list[Any]:
        if isinstance(data, list):
            return data
        return np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, self.order + self.code).tolist()


class _Array(list[Any]):
    """Stands in for numpy.ndarray: its values, in a flat list."""

    def __init__(self, *arguments: object) -> None:
        super().__init__()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self[:] = state[-3].values(state[-1])


_STAND_INS = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, data: kind.values(data)[0],
    "numpy.core.numeric._frombuffer": lambda data, kind, *layout: kind.values(data),
    "_codecs.encode": lambda text, encoding: text.encode("latin-1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}")
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is loaded")
        return lambda *arguments: stand_in(*arguments)  # type: ignore[operator]  # a wrapper, so it cannot be altered


def read_pickle(path: Path) -> Any:
    """Lists, dictionaries, text and numbers. NumPy arrays come back as flat lists."""
    data = read_bytes(path, limits.PICKLE_BYTES)
    if data.startswith((b"(lp0\r\n", b"(lp1\r\n")):  # a text pickle that passed through Windows
        data = data.replace(b"\r\n", b"\n")
    try:
        _check_memo(data)
        try:
            return _Unpickler(io.BytesIO(data), encoding="utf-8" if b"numpy" not in data else "latin-1").load()
        except UnicodeDecodeError:
            return _Unpickler(io.BytesIO(data), encoding="latin-1").load()
    except Exception as error:  # a damaged pickle raises nearly any type
        raise InputError(f"{path} was refused: {error or type(error).__name__}.") from error


def _check_memo(data: bytes) -> None:
    """The unpickler allocates as many slots as one number in the file says."""
    stream = io.BytesIO(data)
    while (code := stream.read(1)) not in (b".", b""):
        operation = pickletools.code2op.get(code.decode("latin-1"))  # type: ignore[attr-defined]
        if operation is None:
            raise pickle.UnpicklingError("it is not a pickle")
        if operation.name == "STRING":  # pickletools insists that Python 2 strings are ASCII
            stream.readline()
        elif operation.arg:
            argument = operation.arg.reader(stream)
            if operation.name.endswith("PUT") and argument > len(data):
                raise pickle.UnpicklingError("it is damaged")
