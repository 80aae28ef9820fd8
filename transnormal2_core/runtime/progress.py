"""A progress bar that uses only the standard library, because it also runs in a stock Blender."""

import datetime
import logging
import math
import sys
import time

from .worker_process import send_status

logger = logging.getLogger(__name__)

_BAR_WIDTH = 24
_TERMINAL_INTERVAL_SECONDS = 0.1
_LOG_FILE_INTERVAL_SECONDS = 10


class ProgressBar:
    """Draws on stderr while INFO messages are enabled. In a worker process, it also reports to the parent."""

    def __init__(self, label: str, total_count: int, completed_count: int = 0) -> None:
        self.label = label
        self.total_count = total_count
        self.completed_count = completed_count
        self._initial_count = completed_count
        self._start_time = time.monotonic()
        self._last_draw_time = -math.inf

    def advance(self, count: int = 1, note: str = "") -> None:
        self.completed_count += count
        status = f"{self.completed_count}/{self.total_count}, {self._format_remaining_time()} left"
        send_status(status, min(self.completed_count / max(self.total_count, 1), 1), note)
        if logger.isEnabledFor(logging.INFO):
            self._draw_bar(f"{status}  {note}".rstrip())

    def _format_remaining_time(self) -> str:
        measured_count = self.completed_count - self._initial_count
        if not measured_count:
            return "?"
        seconds_per_item = (time.monotonic() - self._start_time) / measured_count
        remaining_count = max(self.total_count - self.completed_count, 0)
        return str(datetime.timedelta(seconds=round(remaining_count * seconds_per_item)))

    def _draw_bar(self, text: str) -> None:
        is_terminal = sys.stderr.isatty()
        is_finished = self.completed_count >= self.total_count
        interval_seconds = _TERMINAL_INTERVAL_SECONDS if is_terminal else _LOG_FILE_INTERVAL_SECONDS
        if not is_finished and time.monotonic() - self._last_draw_time <= interval_seconds:
            return
        self._last_draw_time = time.monotonic()
        bar = "#" * min(_BAR_WIDTH * self.completed_count // max(self.total_count, 1), _BAR_WIDTH)
        line = f"{self.label} [{bar:-<{_BAR_WIDTH}}] {text}"
        end = "" if is_terminal and not is_finished else "\n"
        print(f"\r{line}\033[K" if is_terminal else line, end=end, file=sys.stderr, flush=True)
