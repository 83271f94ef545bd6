"""Reading pickles of plain data, from Python 2 or 3, without running anything they name."""

import io
import pickle
import pickletools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError
from mirrorlab.common.text import read_bytes

ARRAY_BYTES = 2**33  # of a pickle of sentence vectors


class _Type:
    """Stands in for numpy.dtype, whose own unpickling trusts the file with memory layout."""

    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[biufSUO]\d{1,6}", code):
            raise pickle.UnpicklingError(f"arrays of type {code!r} are not plain data")
        self.code = code
        self.order = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1] if state[1] in ("<", ">") else "="

    def values(self, data: str | bytes | list[Any]) -> list[Any]:
        return data if isinstance(data, list) else self.flat(data).tolist()

    def flat(self, data: str | bytes) -> NDArray[Any]:
        return np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, self.order + self.code)


class _Array(list[Any]):
    """Stands in for numpy.ndarray: its values, in a flat list."""

    def __init__(self, *arguments: object) -> None:
        super().__init__()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self[:] = state[-3].values(state[-1])


class _Shaped:
    """Stands in for numpy.ndarray where it is too large for a list, and its shape matters."""

    array: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, by_column, data = state[-4:]
        self.array = data if isinstance(data, list) else kind.flat(data).reshape(shape, order="F" if by_column else "C")


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, data: kind.values(data)[0],
    "numpy.core.numeric._frombuffer": lambda data, kind, *layout: kind.values(data),
    "_codecs.encode": lambda text, encoding: text.encode("latin-1"),
}
_SHAPED_STAND_INS = _STAND_INS | {
    "numpy.core.multiarray._reconstruct": _Shaped,
    "numpy.core.numeric._frombuffer": lambda data, kind, shape, order: kind.flat(data).reshape(shape, order=order),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, encoding: str, stand_ins: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(io.BytesIO(data), encoding=encoding)
        self.stand_ins = stand_ins

    def find_class(self, module: str, name: str) -> Any:
        stand_in = self.stand_ins.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}")
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is loaded")
        return lambda *arguments: stand_in(*arguments)  # a wrapper, so it cannot be altered


def read_pickle(path: Path) -> Any:
    """Lists, dictionaries, text and numbers. NumPy arrays come back as flat lists."""
    return _read(path, limits.PICKLE_BYTES, _STAND_INS)


def read_pickled_arrays(path: Path) -> list[NDArray[Any]]:
    """The items of a list of NumPy arrays, or the rows of one array."""

    def opened(item: Any) -> Any:
        return item.array if isinstance(item, _Shaped) else item

    stored = opened(_read(path, ARRAY_BYTES, _SHAPED_STAND_INS))
    several = isinstance(stored, list | tuple) or (isinstance(stored, np.ndarray) and stored.ndim > 0)
    items: list[Any] = list(map(opened, stored)) if several else [None]
    if not all(isinstance(item, np.ndarray) for item in items):
        raise InputError(f"{path} does not hold a list of arrays.")
    return items


def _read(path: Path, limit: int, stand_ins: Mapping[str, Callable[..., Any]]) -> Any:
    data = read_bytes(path, limit)
    if data.startswith((b"(lp0\r\n", b"(lp1\r\n")):  # a text pickle that passed through Windows
        data = data.replace(b"\r\n", b"\n")
    try:
        _check_memo(data)
        try:
            return _Unpickler(data, "utf-8" if b"numpy" not in data else "latin-1", stand_ins).load()
        except UnicodeDecodeError:
            return _Unpickler(data, "latin-1", stand_ins).load()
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
