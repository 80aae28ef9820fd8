"""The log handler for the terminal. The add-on's handler is `worker_process.StatusHandler`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

LOGGER_NAMES = ("transnormal2_core", "datagen")


class _TerminalHandler(logging.Handler):
    """Writes to the current `sys.stderr`, with the level's name in front of warnings and errors."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            erase_progress_bar = "\r\033[K" if sys.stderr.isatty() else ""
            prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
            print(f"{erase_progress_bar}{prefix}{self.format(record)}", file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


@contextmanager
def log_to_terminal() -> Iterator[None]:
    """Print the packages' log records to stderr, from level INFO unless a logger has a level. Calls may be nested."""
    handler = _TerminalHandler()
    with ExitStack() as cleanup:
        for logger in map(logging.getLogger, LOGGER_NAMES):
            if not any(isinstance(attached, _TerminalHandler) for attached in logger.handlers):
                logger.addHandler(handler)
                cleanup.callback(logger.removeHandler, handler)
            if logger.level == logging.NOTSET:
                logger.setLevel(logging.INFO)
                cleanup.callback(logger.setLevel, logging.NOTSET)
        yield
