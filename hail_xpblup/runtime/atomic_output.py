"""Writing a result atomically, in place of nothing but an earlier result of the same kind."""

import errno
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import InputError
from . import cleanup_process
from .filesystem import (
    PathLike,
    get_checksum_path,
    get_file_size,
    get_local_path,
    is_directory,
    make_private_directory,
    path_exists,
    qualify_path,
    read_bytes,
    remove_path,
    resolve_hadoop_path,
    stage_output,
)
from .lazy_hail import hl
from .output_kinds import DirectoryKind, FileKind, OutputKind

_SIGNATURE_BYTES = 1 << 18


def check_output(path: PathLike, kind: OutputKind, *, overwrite: bool) -> None:
    """Raise InputError unless an output of `kind` may be written at `path`. Call it before long work.

    `overwrite` allows only an earlier output of the same kind to be replaced.
    """
    label = repr(os.fspath(path))
    local = get_local_path(path)
    if local and local.is_symlink():
        raise InputError(f"{label} is a symbolic link. Give the path that it points to, or another path.")
    if isinstance(kind, FileKind) and (is_directory(path) or os.fspath(path).endswith("/")):
        raise InputError(f"{label} is a directory. Give the name of a file for the {kind.name}.")
    if not path_exists(path):
        return
    if local and not (local.is_file() or local.is_dir()):
        raise InputError(f"{label} is not a regular file or a directory. Choose another path.")
    if is_directory(path):
        if not (relative_paths := _list_files(path)):
            return
        mismatch = "it is a directory"
        if isinstance(kind, DirectoryKind):
            mismatch = _find_directory_mismatch(qualify_path(path), relative_paths, kind)
    elif isinstance(kind, DirectoryKind):
        mismatch = "it is a file"
    else:
        is_same_kind = not get_file_size(path) or _has_signature(path, kind)
        mismatch = "" if is_same_kind else "it has other content"
    if mismatch:
        raise InputError(
            f"{label} already exists and is not an earlier {kind.name} of hail-xpblup: "
            f"{mismatch}. overwrite=True (--overwrite) does not replace it. Choose another path."
        )
    if not overwrite:
        raise InputError(
            f"{label} already exists. Choose another path, or pass overwrite=True (--overwrite)."
        )


def _list_files(directory: PathLike) -> list[str]:
    """Return the relative path of every file at any depth. A symbolic link's has the suffix " (link)"."""
    if local := get_local_path(directory):  # Hadoop hides checksum files and follows links
        return sorted(
            f"{entry.relative_to(local)}{' (link)' * entry.is_symlink()}"
            for entry in local.rglob("*")
            if entry.is_symlink() or not entry.is_dir() or not os.access(entry, os.R_OK)
        )
    file_system, hadoop_path = resolve_hadoop_path(directory)
    statuses, relative_paths = file_system.listFiles(hadoop_path, True), []
    while statuses.hasNext():
        relative_paths.append(statuses.next().getPath().toString().removeprefix(f"{hadoop_path.toString()}/"))
    return sorted(relative_paths)


def _find_directory_mismatch(directory: str, relative_paths: list[str], kind: DirectoryKind) -> str:
    """Return why `directory`, which holds `relative_paths`, is not of `kind`; or "" if it is."""
    is_grouped = kind.can_be_grouped and all("/" in path for path in relative_paths)
    prefixes = {path: path.partition("/")[0] + "/" if is_grouped else "" for path in relative_paths}
    for path, prefix in prefixes.items():
        if not kind.allows_path(path.removeprefix(prefix)):
            return f"it holds other files, such as {path!r}"
    for marker_path in sorted({prefix + kind.marker_file for prefix in prefixes.values()}):
        if marker_path not in prefixes or not _has_signature(f"{directory}/{marker_path}", kind):
            return f"{marker_path!r} is absent or has other content"
    return ""


def _has_signature(path: PathLike, kind: OutputKind) -> bool:
    """Return whether the file at `path` starts with a match of `kind.signature`."""
    head = read_bytes(path, 0, min(get_file_size(path), _SIGNATURE_BYTES))
    with suppress(zlib.error):  # not gzip
        head = zlib.decompressobj(wbits=31).decompress(head, _SIGNATURE_BYTES)
    return re.match(kind.signature, head.decode(errors="replace")) is not None


@contextmanager
def write_atomically(path: PathLike, kind: OutputKind, *, overwrite: bool) -> Iterator[str]:
    """Yield a temporary path for a file or directory, which is moved to `path` if the block succeeds.

    `check_output` decides what may be replaced. An output of a private `kind` is accessible only to its owner
    from its creation, and no output gets a permission that the one it replaces lacked.
    """
    check_output(path, kind, overwrite=overwrite)
    is_private = kind.is_private
    parent, _, name = qualify_path(path).rpartition("/")
    # Hadoop's readers skip names that start with "." or "_". The name's own extension stays, for its codec.
    staging_directory, backup_path = (
        f"{parent}/{state}-{uuid.uuid4().hex[:8]}" for state in ("partial", "replaced")
    )
    temporary_path = f"{staging_directory}/{name}"
    if local := get_local_path(staging_directory):  # after an interruption, Hail may keep writing briefly
        cleanup_process.remove_at_exit(local)
    try:
        if is_private or path_exists(path):
            make_private_directory(staging_directory)
        if is_private and isinstance(kind, DirectoryKind):
            make_private_directory(temporary_path)
        elif is_private and local:
            (local / name).touch(mode=0o600)
        yield temporary_path
        check_output(path, kind, overwrite=overwrite)  # another process may have written there meanwhile
        is_replacing = path_exists(path)
        if is_private or is_replacing:
            _restrict_permissions(temporary_path, path, 0o700 if is_private else 0o777)
        try:
            if is_replacing:
                _rename_path(path, backup_path)
            _rename_path(temporary_path, path)
        except BaseException:
            if path_exists(backup_path) and not path_exists(path):
                _rename_path(backup_path, path)
            raise
        remove_path(backup_path)
    finally:
        with suppress(Exception):  # if the JVM has died, do not mask the original error
            remove_path(staging_directory)


def write_text(path: PathLike, text: str, kind: FileKind, *, overwrite: bool) -> None:
    """Write `text` to `path` in UTF-8, atomically."""
    with (
        write_atomically(path, kind, overwrite=overwrite) as temporary_path,
        stage_output(temporary_path) as local,
    ):
        local.write_text(text, encoding="utf-8")


def _restrict_permissions(path: str, earlier_path: PathLike, mask: int) -> None:
    """Clear the group's and others' permissions on `path` that are not in `mask` or on `earlier_path`."""
    local, earlier_local = get_local_path(path), get_local_path(earlier_path)
    if not (local and earlier_local):  # object stores ignore permissions
        file_system, hadoop_path = resolve_hadoop_path(path)
        if path_exists(earlier_path):
            mask &= (
                file_system.getFileStatus(resolve_hadoop_path(earlier_path)[1]).getPermission().toShort()
                | 0o700
            )
        mode = file_system.getFileStatus(hadoop_path).getPermission().toShort() & mask
        permission_class = hl.spark_context()._jvm.org.apache.hadoop.fs.permission.FsPermission
        file_system.setPermission(hadoop_path, permission_class(f"{mode:03o}"))
        return
    for entry in (local, *local.rglob("*")):
        status, earlier_entry = entry.stat(), earlier_local / entry.relative_to(local)
        mode = status.st_mode & (mask | 0o7000)
        if earlier_entry.exists():
            earlier_status = earlier_entry.stat()
            mode &= earlier_status.st_mode | 0o7700
            if earlier_status.st_gid != status.st_gid:
                try:
                    os.chown(entry, -1, earlier_status.st_gid)
                except PermissionError:
                    mode &= ~0o070
        if mode != status.st_mode & 0o7777:
            with suppress(PermissionError):  # FAT and some network mounts have fixed modes
                entry.chmod(mode)


def _rename_path(source: PathLike, target: PathLike) -> None:
    """Rename `source` to `target`; raise InputError on failure or if a directory has appeared at `target`."""
    move_error = InputError(
        f"Cannot move {os.fspath(source)!r} to {os.fspath(target)!r}. Check the permissions."
    )
    conflict_error = InputError(f"Another run has just written {os.fspath(target)!r}. Choose another path.")
    if (local := get_local_path(source)) and (local_target := get_local_path(target)):
        try:
            local.rename(local_target)
        except OSError as error:
            is_conflict = error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.EISDIR)
            raise conflict_error if is_conflict else move_error from None
        get_checksum_path(local_target).unlink(missing_ok=True)  # it is that of an earlier file
        return
    file_system, hadoop_path = resolve_hadoop_path(source)
    if not file_system.rename(hadoop_path, resolve_hadoop_path(target)[1]):
        raise move_error
    # Like `mv`, Hadoop moves into a directory that has appeared at the target.
    nested_path = f"{os.fspath(target)}/{hadoop_path.getName()}"
    if is_directory(target) and path_exists(nested_path):
        file_system.rename(resolve_hadoop_path(nested_path)[1], hadoop_path)
        raise conflict_error
