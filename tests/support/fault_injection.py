"""Fault injection: killing a command at random moments, and filling its disk."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from random import Random

import pytest

from transnormal2_core.cli import main

KILL_COUNT = 20
_PRELOADS = ["pytest", "transnormal2_core.imaging.image_io", "transnormal2_core.training.trainer", "torch._dynamo"]


def read_file_contents(root, pattern):
    """Return `{relative path: content}` for the files that match `pattern`, except hidden and partial ones."""
    paths = (path for path in root.glob(pattern) if not path.name.startswith("."))
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def _list_inodes(root):
    """Files are replaced atomically, so each write changes an inode. Return None if a file vanishes meanwhile."""
    with contextlib.suppress(FileNotFoundError):
        return {(path, path.stat().st_ino) for path in root.rglob("*")}


def _run_cli(arguments):
    sys.exit(main([str(argument) for argument in arguments]))


def _wait_for_changes(process, directory, change_count):
    """Return after `change_count` changes under `directory`, or when `process` exits."""
    previous_inodes = _list_inodes(directory)
    while change_count and process.is_alive():
        inodes = _list_inodes(directory)
        change_count -= inodes != previous_inodes
        previous_inodes = inodes
        time.sleep(0.001)


def iter_killed_runs(arguments, output_directory, max_change_count):
    """Yield after each SIGKILL of the command, sent after up to `max_change_count` changes to `output_directory`.

    Each run resumes the previous one. A run that completes is not counted, and its output is deleted.
    """
    if sys.platform != "linux":
        pytest.skip("a fork server with torch preloaded needs Linux")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADS)
    rng = Random(0)
    kill_count = 0
    while kill_count < KILL_COUNT:
        process = context.Process(target=_run_cli, args=(arguments,))
        process.start()
        _wait_for_changes(process, output_directory, rng.randint(1, max_change_count))
        time.sleep(rng.choice([0, rng.uniform(0, 0.01)]))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        if process.exitcode:
            kill_count += 1
            yield
        else:
            shutil.rmtree(output_directory)


@contextlib.contextmanager
def mount_small_tmpfs(directory, byte_count):
    """Mount a file system of `byte_count` bytes at `directory`, and yield a function that enlarges it."""
    directory.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={byte_count}", "tmpfs", directory]
    if sys.platform != "linux" or os.geteuid() or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs Linux, and root")
    try:
        yield lambda: subprocess.run(["mount", "-o", "remount,size=200m", directory], check=True)
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)
