"""Waiting for another process, with a timeout."""

import time


def wait_until(get_value, timeout_seconds=60):
    """Call `get_value` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_seconds} s."
        time.sleep(0.03)
    return value
