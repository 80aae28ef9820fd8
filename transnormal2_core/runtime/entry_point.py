"""The logging and error handling that every command-line entry point shares."""

import logging
from collections.abc import Callable

from ..errors import get_user_message
from .logs import log_to_terminal

logger = logging.getLogger(__name__)

_INTERRUPTED_STATUS = 130  # 128 + SIGINT, as shells report it.


def run_command(command: Callable[[], int]) -> int:
    """Return the exit status of `command`. An error that the user can fix is logged without a traceback."""
    with log_to_terminal():
        try:
            return command()
        except KeyboardInterrupt:
            logger.info("Interrupted. Finished work is kept.")
            return _INTERRUPTED_STATUS
        except Exception as error:
            message = get_user_message(error)
            if message is None:
                raise
            logger.error(message)
            return 1
