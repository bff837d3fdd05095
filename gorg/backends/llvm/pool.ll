; The threads that share a kernel's tasks. `pool.py` starts them, and describes the memory.
;
; The caller never waits for a worker that has not joined, so one that is asleep or descheduled
; costs nothing: its tasks are taken by whoever is awake.

%Pool = type {
  i64, [7 x i64],                 ; 0: 1 while some caller has the pool
  i64, [7 x i64],                 ; 2: the job's number << 32 | open << 31 | workers inside
  ptr, ptr, ptr, i64, i64,        ; 4: kernel, frame, table, tasks, threads
  [3 x i64],
  [0 x %Worker]                   ; 10: the caller is worker 0
}
%Worker = type {
  i64, [7 x i64],                 ; 0: the next task of this worker's share
  i64, ptr, ptr, i64, [4 x i64]   ; 2: asleep, the lock that it sleeps on, the pool, its number
}

declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @sched_yield()
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)

; One turn of a spin. Now and then it lets another process have the core.
define internal void @relax(i64 %turn) {
  %phase = and i64 %turn, 127
  %is_time = icmp eq i64 %phase, 127
  br i1 %is_time, label %yield, label %pause
yield:
  call i32 @sched_yield()
  ret void
pause:
  call void PAUSE
  ret void
}

; Run one's own share first, which is likely still in cache from the last call, then the others'.
define internal void @drain(ptr %pool, i64 %me) {
entry:
  %kernel.at = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %frame.at = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %table.at = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %tasks.at = getelementptr %Pool, ptr %pool, i32 0, i32 7
  %threads.at = getelementptr %Pool, ptr %pool, i32 0, i32 8
  %kernel = load ptr, ptr %kernel.at
  %frame = load ptr, ptr %frame.at
  %table = load ptr, ptr %table.at
  %tasks = load i64, ptr %tasks.at
  %threads = load i64, ptr %threads.at
  %pieces = mul i64 %threads, 16
  %piece = udiv i64 %tasks, %pieces
  %grain = call i64 @llvm.umax.i64(i64 %piece, i64 1)
  %is_wanted = icmp ult i64 %me, %threads
  br i1 %is_wanted, label %share, label %done
share:
  %turn = phi i64 [0, %entry], [%next_turn, %finished]
  %ahead = add i64 %me, %turn
  %owner = urem i64 %ahead, %threads
  %following = add i64 %owner, 1
  %scaled = mul i64 %following, %tasks
  %end = udiv i64 %scaled, %threads
  %next.at = getelementptr %Pool, ptr %pool, i32 0, i32 10, i64 %owner, i32 0
  br label %take
take:
  %first = atomicrmw add ptr %next.at, i64 %grain monotonic
  %has_work = icmp ult i64 %first, %end
  br i1 %has_work, label %run, label %finished
run:
  %after = add i64 %first, %grain
  %last = call i64 @llvm.umin.i64(i64 %after, i64 %end)
  call void %kernel(ptr %frame, ptr %table, i64 %first, i64 %last, i64 %me)
  br label %take
finished:
  %next_turn = add i64 %turn, 1
  %has_more = icmp ult i64 %next_turn, %threads
  br i1 %has_more, label %share, label %done
done:
  ret void
}

define void @gorg_parallel(ptr %pool, ptr %kernel, ptr %frame, ptr %table, i64 %tasks, i64 %threads) {
entry:
  %was_taken = atomicrmw xchg ptr %pool, i64 1 acquire
  %is_taken = icmp ne i64 %was_taken, 0
  br i1 %is_taken, label %alone, label %describe
alone:
  call void %kernel(ptr %frame, ptr %table, i64 0, i64 %tasks, i64 0)
  ret void
describe:
  %state.at = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %kernel.at = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %frame.at = getelementptr %Pool, ptr %pool, i32 0, i32 5
  %table.at = getelementptr %Pool, ptr %pool, i32 0, i32 6
  %tasks.at = getelementptr %Pool, ptr %pool, i32 0, i32 7
  %threads.at = getelementptr %Pool, ptr %pool, i32 0, i32 8
  store ptr %kernel, ptr %kernel.at
  store ptr %frame, ptr %frame.at
  store ptr %table, ptr %table.at
  store i64 %tasks, ptr %tasks.at
  store i64 %threads, ptr %threads.at
  br label %deal
deal:
  %owner = phi i64 [0, %describe], [%next_owner, %deal]
  %scaled = mul i64 %owner, %tasks
  %start = udiv i64 %scaled, %threads
  %next.at = getelementptr %Pool, ptr %pool, i32 0, i32 10, i64 %owner, i32 0
  store i64 %start, ptr %next.at
  %next_owner = add i64 %owner, 1
  %is_dealt = icmp eq i64 %next_owner, %threads
  br i1 %is_dealt, label %open, label %deal
open:
  atomicrmw add ptr %state.at, i64 6442450944 seq_cst  ; the next job's number, and the open bit
  br label %visit
visit:
  %worker = phi i64 [1, %open], [%next_worker, %visited]
  %asleep.at = getelementptr %Pool, ptr %pool, i32 0, i32 10, i64 %worker, i32 2
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %is_asleep = icmp ne i64 %asleep, 0
  br i1 %is_asleep, label %wake, label %visited
wake:
  %lock.at = getelementptr %Pool, ptr %pool, i32 0, i32 10, i64 %worker, i32 3
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %visited
visited:
  %next_worker = add i64 %worker, 1
  %are_woken = icmp eq i64 %next_worker, %threads
  br i1 %are_woken, label %work, label %visit
work:
  call void @drain(ptr %pool, i64 0)
  atomicrmw sub ptr %state.at, i64 2147483648 seq_cst
  br label %wait
wait:
  %turn = phi i64 [0, %work], [%next_turn, %spin]
  %state = load atomic i64, ptr %state.at acquire, align 8
  %inside = and i64 %state, 2147483647
  %is_empty = icmp eq i64 %inside, 0
  br i1 %is_empty, label %done, label %spin
spin:
  call void @relax(i64 %turn)
  %next_turn = add i64 %turn, 1
  br label %wait
done:
  store atomic i64 0, ptr %pool release, align 8
  ret void
}

define void @gorg_worker(ptr %self) {
entry:
  %asleep.at = getelementptr %Worker, ptr %self, i32 0, i32 2
  %lock.at = getelementptr %Worker, ptr %self, i32 0, i32 3
  %pool.at = getelementptr %Worker, ptr %self, i32 0, i32 4
  %me.at = getelementptr %Worker, ptr %self, i32 0, i32 5
  %lock = load ptr, ptr %lock.at
  %pool = load ptr, ptr %pool.at
  %me = load i64, ptr %me.at
  %state.at = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %threads.at = getelementptr %Pool, ptr %pool, i32 0, i32 8
  br label %look
look:
  %seen = phi i64 [0, %entry], [%seen, %spin], [%seen, %join], [%job, %work], [%seen, %sleep]
  %turn = phi i64 [0, %entry], [%next_turn, %spin], [%turn, %join], [%patience, %work], [0, %sleep]
  %state = load atomic i64, ptr %state.at acquire, align 8
  %job = lshr i64 %state, 31
  %is_open = trunc i64 %job to i1
  %is_new = icmp ne i64 %job, %seen
  %is_offered = and i1 %is_open, %is_new
  br i1 %is_offered, label %join, label %idle
join:
  %entered = add i64 %state, 1
  %attempt = cmpxchg ptr %state.at, i64 %state, i64 %entered acquire monotonic
  %has_joined = extractvalue {i64, i1} %attempt, 1
  br i1 %has_joined, label %work, label %look
work:
  %threads = load i64, ptr %threads.at
  %was_wanted = icmp ult i64 %me, %threads
  %patience = select i1 %was_wanted, i64 0, i64 SPINS
  call void @drain(ptr %pool, i64 %me)
  atomicrmw sub ptr %state.at, i64 1 release
  br label %look
idle:
  %is_patient = icmp ult i64 %turn, SPINS
  br i1 %is_patient, label %spin, label %sleep
spin:
  call void @relax(i64 %turn)
  %next_turn = add i64 %turn, 1
  br label %look
sleep:
  ; A job that opens just before this is missed, which costs only speed: the next one wakes us.
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
}
