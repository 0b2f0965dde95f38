"""File system operations on the paths that Hail accepts.

Local paths need no JVM. HDFS and buckets go through the Hadoop file system of Hail's Spark, the one interface that
covers them in every supported release. A path without a scheme belongs to Spark's default file system, as in Hail.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import cleanup_process
from .lazy_hail import hl, is_standalone

PathLike = str | os.PathLike[str]


def resolve_hadoop_path(path: PathLike) -> tuple[Any, Any]:
    """Return the Hadoop FileSystem of `path`, and its qualified Hadoop Path."""
    sc = hl.spark_context()
    hadoop_path = sc._jvm.org.apache.hadoop.fs.Path(os.fspath(path))
    file_system = hadoop_path.getFileSystem(sc._jsc.hadoopConfiguration())
    return file_system, file_system.makeQualified(hadoop_path)


def qualify_path(path: PathLike) -> str:
    """Return the absolute form of `path`, with its scheme."""
    text = os.fspath(path)
    if scheme := re.match("file:(///+|/(?!/))", text):
        return f"file://{os.path.normpath('/' + text[scheme.end() :])}"
    if "://" not in text and is_standalone() and "HADOOP_CONF_DIR" not in os.environ:
        return f"file://{os.path.abspath(text)}"
    return resolve_hadoop_path(path)[1].toString().replace("file:/", "file:///", 1)


def get_local_path(path: PathLike) -> Path | None:
    """Return `path` as a local Path, or None if it is in HDFS or a bucket."""
    scheme, _, rest = qualify_path(path).partition("://")
    return Path(rest) if scheme == "file" else None


def escape_glob(path: str) -> str:
    """Return a glob pattern that matches only `path`, for the readers of Hail and Spark that take one."""
    return re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", path)


def path_exists(path: PathLike) -> bool:
    """Return whether a file or directory exists at `path`, on any file system that Hadoop supports."""
    if local := get_local_path(path):
        return os.path.exists(local)
    file_system, hadoop_path = resolve_hadoop_path(path)
    return file_system.exists(hadoop_path)


def is_directory(path: PathLike) -> bool:
    if local := get_local_path(path):
        return os.path.isdir(local)
    file_system, hadoop_path = resolve_hadoop_path(path)
    return file_system.isDirectory(hadoop_path)


def get_checksum_path(local: Path) -> Path:
    """Return the path of the checksum file that Hadoop writes beside a local file, and verifies on reading it."""
    return local.with_name(f".{local.name}.crc")


def require_path(path: PathLike, description: str) -> None:
    """Raise InputError, which refers to `path` by its `description`, if `path` does not exist."""
    if not path_exists(path):
        raise InputError(
            f"Cannot find the {description} {os.fspath(path)!r} at {qualify_path(path)}. Check the path."
        )


def get_file_size(path: PathLike) -> int:
    """Return the size in bytes of the file at `path`."""
    if local := get_local_path(path):
        return local.stat().st_size
    file_system, hadoop_path = resolve_hadoop_path(path)
    return file_system.getFileStatus(hadoop_path).getLen()


def read_bytes(path: PathLike, start: int, length: int) -> bytes:
    """Return `length` bytes of a file from the offset `start`, without decompression."""
    if is_directory(path):
        raise InputError(f"{os.fspath(path)!r} is a directory. Give the path of one text file.")
    if local := get_local_path(path):
        with local.open("rb") as file:
            file.seek(start)
            return file.read(length)
    file_system, hadoop_path = resolve_hadoop_path(path)
    stream = file_system.open(hadoop_path)
    try:
        stream.seek(start)
        return bytes(hl.spark_context()._jvm.org.apache.commons.io.IOUtils.toByteArray(stream, length))
    finally:
        stream.close()


def list_directory(directory: PathLike) -> list[str]:
    """Return the base names of the files and subdirectories directly in `directory`."""
    if local := get_local_path(directory):
        return [name for name in os.listdir(local) if not re.fullmatch(r"\..+\.crc", name)]
    file_system, hadoop_path = resolve_hadoop_path(directory)
    return [status.getPath().getName() for status in file_system.listStatus(hadoop_path)]


def list_part_files(directory: str) -> list[str]:
    """Return the files that a Spark or Hail job wrote into `directory`, in the order of its partitions."""
    names = [name for name in list_directory(directory) if name.startswith("part-")]
    return [f"{directory}/{name}" for name in sorted(names, key=lambda n: (int(n.split("-")[1]), len(n), n))]


def make_private_directory(path: PathLike) -> None:
    """Create a directory with mode 700. In a bucket, the bucket's access policy applies instead."""
    if local := get_local_path(path):
        local.mkdir(mode=0o700, parents=True, exist_ok=True)
        return
    file_system, hadoop_path = resolve_hadoop_path(path)
    owner_only = hl.spark_context()._jvm.org.apache.hadoop.fs.permission.FsPermission("700")
    file_system.mkdirs(hadoop_path, owner_only)


def remove_path(path: PathLike) -> None:
    """Remove the file or directory tree at `path`, if it exists."""
    if local := get_local_path(path):
        cleanup_process.remove_paths([local, get_checksum_path(local)])
        return
    file_system, hadoop_path = resolve_hadoop_path(path)
    file_system.delete(hadoop_path, True)


def copy_path(source: PathLike, target: PathLike) -> None:
    """Copy a file or a directory, as a stream."""
    local_source, local_target = get_local_path(source), get_local_path(target)
    if local_source and local_target:  # Hadoop would add a checksum file beside each copy
        local_target.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if local_source.is_dir() else shutil.copyfile)(local_source, local_target)
        return
    sc = hl.spark_context()
    file_util = sc._jvm.org.apache.hadoop.fs.FileUtil
    file_util.copy(
        *resolve_hadoop_path(source), *resolve_hadoop_path(target), False, sc._jsc.hadoopConfiguration()
    )


@contextmanager
def stage_input(path: PathLike) -> Iterator[Path]:
    """Yield a local file with the content of `path`: itself, or a private copy that is removed after the block."""
    if local := get_local_path(path):
        yield local
        return
    with cleanup_process.create_temporary_directory() as directory:
        local = Path(directory, qualify_path(path).rpartition("/")[2])
        copy_path(path, f"file://{local}")
        yield local


@contextmanager
def stage_output(path: PathLike) -> Iterator[Path]:
    """Yield a local path to write to: `path` itself, or a temporary one that is copied to it after the block."""
    if local := get_local_path(path):
        local.parent.mkdir(parents=True, exist_ok=True)
        yield local
        return
    with cleanup_process.create_temporary_directory() as directory:
        local = Path(directory, qualify_path(path).rpartition("/")[2])
        yield local
        copy_path(f"file://{local}", path)
