"""Translate failures of the JVM or the operating system into errors that name the cause and the remedy."""

import re

from ..errors import InputError, ResourceError, XpblupError

DAMAGED_FILE_HINT = "It may be truncated or damaged: download or copy it again."
JVM_MEMORY_FAILURE_PATTERN = re.compile(
    "insufficient memory|Could not (reserve|allocate)|OutOfMemoryError|pthread_create"
)
_DISK_FULL_PATTERN = re.compile("No space left on device|Disk quota exceeded|File too large")
_TRUNCATED_FILE_PATTERN = re.compile(
    "EOFException|ChecksumException|Unexpected end of|[Pp]remature end of file"
    "|AssertionError(?s:.*)BinaryReader"  # Hail's BGEN reader asserts that each read is complete
)


def translate_known_failure(error: BaseException, operation: str) -> XpblupError | None:
    """Return the error to raise if `error` reports a full disk, a full heap or a truncated file; otherwise None.

    `operation` is a phrase for the message, such as "reading the genotypes".
    """
    message = str(error)
    if match := _DISK_FULL_PATTERN.search(message):
        return ResourceError(
            f"The disk ran out of space {operation} ({match[0]}). Free disk space for the output and the "
            "temporary files, or move them: tmp_dir (--tmp-dir) and TMPDIR set the temporary directories."
        )
    if "OutOfMemoryError" in message:
        return ResourceError(
            f"Spark ran out of memory {operation}. Increase spark.driver.memory or spark.executor.memory."
        )
    if _TRUNCATED_FILE_PATTERN.search(message):
        return InputError(f"Hail found a truncated or damaged file {operation}. Download or copy it again.")
    return None
