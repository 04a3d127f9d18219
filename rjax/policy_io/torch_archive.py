"""Reads the dictionaries of tensors that `torch.save` writes, without PyTorch.

The archive holds a pickle. Every global that it may name is replaced by plain data or by a function
of this module, so the file cannot run code.
"""

import collections
import math
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rjax.errors import InputError, format_single_line
from rjax.policy_io.metadata import check_policy_size

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".zip")
_PICKLE_MAGIC_BYTES = (b"\x80", b"PK")
_STORAGE_DTYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


def is_pickle(path: Path) -> bool:
    """Returns whether `path` is a pickle or an archive of them, by its name or its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        has_magic_bytes = file.read(2).startswith(_PICKLE_MAGIC_BYTES)
    return has_magic_bytes or path.suffix.lower() in _PICKLE_SUFFIXES


def read_torch_archive(path: Path, name: str) -> Any:
    """Returns the saved object, with NumPy arrays for tensors. Messages call the file `name`."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_policy_size(sum(entry.file_size for entry in archive.infolist()), name)
            (pickle_name,) = (key for key in archive.namelist() if key.endswith("/data.pkl"))
            return _TensorUnpickler(archive, pickle_name).load()
    except InputError:
        raise
    except Exception as error:  # A damaged pickle may raise anything.
        reason = f" ({format_single_line(error)})" if isinstance(error, pickle.PickleError) else ""
        raise InputError(
            f"--policy '{name}' is a pickle that is not an archive of tensors only{reason}. A "
            "pickle can execute arbitrary code, so rjax does not load it. Load it yourself, then "
            "export it to ONNX (torch.onnx.export), save it with "
            "brax.training.agents.ppo.checkpoint.save, or pass a function to rjax.transfer."
        ) from None


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, pickle_name: str) -> None:
        super().__init__(archive.open(pickle_name))
        self._archive = archive
        self._storage_prefix = pickle_name.removesuffix(".pkl")
        self._storages: dict[str, bytes] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return self._build_tensor
            case "torch", _ if name in _STORAGE_DTYPES:
                return name
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")

    def persistent_load(self, identifier: Any) -> np.ndarray:
        _, storage_type, key, _device, _size = identifier
        if key not in self._storages:
            self._storages[key] = self._archive.read(f"{self._storage_prefix}/{key}")
        return np.frombuffer(self._storages[key], _STORAGE_DTYPES[storage_type])

    def _build_tensor(
        self,
        storage: np.ndarray,
        offset: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        *_: object,
    ) -> np.ndarray:
        if math.prod(shape) > storage.size:
            raise pickle.UnpicklingError(f"a tensor of shape {shape} exceeds its storage")
        byte_strides = [stride * storage.itemsize for stride in strides]
        # NumPy checks that the view lies within the buffer.
        return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)
