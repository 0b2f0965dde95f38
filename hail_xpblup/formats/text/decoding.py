"""From a local file to batches of numbered lines, in bounded memory."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ...errors import InputError
from . import truncation

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 4 << 20
_FIRST_BLOCK_BYTES = 128 << 10  # the header needs no more, and keeps its block from the fast parser
MAX_LINE_LENGTH = 256 << 20
# In order of preference: nearly any bytes are valid Windows-1252, but only UTF-8 is valid UTF-8.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
# In a file that is not valid UTF-8, this shows a mix of encodings, which would split the levels of a category.
_UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]")


def check_file_end(path: Path, display_name: str) -> None:
    """Apply `truncation.check_truncation` to a local file."""
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            start = file.read(truncation.END_BYTE_COUNT)
            file.seek(max(size - truncation.END_BYTE_COUNT, 0))
            truncation.check_truncation(display_name, size, start, file.read())
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None


@dataclass(frozen=True)
class TextBlock:
    """Consecutive lines of a file, without the last line break."""

    text: str
    first_line: int  # from 1
    is_unterminated: bool = False  # a last line without a line break has a block of its own

    def split_lines(self) -> pl.DataFrame:
        """Return the columns `line` and `text`, and `is_unterminated` if that is true."""
        texts = pl.Series("text", [self.text]).str.split("\n")[0].to_frame("text")
        lines = texts.select(line=pl.int_range(self.first_line, self.first_line + pl.len()), text="text")
        return lines.with_columns(is_unterminated=True) if self.is_unterminated else lines


def read_text_blocks(path: Path, display_name: str) -> Iterator[TextBlock]:
    """Yield the text of a file in blocks of whole lines."""
    first_line, remainder = 1, ""
    for block in _decode_blocks(path, display_name):
        text, line_break, remainder = (remainder + block).rpartition("\n")
        if len(remainder) > MAX_LINE_LENGTH:
            raise InputError(
                f"{display_name}: a line is longer than {MAX_LINE_LENGTH:,} characters. Check that it is a table."
            )
        if line_break:
            yield TextBlock(text, first_line)
            first_line += text.count("\n") + 1
    if remainder := remainder.rstrip("\x1a"):  # the end-of-file mark of DOS
        yield TextBlock(remainder, first_line, is_unterminated=True)


def _decode_blocks(path: Path, display_name: str) -> Iterator[str]:
    """Yield text whose line breaks are all `\\n`. The first block that is not ASCII decides the encoding."""
    decoder, encoding = None, "ascii"
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        for block in _read_blocks(path, display_name):
            if decoder is None and not block.isascii():
                import charset_normalizer

                matches = charset_normalizer.from_bytes(
                    block, cp_isolation=_ENCODINGS, threshold=float("inf")
                )
                encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")
                decoder = codecs.getincrementaldecoder(encoding)()
            # Concatenated files have a byte order mark at the start of each part.
            text = decoder.decode(block).replace("\ufeff", "") if decoder else block.decode()
            if "\0" in text or (encoding == "cp1252" and _UTF8_LETTER.search(block)):
                raise _make_encoding_error(display_name)
            yield newlines.decode(text)
        yield newlines.decode(decoder.decode(b"", final=True) if decoder else "", final=True)
    except UnicodeDecodeError:
        raise _make_encoding_error(display_name) from None


def _read_blocks(path: Path, display_name: str) -> Iterator[bytes]:
    """Yield decompressed blocks that do not end inside a character."""
    try:
        with path.open("rb") as raw:
            compression = truncation.detect_compression(raw.peek(truncation.END_BYTE_COUNT))
            file: io.BufferedIOBase = raw
            if compression:
                file = zstd.ZstdFile(raw) if compression == ".zst" else gzip.GzipFile(fileobj=raw)
            size = min(_FIRST_BLOCK_BYTES, BLOCK_BYTES)
            while block := file.read(size):
                while block[-1] >= 0x80 and len(block) < size + 4096 and (extension := file.read(4)):
                    block += extension
                yield block
                size = BLOCK_BYTES
    except (gzip.BadGzipFile, EOFError, zlib.error, zstd.ZstdError):
        raise truncation.make_decompression_error(display_name) from None


def _make_encoding_error(display_name: str) -> InputError:
    """Return the InputError for a file that is not text in a supported encoding."""
    return InputError(
        f"{display_name}: this is not UTF-8, UTF-16 or Windows-1252 text throughout, plain or gzipped. "
        'Unpack an archive, save a workbook as "CSV UTF-8", and other text as UTF-8.'
    )
