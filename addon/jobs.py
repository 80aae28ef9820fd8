"""The job scheduler. A job is a generator that a timer advances in short steps, so that the window never blocks."""

import logging
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

import bpy

from transnormal2_core.errors import get_user_message
from transnormal2_core.runtime.worker_process import StatusUpdate

logger = logging.getLogger(__name__)

T = TypeVar("T")
Slot = Literal["estimate", "dataset", "engine"]  # One job can run in each slot.
Task = Generator[StatusUpdate | None, None, T]  # Yields while it waits, and returns its result.
JobGenerator = Task[str]  # Returns the message for the panel.
OperatorResult = set[Literal["RUNNING_MODAL", "CANCELLED", "FINISHED", "PASS_THROUGH", "INTERFACE"]]

_STEP_INTERVAL_SECONDS = 0.015
_REDRAW_INTERVAL_SECONDS = 0.7  # With software rendering, each redraw takes CPU time from the job.


@dataclass
class Job:
    generator: JobGenerator
    status: StatusUpdate = field(default_factory=lambda: StatusUpdate(status="Starting"))
    drawn_status: StatusUpdate | None = None
    next_redraw_time: float = 0


class Outcome(NamedTuple):
    level: Literal["INFO", "ERROR"]
    message: str


running_jobs: dict[Slot, Job] = {}
outcomes: dict[Slot, Outcome] = {}  # How the last job of each slot ended.


def request_redraw(sidebars_only: bool = False) -> None:
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            if area.type in ("VIEW_3D", "IMAGE_EDITOR", "PREFERENCES"):
                for region in area.regions:
                    if not sidebars_only or region.type == "UI" or area.type == "PREFERENCES":
                        region.tag_redraw()


def _update_status(job: Job, status_update: StatusUpdate) -> None:
    job.status.update(status_update)
    if job.status != job.drawn_status and time.monotonic() > job.next_redraw_time:
        job.drawn_status = job.status.copy()
        job.next_redraw_time = time.monotonic() + _REDRAW_INTERVAL_SECONDS
        request_redraw(sidebars_only=True)


def _advance_job(slot: Slot) -> None:
    job = running_jobs[slot]
    try:
        status_update = next(job.generator)
    except StopIteration as stop:
        outcomes[slot] = Outcome("INFO", stop.value)
    except Exception as error:
        message = get_user_message(error)
        if message is None:
            logger.exception("The %s job failed.", slot)
        outcomes[slot] = Outcome("ERROR", message or f"{type(error).__name__}: {error}")
    else:
        _update_status(job, status_update or {})
        return
    del running_jobs[slot]
    request_redraw()


def _advance_all_jobs() -> float | None:
    """The timer's callback: return the seconds until the next call, or None to stop."""
    for slot in list(running_jobs):
        _advance_job(slot)
    return _STEP_INTERVAL_SECONDS if running_jobs else None


def start_job(slot: Slot, generator: JobGenerator) -> None:
    """Replace the job of `slot` and run the first step. In background mode no timer runs, so run all steps."""
    cancel_job(slot)
    outcomes.pop(slot, None)
    running_jobs[slot] = Job(generator)
    _advance_job(slot)
    while bpy.app.background and slot in running_jobs:
        time.sleep(_STEP_INTERVAL_SECONDS / 3)
        _advance_job(slot)
    if running_jobs and not bpy.app.timers.is_registered(_advance_all_jobs):
        bpy.app.timers.register(_advance_all_jobs, persistent=True)


def start_and_report(operator: bpy.types.Operator, slot: Slot, generator: JobGenerator) -> OperatorResult:
    """Call `start_job`. If the job has ended by then, report its outcome through `operator`."""
    start_job(slot, generator)
    outcome = outcomes.get(slot, Outcome("INFO", ""))
    if outcome.message:
        operator.report({outcome.level}, outcome.message)
    return {"CANCELLED"} if outcome.level == "ERROR" else {"FINISHED"}


def run_and_report(operator: bpy.types.Operator, action: Callable[[], str]) -> OperatorResult:
    """Call `action` now, and report the message that it returns, or the error that the user can fix."""
    try:
        operator.report({"INFO"}, action())
    except Exception as error:
        if (message := get_user_message(error)) is None:
            raise
        operator.report({"ERROR"}, message)
        return {"CANCELLED"}
    return {"FINISHED"}


def cancel_job(slot: Slot) -> None:
    if job := running_jobs.pop(slot, None):
        job.generator.close()
        outcomes[slot] = Outcome("INFO", "Cancelled.")


@bpy.app.handlers.persistent
def _cancel_estimate_on_load(*_: object) -> None:
    """An estimate belongs to the file that is closing. Dataset and training jobs continue."""
    cancel_job("estimate")
    outcomes.pop("estimate", None)


class TRANSNORMAL2_OT_cancel(bpy.types.Operator):
    """Stop the job. Finished work is kept"""

    bl_idname = "transnormal2.cancel"
    bl_label = "Cancel"
    bl_options = {"INTERNAL"}

    slot: bpy.props.StringProperty(default="estimate")

    def execute(self, context: bpy.types.Context) -> OperatorResult:
        cancel_job(self.slot)
        request_redraw()
        return {"FINISHED"}


CLASSES = (TRANSNORMAL2_OT_cancel,)


def register() -> None:
    bpy.app.handlers.load_pre.append(_cancel_estimate_on_load)


def unregister() -> None:
    bpy.app.handlers.load_pre.remove(_cancel_estimate_on_load)
    for slot in list(running_jobs):
        cancel_job(slot)
    if bpy.app.timers.is_registered(_advance_all_jobs):
        bpy.app.timers.unregister(_advance_all_jobs)
