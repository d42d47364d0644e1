"""Runs a sweep's tasks on this machine: virtual ones side by side, then wall-clock ones in turn."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from testbed.driver.setup import auto_threads
from testbed.sweep import process
from testbed.sweep.folder import Task


def run(tasks: Sequence[Task], jobs: int) -> Generator[tuple[Task, str | None]]:
    """Each task as it ends, with the reason if it failed. Closing this early interrupts those under way."""
    for clock, workers in (("virtual", jobs), ("wall", 1)):
        own = [task for task in tasks if task.settings.run.clock == clock]
        threads = auto_threads(min(workers, len(own)))
        lifeline, held = os.pipe()
        pool = ThreadPoolExecutor(workers)
        try:
            futures = {
                pool.submit(process.run, task.settings, task.folder.absolute(), lifeline, threads): task
                for task in own
            }
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            os.close(held)
            pool.shutdown()
            os.close(lifeline)
