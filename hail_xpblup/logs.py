"""The package's logger. Its messages hold counts only, never a sample's ID or values."""

import logging
import sys


class _StandardErrorHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which notebooks and progress bars replace."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        sys.stderr.write(f"hail-xpblup: {level}{self.format(record)}\n")
        sys.stderr.flush()


def add_default_handler() -> None:
    """Show the messages unless the caller has configured the logger: a fit must report what it left out."""
    logger = logging.getLogger(__package__)
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(_StandardErrorHandler())
        logger.propagate = False
