"""What every step has in common: its name, and which of its errors are worth another try."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from dagster_shared.error import SerializableErrorInfo

from latentmill.errors import LatentmillError, MachineFault, UsageError
from resources import PROGRESS

RETRIES = dg.RetryPolicy(MachineFault.retries, MachineFault.first_wait, dg.Backoff.EXPONENTIAL, dg.Jitter.PLUS_MINUS)
# Where Dagster retries runs, this makes it retry one although it was a step that failed.
TRY_ELSEWHERE = "dagster/retry_on_asset_or_op_failure"


class _Stopped(dg.DagsterError, KeyboardInterrupt):
    """Dagster retries a step that gets a plain interrupt, but lets its own errors through."""


@contextmanager
def retrying_faults(context: dg.AssetExecutionContext, label: str) -> Iterator[None]:
    in_own_process = not context.get_step_execution_context().retry_mode.enabled
    if in_own_process and (run_process := multiprocessing.parent_process()):
        threading.Thread(target=_die_with, args=[run_process], daemon=True).start()
    try:
        yield
    except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError) as interrupt:
        # A step in a process of its own may have been pre-empted. In the run's process, the signal is the user's.
        if not in_own_process:
            raise _Stopped from interrupt
        raise
    except (MachineFault, OSError) as fault:
        if context.retry_number < RETRIES.max_retries:
            getattr(context.resources, PROGRESS).say(f"{label}: {fault}. Finished rows are kept; trying again shortly.")
        else:
            context.instance.add_run_tags(context.run.run_id, {TRY_ELSEWHERE: "true"})
        raise
    except LatentmillError as error:
        metadata = {"usage": isinstance(error, UsageError)}
        raise dg.Failure(str(error), metadata, allow_retries=False) from None


def _die_with(process: multiprocessing.process.BaseProcess) -> None:
    """Or a step whose run was killed would go on unseen, and keep the devices from the next."""
    process.join()
    os._exit(1)


def root_cause(error: SerializableErrorInfo) -> str:
    """What a step's innermost error said, without its type."""
    return root_cause(error.cause) if error.cause else error.message.strip().partition(": ")[2]


def plain(name: str) -> str:
    """Dagster's ops and groups have no hyphens."""
    return name.replace("-", "_")
