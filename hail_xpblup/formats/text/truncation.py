"""Detection of compression and truncation from the first and last bytes of a text file."""

import logging

from ...errors import InputError

logger = logging.getLogger(__name__)

END_BYTE_COUNT = 28  # of each end
_BGZIP_END = bytes.fromhex("0600424302001b0003000000000000000000")  # of the empty block that closes the file


def detect_compression(start: bytes) -> str:
    """Return the extension of the compression of a file that begins with `start`: "", ".gz", ".bgz" or ".zst"."""
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        return ".zst"
    if start[:2] not in (b"\x1f\x8b", b"\x1f"):  # the second is truncated inside the magic number
        return ""
    return ".bgz" if start[3:4] == b"\x04" and start[12:14] == b"BC" else ".gz"


def make_decompression_error(path: str) -> InputError:
    """Return the InputError for a compressed file at `path` that is truncated or corrupt."""
    return InputError(
        f"{path!r} is truncated or damaged: it cannot be decompressed. Download or copy it again."
    )


def check_truncation(path: str, size: int, start: bytes, end: bytes) -> None:
    """Report the truncations that neither a decompressor nor a count of the last row's cells would detect."""
    extension = detect_compression(start)
    # A bgzip file that is truncated between blocks is still valid gzip.
    if extension == ".bgz" and not end.endswith(_BGZIP_END):
        raise make_decompression_error(path)
    # Editors and spreadsheets often omit the last line break, so this cannot be an error.
    if size and not extension and not end.rstrip(b" \t\0\x1a").endswith((b"\n", b"\r")):
        logger.warning(f"{path!r} ends without a line break, so it may be truncated. Check its last line.")
