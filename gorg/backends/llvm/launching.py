"""How `main` launches a kernel that may be large: on which threads, and when it polls."""

from gorg.backends import effort
from gorg.backends.llvm.frame import Field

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
