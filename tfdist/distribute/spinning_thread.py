"""Keep a library's busy-waiting thread from taking time from training."""

import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

_LOOKS = 20
_LOOK_SECONDS = 0.002


def thread_ids() -> set[int]:
    return {thread.id for thread in psutil.Process().threads()}


def idle_spinning_thread(among: Collection[int]) -> bool:
    """Let the newest of these threads that never sleeps run only when a core is otherwise idle."""
    if sys.platform != "linux":
        return False
    with suppress(psutil.Error, OSError):
        spinning = list(map(psutil.Process, among))
        for _ in range(_LOOKS):
            time.sleep(_LOOK_SECONDS)
            spinning = [thread for thread in spinning if thread.status() == psutil.STATUS_RUNNING]
        if spinning:
            newest = max(thread.pid for thread in spinning)
            os.sched_setscheduler(newest, os.SCHED_IDLE, os.sched_param(0))
            return True
    return False
