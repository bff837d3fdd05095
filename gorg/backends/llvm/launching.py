"""How `main` launches a kernel that may be large: on which threads, and when it polls.

Python runs signal handlers only on its main thread. So a long kernel is *supervised*: it runs on a
thread of its own, while the caller's makes way for signals. If a handler raises, the kernel is told
to stop, and gives up at the next turn of any long loop. Starting a thread is brief beside it.
"""

import functools

from gorg.backends import effort
from gorg.backends.llvm import linker
from gorg.backends.llvm.frame import POLL_MICROSECONDS, Field, Request

POLL_COST = 1 << 24
"""`main` polls after this much `effort.cost`, which takes a millisecond or so."""
# Below this, counting would be a measurable part of a kernel's time.
_TINY_COST = 1 << 16

# A long kernel is supervised. Around any other, it polls once enough has been done: the first poll
# of a call only starts the clock.
TEXT = f"""\
define internal i64 @launch(
    ptr %frame, ptr %kernel, ptr %table, i64 %tasks, i64 %threads, i64 %cost) {{
entry:
  %is_alone = icmp eq i64 %threads, 1
  %is_tiny = icmp ult i64 %cost, {_TINY_COST}
  %is_direct = and i1 %is_alone, %is_tiny
  br i1 %is_direct, label %direct, label %count
direct:
  call void %kernel(ptr %frame, ptr %table, i64 0, i64 %tasks, i64 0)
  ret i64 0
count:
  %spent.at = getelementptr i64, ptr %frame, i64 {Field.SPENT:d}
  %earlier = load i64, ptr %spent.at
  %spent = add i64 %earlier, %cost
  store i64 %spent, ptr %spent.at
  %is_due = icmp ugt i64 %spent, {POLL_COST}
  %may_poll = icmp ne i64 %cost, 0
  %polls = and i1 %is_due, %may_poll
  br i1 %polls, label %before, label %quiet
quiet:
  call void @share(ptr %frame, ptr %kernel, ptr %table, i64 %tasks, i64 %threads)
  ret i64 0
before:
  store i64 0, ptr %spent.at
  %poll.at = getelementptr i64, ptr %frame, i64 {Field.POLL:d}
  %poll = load ptr, ptr %poll.at
  %first = call i64 %poll(ptr %frame)
  %has_raised = icmp ne i64 %first, 0
  br i1 %has_raised, label %raised, label %measure
raised:
  ret i64 %first
measure:
  %supervise.at = getelementptr i64, ptr %frame, i64 {Field.SUPERVISE:d}
  %supervise = load ptr, ptr %supervise.at
  %can_supervise = icmp ne ptr %supervise, null
  %is_long = icmp uge i64 %cost, {effort.LONG}
  %is_supervised = and i1 %can_supervise, %is_long
  br i1 %is_supervised, label %long, label %brief
long:
  %status = call i64 %supervise(
      ptr @share, ptr %frame, ptr %kernel, ptr %table, i64 %tasks, i64 %threads)
  ret i64 %status
brief:
  call void @share(ptr %frame, ptr %kernel, ptr %table, i64 %tasks, i64 %threads)
  %second = call i64 %poll(ptr %frame)
  ret i64 %second
}}

define internal void @share(ptr %frame, ptr %kernel, ptr %table, i64 %tasks, i64 %threads) {{
entry:
  %are_few = icmp ult i64 %tasks, %threads
  %useful = select i1 %are_few, i64 %tasks, i64 %threads
  switch i64 %useful, label %shared [i64 0, label %done  i64 1, label %alone]
alone:
  call void %kernel(ptr %frame, ptr %table, i64 0, i64 %tasks, i64 0)
  br label %done
shared:
  %parallel.at = getelementptr i64, ptr %frame, i64 {Field.PARALLEL:d}
  %parallel = load ptr, ptr %parallel.at
  %pool.at = getelementptr i64, ptr %frame, i64 {Field.POOL:d}
  %pool = load ptr, ptr %pool.at
  call void %parallel(ptr %pool, ptr %kernel, ptr %frame, ptr %table, i64 %tasks, i64 %useful)
  br label %done
done:
  ret void
}}"""

EXPORTED = TEXT.replace("define internal i64 @launch", "define i64 @launch")

_SUPERVISE = f"""\
%Job = type {{ptr, ptr, ptr, ptr, i64, i64, ptr}}  ; `share`, its five arguments, and a lock

declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare void @PyThread_free_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare i32 @getpid()

define internal void @run(ptr %job.at) {{
  %job = load %Job, ptr %job.at
  %share = extractvalue %Job %job, 0
  %frame = extractvalue %Job %job, 1
  %kernel = extractvalue %Job %job, 2
  %table = extractvalue %Job %job, 3
  %tasks = extractvalue %Job %job, 4
  %threads = extractvalue %Job %job, 5
  %lock = extractvalue %Job %job, 6
  call void %share(ptr %frame, ptr %kernel, ptr %table, i64 %tasks, i64 %threads)
  call void @PyThread_release_lock(ptr %lock)
  ret void
}}

define i64 @gorg_supervise(
    ptr %share, ptr %frame, ptr %kernel, ptr %table, i64 %tasks, i64 %threads) {{
entry:
  %job.at = alloca %Job
  %process = call i32 @getpid()
  %host.at = getelementptr i64, ptr %frame, i64 {Field.HOST:d}
  %host = load ptr, ptr %host.at
  %lock = call ptr @PyThread_allocate_lock()
  %has_lock = icmp ne ptr %lock, null
  br i1 %has_lock, label %start, label %alone
start:
  call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 -1, i32 0)
  %job0 = insertvalue %Job poison, ptr %share, 0
  %job1 = insertvalue %Job %job0, ptr %frame, 1
  %job2 = insertvalue %Job %job1, ptr %kernel, 2
  %job3 = insertvalue %Job %job2, ptr %table, 3
  %job4 = insertvalue %Job %job3, i64 %tasks, 4
  %job5 = insertvalue %Job %job4, i64 %threads, 5
  %job = insertvalue %Job %job5, ptr %lock, 6
  store %Job %job, ptr %job.at
  %thread = call i64 @PyThread_start_new_thread(ptr @run, ptr %job.at)
  %has_thread = icmp ne i64 %thread, -1
  br i1 %has_thread, label %wait, label %refused
refused:
  call void @PyThread_free_lock(ptr %lock)
  br label %alone
alone:
  call void %share(ptr %frame, ptr %kernel, ptr %table, i64 %tasks, i64 %threads)
  ret i64 0
wait:
  %acquired = call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 {POLL_MICROSECONDS}, i32 0)
  %status = call i64 %host(ptr %frame, i64 {Request.POLL:d})
  %has_raised = icmp ne i64 %status, 0
  %is_done = icmp eq i32 %acquired, 1
  br i1 %is_done, label %done, label %running
running:
  %now = call i32 @getpid()
  %is_child = icmp ne i32 %now, %process
  br i1 %is_child, label %child, label %parent
child:  ; A handler has forked, and the kernel's threads are not in this process.
  br i1 %has_raised, label %done, label %orphaned
orphaned:
  %refusal = call i64 %host(ptr %frame, i64 {Request.FORKED:d})
  ret i64 %refusal
parent:
  br i1 %has_raised, label %stop, label %wait
stop:
  %stop.at = getelementptr i64, ptr %frame, i64 {Field.STOP:d}
  store atomic i64 1, ptr %stop.at monotonic, align 8
  call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 -1, i32 0)
  br label %done
done:
  call void @PyThread_free_lock(ptr %lock)
  ret i64 %status
}}"""


def imported(text: str) -> str:
    """A module that links to the bridge's `launch`. A copy of its own takes 4 ms to compile."""
    return text.replace(TEXT, "declare i64 @launch(ptr, ptr, ptr, i64, i64, i64)")


@functools.cache
def supervisor() -> int:
    """The address for `Field.SUPERVISE`."""
    return int(linker.runtime(_SUPERVISE, ["gorg_supervise"], quickly=True)["gorg_supervise"])
