"""Reading parts of a large file, on a local disk, in HDFS or in a bucket, without copying all of it."""

import io
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..errors import InputError
from . import filesystem
from .lazy_hail import hl

_REMOTE_BUFFER_BYTES = 2**16


class _RemoteFile(io.RawIOBase):
    """A seekable file in HDFS or a bucket, on one open Hadoop stream."""

    def __init__(self, path: str) -> None:
        file_system, hadoop_path = filesystem.resolve_hadoop_path(path)
        self._size, self._position = filesystem.get_file_size(path), 0
        self._read_stream = hl.spark_context()._jvm.org.apache.commons.io.IOUtils.toByteArray
        self._stream = file_system.open(hadoop_path)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position}.get(whence, self._size)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if length := max(min(len(buffer), self._size - self._position), 0):
            self._stream.seek(self._position)
            buffer[:length] = self._read_stream(self._stream, length)
            self._position += length
        return length

    def close(self) -> None:
        if not self.closed and hasattr(self, "_stream"):
            self._stream.close()
        super().close()


def open_seekable(path: str) -> BinaryIO:
    """Open the file at `path` for buffered binary reads at any offset."""
    if local := filesystem.get_local_path(path):
        return local.open("rb")
    return io.BufferedReader(_RemoteFile(path), _REMOTE_BUFFER_BYTES)


def make_truncation_error(path: str) -> InputError:
    return InputError(f"{path!r} is truncated. Download or copy it again.")


def read_exactly(file: BinaryIO, length: int, path: str) -> bytes:
    """Return the next `length` bytes of `file`, or raise InputError that names `path` if it ends before."""
    content = file.read(length)
    if len(content) < length:
        raise make_truncation_error(path)
    return content


def append_ranges(path: str, starts: np.ndarray, ends: np.ndarray, target: Path) -> None:
    """Append the ascending byte ranges from `starts` to `ends` of the file `path` to the local file `target`."""
    has_gap = starts[1:] != ends[:-1]
    ranges = zip(starts[np.r_[True, has_gap]].tolist(), ends[np.r_[has_gap, True]].tolist(), strict=True)
    if local := filesystem.get_local_path(path):
        with local.open("rb") as source, target.open("ab") as output:
            for start, end in ranges:
                source.seek(start)
                for offset in range(start, end, 2**20):
                    output.write(read_exactly(source, min(2**20, end - offset), path))
        return
    # The JVM writes the file: Py4J would send the bytes as text.
    jvm, (file_system, hadoop_path) = hl.spark_context()._jvm, filesystem.resolve_hadoop_path(path)
    copy_stream = jvm.org.apache.commons.io.IOUtils.copyLarge
    stream, java_output = file_system.open(hadoop_path), jvm.java.io.FileOutputStream(str(target), True)
    try:
        for start, end in ranges:
            stream.seek(start)
            if copy_stream(stream, java_output, 0, end - start) < end - start:
                raise make_truncation_error(path)
    finally:
        stream.close()
        java_output.close()
