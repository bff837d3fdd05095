"""Running a long kernel on a thread of its own, while the caller's thread makes way for signals.

Python runs signal handlers only on its main thread. If one raises, the kernel is told to stop,
and gives up at the next turn of any long loop. Starting a thread is brief beside such a kernel.
"""

from __future__ import annotations

import functools

from gorg.backends.llvm import linker, target
from gorg.backends.llvm.frame import POLL_MICROSECONDS, Field, Request

_PYTHON = (
    "PyThread_acquire_lock_timed PyThread_allocate_lock PyThread_free_lock PyThread_release_lock"
    " PyThread_start_new_thread"
)

_TEXT = f"""\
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


@functools.cache
def address() -> int:
    """Of the function for `Field.SUPERVISE`."""
    code = linker.emit_object(_TEXT, target.host(), quickly=True)
    library = linker.load(code, ["gorg_supervise"], linker.python_addresses(_PYTHON.split()))
    linker.keep_for_good(library)
    return int(library["gorg_supervise"])
