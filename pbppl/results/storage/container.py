"""A tree of dicts, lists, plain values and arrays, as a netCDF file.

The variable `index` holds the tree as JSON. Each array stands in it as {"array": variable, "shape": ...},
and is stored flat. Users' text is only ever inside the JSON, so no label has to be a valid netCDF name.
"""

import io
import json
import os
from typing import Any

import numpy as np

from pbppl.core import checks
from pbppl.core.errors import InputError, reason

FORMAT_VERSION = 3


class FileError(InputError):
    """A saved result can't be read."""


def pack(tree: Any) -> bytes:
    """Dicts in the tree must have fixed keys. What is keyed by users' text goes in as a list of pairs."""
    import h5netcdf

    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return str(value)  # A label such as a date, which is the same as its text.
        core = checks.unbroadcast(value)
        name = f"array_{len(arrays)}"
        arrays[name] = core.ravel().astype(np.uint8 if core.dtype == bool else core.dtype)
        return {"array": name, "dtype": value.dtype.name, "stored": core.shape, "shape": value.shape}

    arrays["index"] = np.frombuffer(json.dumps(tree, default=encode).encode(), dtype=np.uint8)
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs["pbppl_format"] = FORMAT_VERSION
        for name, flat in arrays.items():
            if flat.size:
                file.dimensions[f"{name}_length"] = flat.size
                file.create_variable(
                    name, (f"{name}_length",), data=flat, compression="gzip", shuffle=True, fletcher32=True
                )
    return buffer.getvalue()


def unpack(path: str | os.PathLike[str]) -> tuple[int, Any]:
    """The format version, and the tree that `pack` wrote."""
    import h5py  # h5netcdf prints a traceback of its own when a damaged file is let go.

    try:
        with open(path, "rb") as raw:
            content = raw.read()
    except OSError as cause:
        raise FileError(f"{path} can't be opened: {reason(cause)}") from cause
    foreign = FileError(f"{path} is not a result that pbppl saved. Name a file from .save, or the fit.nc of --out.")
    if not content.startswith(b"\x89HDF"):
        raise foreign
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            if "pbppl_format" not in file.attrs:
                raise foreign
            if (found := int(file.attrs["pbppl_format"].item())) > FORMAT_VERSION:
                raise FileError(
                    f"{path} has format version {found}, and this pbppl reads up to {FORMAT_VERSION}. Upgrade pbppl."
                )

            def decode(node: dict[str, Any]) -> Any:
                if "array" not in node:
                    return node
                flat = file[node["array"]][:] if np.prod(node["stored"]) else np.zeros(0)
                core = flat.astype(node["dtype"]).reshape(node["stored"])
                return core if node["stored"] == node["shape"] else np.broadcast_to(core, node["shape"])

            return found, json.loads(file["index"][:].tobytes(), object_hook=decode)
    except FileError:
        raise
    except (AttributeError, KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError) as cause:
        raise damaged(path) from cause


def damaged(path: str | os.PathLike[str]) -> FileError:
    return FileError(f"{path} is truncated or damaged. Copy it again, or save the result anew.")
