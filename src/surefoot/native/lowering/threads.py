"""Sharing a program's large loops between threads.

The caller runs the program. At a shared loop it posts the loop as a few parts, and it and its
helpers each take parts until none is left. So a helper that is late, or never comes, costs nothing.
Helpers wait in machine code, where they answer within a microsecond, and only while a call lasts.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np

from surefoot.core import machine

_MOST_THREADS = 16  # Few loops have more parts worth sharing.


class Team(ctypes.Structure):
    """What the threads of one call share. `RUNTIME` has the same fields."""

    _fields_ = (
        ("loop", ctypes.c_void_p),  # The function that runs a part,
        ("captured", ctypes.c_void_p),  # and the values that it reads.
        ("unclaimed", ctypes.c_int64),
        ("unfinished", ctypes.c_int64),
        ("n_parts", ctypes.c_int64),
        ("scratch", ctypes.c_void_p),
        ("scratch_each", ctypes.c_int64),  # In bytes, for each part.
        ("give_way", ctypes.c_void_p),
        ("is_running", ctypes.c_int64),
    )


_FIELDS = "\n".join(
    f"%{name} = getelementptr i64, ptr %team, i64 {number}"
    for number, (name, _) in enumerate(Team._fields_)
)
RUNTIME = f"""
define private void @take_parts(ptr %team) nounwind {{
{_FIELDS}
br label %look
look:
%left = load atomic i64, ptr %unclaimed acquire, align 8
%is_none = icmp eq i64 %left, 0
br i1 %is_none, label %done, label %claim
claim:
%fewer = sub i64 %left, 1
%swap = cmpxchg ptr %unclaimed, i64 %left, i64 %fewer acquire monotonic
%is_mine = extractvalue {{i64, i1}} %swap, 1
br i1 %is_mine, label %work, label %look
work:
%function = load ptr, ptr %loop
%values = load ptr, ptr %captured
%n = load i64, ptr %n_parts
%part = sub i64 %n, %left
%memory = load ptr, ptr %scratch
%bytes = load i64, ptr %scratch_each
%start = mul i64 %part, %bytes
%own = getelementptr i8, ptr %memory, i64 %start
call void %function(ptr %values, i64 %part, i64 %n, ptr %own)
%before = atomicrmw sub ptr %unfinished, i64 1 release
br label %look
done:
ret void
}}

; Take parts until the number at %counter is 0. In between, let any other thread have the core.
define private void @work_until_zero(ptr %team, ptr %counter) nounwind {{
{_FIELDS}
%pause = load ptr, ptr %give_way
br label %again
again:
call void @take_parts(ptr %team)
%count = load atomic i64, ptr %counter acquire, align 8
%is_over = icmp eq i64 %count, 0
br i1 %is_over, label %done, label %wait
wait:
call void %pause()
br label %again
done:
ret void
}}

define private void @share(ptr %team, ptr %function, ptr %values) nounwind {{
{_FIELDS}
%n = load i64, ptr %n_parts
store ptr %function, ptr %loop
store ptr %values, ptr %captured
store atomic i64 %n, ptr %unfinished monotonic, align 8
store atomic i64 %n, ptr %unclaimed release, align 8
call void @work_until_zero(ptr %team, ptr %unfinished)
ret void
}}

define private void @stand_by(ptr %team) nounwind {{
{_FIELDS}
call void @work_until_zero(ptr %team, ptr %is_running)
ret void
}}"""


def n_threads() -> int:
    """How many threads a call may use. Schedulers and process pools set OpenMP's variable."""
    if machine.shares_cores():
        return 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    most = int(asked) if asked.isdecimal() else 0
    return min(machine.usable_cores(), most or _MOST_THREADS, _MOST_THREADS)


def new_team(scratch: np.ndarray) -> Team:
    """A team with a thread for each row of these bytes. The caller must keep them alive."""
    if sys.platform == "win32":
        give_way = ctypes.windll.kernel32.SwitchToThread
    else:
        give_way = ctypes.CDLL(None).sched_yield
    return Team(
        n_parts=len(scratch),
        scratch=scratch.ctypes.data,
        scratch_each=scratch.shape[1],
        give_way=ctypes.cast(give_way, ctypes.c_void_p),
    )


def run_with_helpers(team: Team, run: Callable[[], None], stand_by: Callable[[], None]) -> None:
    """Call `run` here, and meanwhile `stand_by` on the team's other threads."""
    try:
        team.is_running = 1
        with suppress(RuntimeError):  # No thread can start, as when Python is exiting.
            for _ in range(team.n_parts - 1):
                _helpers(team.n_parts - 1).submit(stand_by)
        run()
    finally:
        team.is_running = 0


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "surefoot-native")
