"""Both ends of a long-lived child process that answers JSON requests.

Requests go to the child's stdin. Replies are lines in a file, and the child's stdout and stderr go to a log file.
Polling therefore never blocks, needs no thread in the parent, and is not affected by libraries that print.

Each request is answered by any number of `StatusUpdate` messages, and then by one final reply: the handler's result
with the key `done`, or an `ErrorReply`.
"""

import contextlib
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypedDict

from ..errors import get_user_message
from .logs import LOGGER_NAMES

Message = dict[str, Any]  # A decoded JSON object. `service/messages.py` has the type of each command's messages.

_REPLIES_VARIABLE = "TRANSNORMAL2_REPLIES"
_CREATION_FLAGS = getattr(subprocess, "CREATE_NO_WINDOW", 0)
_LOG_TAIL_BYTES = 4096
_CLEANUP_SCRIPT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class StatusUpdate(TypedDict, total=False):
    status: str  # One line, shown on the progress bar.
    progress: float  # From 0 to 1.
    note: str  # Detail of the last finished step: a sample's key, or the training loss.


class ErrorReply(TypedDict, total=False):
    error: str
    expected: bool  # True if the user can fix the cause.
    crashed: bool  # True if the process exited or timed out.


def is_final_reply(message: Mapping[str, object]) -> bool:
    return "done" in message or "error" in message


def _kill_process_tree(pid: int) -> None:
    """Kill the session leader `pid` and the programs that it started, such as pip."""
    if sys.platform == "win32":
        command = ["taskkill", "/F", "/T", "/PID", str(pid)]
        subprocess.run(command, capture_output=True, check=False, creationflags=_CREATION_FLAGS)
    else:
        os.killpg(pid, signal.SIGKILL)


class WorkerProcess:
    """The parent's end: starts `command`, which must call `serve_requests`."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], directory_variables: Sequence[str] = ()
    ) -> None:
        """`directory_variables` names environment variables that, like TMPDIR, are set to `self.directory`."""
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="transnormal2-", ignore_cleanup_errors=True)
        self.directory = Path(self._temporary_directory.name)
        replies_path = self.directory / "replies"
        self._replies_file = replies_path.open("a+b", buffering=0)
        self._partial_line = b""
        directories = dict.fromkeys(("TMPDIR", "TEMP", "TMP", *directory_variables), str(self.directory))
        with (self.directory / "log").open("wb") as log_file:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env={**os.environ, **directories, **environment, _REPLIES_VARIABLE: str(replies_path)},
                start_new_session=True,  # Ctrl-C reaches only the parent, which then stops its children.
                creationflags=_CREATION_FLAGS,
            )
        self.last_message_time = time.monotonic()

    def send_request(self, request: Mapping[str, object]) -> None:
        assert self.process.stdin is not None
        self.last_message_time = time.monotonic()
        with contextlib.suppress(OSError):  # If the child has exited, `poll_messages` reports it.
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()

    def poll_messages(self, timeout_seconds: float) -> list[Message]:
        """Return the new messages, without blocking.

        If the child has exited, or has sent nothing for `timeout_seconds`, return an `ErrorReply` with `crashed`.
        """
        exit_status = self.process.poll()
        *lines, self._partial_line = (self._partial_line + self._replies_file.read()).split(b"\n")
        if lines:
            self.last_message_time = time.monotonic()
            return [json.loads(line) for line in lines]
        if exit_status is not None:
            error = f"The worker stopped with status {exit_status}. {self.read_log_tail()}"
        elif time.monotonic() - self.last_message_time > timeout_seconds:
            error = f"The worker gave no answer for {timeout_seconds:.0f} s and was stopped."
        else:
            return []
        return [dict(ErrorReply(error=error, crashed=True))]

    def read_log_tail(self, line_count: int = 3) -> str:
        with (self.directory / "log").open("rb") as log_file:
            log_file.seek(max(0, log_file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            return "\n".join(log_file.read().decode(errors="replace").strip().splitlines()[-line_count:])

    def close(self) -> None:
        """Kill the child and delete its directory."""
        if self.process.poll() is None:
            _kill_process_tree(self.process.pid)
        with contextlib.suppress(OSError):
            assert self.process.stdin is not None
            self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # Freeing gigabytes takes longer than a UI may block.
            self.process.wait(0.05)
        self._replies_file.close()
        self._temporary_directory.cleanup()


def send_to_parent(message: Mapping[str, object]) -> None:
    """Append `message` to the replies file. Outside a worker process, do nothing."""
    if replies_path := os.environ.get(_REPLIES_VARIABLE):
        with Path(replies_path).open("ab") as file:
            file.write(json.dumps(message).encode() + b"\n")


def send_status(status: str, progress: float | None = None, note: str | None = None) -> None:
    """Send a `StatusUpdate`, which also resets the parent's timeout. Unlike a log record, it reaches no terminal."""
    update = StatusUpdate(status=status)
    if progress is not None:
        update["progress"] = progress
    if note is not None:
        update["note"] = note
    send_to_parent(update)


class StatusHandler(logging.Handler):
    """Sends the first line of each log record to the parent process as a status, for the add-on's progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            send_status(record.getMessage().strip().partition("\n")[0])
        except Exception:
            self.handleError(record)


def _install_status_handler() -> None:
    handler = StatusHandler(logging.INFO)
    for name in LOGGER_NAMES:
        logger = logging.getLogger(name)
        logger.addHandler(handler)
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))


def _read_requests(stream: BinaryIO, requests: queue.SimpleQueue[bytes]) -> NoReturn:
    """Queue each line of `stream`. When the parent closes it, exit the process, even during a request."""
    for line in stream:
        requests.put(line)
    try:
        # A killed parent cannot delete the worker's directory, and this process cannot while a handler writes to it.
        # A third process deletes it once its stdin closes, so the reference is held until this process exits.
        directory = Path(os.environ[_REPLIES_VARIABLE]).parent
        _cleanup_process = subprocess.Popen(
            [sys.executable, "-I", "-c", _CLEANUP_SCRIPT, str(directory)],
            stdin=subprocess.PIPE,
            start_new_session=True,
            creationflags=_CREATION_FLAGS,
        )
    finally:
        if sys.platform != "win32" and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(0)


def serve_requests(handle_request: Callable[[Any], Mapping[str, object]]) -> NoReturn:
    """The child's end: answer each request with the result of `handle_request`, until the parent exits."""
    _install_status_handler()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    # A blocking read of descriptor 0 would stall forked children, and on Windows every other user of that handle.
    stream = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_read_requests, args=(stream, requests), daemon=True).start()
    while True:
        request = json.loads(requests.get())
        try:
            send_to_parent({**handle_request(request), "done": True})
        except Exception as error:
            traceback.print_exc()
            message = get_user_message(error)
            send_to_parent(ErrorReply(error=message or f"{type(error).__name__}: {error}", expected=bool(message)))
