; The thread pool. One job runs at a time; a launch that finds the pool busy runs on its own thread.
;
; A job's iterations are dealt into one share for each thread. A thread claims chunks of its own share,
; which keeps its caches warm from one launch to the next, and then helps with the other shares. So a
; launch never waits for a worker that is asleep or descheduled before it has claimed anything.
;
; @epoch is odd while a job is open. A worker counts itself in @inside and checks the epoch again before
; it reads the job; the launcher closes the job and waits for @inside to drain before it returns.

%job = type { ptr, ptr, i64, i64, i32 }    ; task, closure, chunk, shares, status
%share = type { i64, i64, [112 x i8] }     ; next, end; padded so that shares have separate cache lines

@threads = internal global i64 1
@started = internal global i64 1           ; the launcher counts as thread 0
@busy = internal global i32 0, align 128
@epoch = internal global i64 0, align 128
@inside = internal global i64 0, align 128
@sleepers = internal global i64 0, align 128
@current = internal global %job zeroinitializer, align 128
@shares = internal global [$MAX_THREADS x %share] zeroinitializer, align 128
@mutex = internal global [128 x i8] zeroinitializer, align 64
@wakeup = internal global [128 x i8] zeroinitializer, align 64

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; Starts afresh with no workers. A forked child needs this, since it inherits none.
define void @tenloom_reset_pool(i64 %threads) {
  store i64 %threads, ptr @threads
  store i64 1, ptr @started
  store i32 0, ptr @busy
  store i64 0, ptr @epoch
  store i64 0, ptr @inside
  store i64 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  ret void
}

; Changes how many threads later jobs use. Workers beyond that number go to sleep and stay out.
define void @tenloom_set_threads(i64 %threads) {
  store atomic i64 %threads, ptr @threads monotonic, align 8
  ret void
}

; Waits a moment. Now and then it gives up the core, in case the thread being waited for needs it.
define internal void @relax(i64 %round) {
  $PAUSE
  %phase = and i64 %round, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

; Tells whether the job has failed, as it does when its launcher is interrupted.
define internal i1 @abandoned() {
  %interrupted = $INTERRUPTED
  br i1 %interrupted, label %fail, label %look
fail:
  store atomic i32 1, ptr getelementptr (%job, ptr @current, i32 0, i32 4) monotonic, align 4
  br label %look
look:
  %status = load atomic i32, ptr getelementptr (%job, ptr @current, i32 0, i32 4) monotonic, align 4
  %failed = icmp ne i32 %status, 0
  ret i1 %failed
}

define internal void @work(i64 %thread) {
start:
  %task = load ptr, ptr @current
  %closure = load ptr, ptr getelementptr (%job, ptr @current, i32 0, i32 1)
  %chunk = load i64, ptr getelementptr (%job, ptr @current, i32 0, i32 2)
  %count = load i64, ptr getelementptr (%job, ptr @current, i32 0, i32 3)
  br label %visit
visit:
  %visited = phi i64 [0, %start], [%visited.next, %exhausted]
  %turn = add i64 %thread, %visited
  %index = urem i64 %turn, %count
  %next.slot = getelementptr %share, ptr @shares, i64 %index, i32 0
  %end.slot = getelementptr %share, ptr @shares, i64 %index, i32 1
  %end = load i64, ptr %end.slot
  br label %peek
peek:
  %upcoming = load atomic i64, ptr %next.slot monotonic, align 8
  %some = icmp slt i64 %upcoming, %end
  br i1 %some, label %consider, label %exhausted
consider:
  %abandoned = call i1 @abandoned()
  br i1 %abandoned, label %done, label %claim
claim:
  %begin = atomicrmw add ptr %next.slot, i64 %chunk monotonic
  %claimed = icmp slt i64 %begin, %end
  br i1 %claimed, label %run, label %exhausted
run:
  %reach = add i64 %begin, %chunk
  %short = icmp slt i64 %reach, %end
  %stop = select i1 %short, i64 %reach, i64 %end
  %status = call i32 %task(ptr %closure, i64 %begin, i64 %stop)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %fail, label %peek
fail:
  store atomic i32 %status, ptr getelementptr (%job, ptr @current, i32 0, i32 4) monotonic, align 4
  ret void
exhausted:
  %visited.next = add i64 %visited, 1
  %more = icmp slt i64 %visited.next, %count
  br i1 %more, label %visit, label %done
done:
  ret void
}

define internal ptr @worker(ptr %argument) {
start:
  %thread = ptrtoint ptr %argument to i64
  br label %watch
watch:
  %seen = phi i64 [0, %start], [%now, %leave], [%now, %idle], [%seen, %spin], [%seen, %woken]
  %round = phi i64 [0, %start], [0, %leave], [%patience.spent, %idle], [%round.next, %spin], [0, %woken]
  %now = load atomic i64, ptr @epoch acquire, align 8
  %changed = icmp ne i64 %now, %seen
  br i1 %changed, label %look, label %wait
look:
  %open = trunc i64 %now to i1
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %wanted = icmp slt i64 %thread, %threads
  %joins = and i1 %open, %wanted
  br i1 %joins, label %enter, label %idle
idle:
  %patience.spent = select i1 %wanted, i64 0, i64 $SPIN_ROUNDS
  br label %watch
enter:
  atomicrmw add ptr @inside, i64 1 seq_cst
  %still = load atomic i64, ptr @epoch seq_cst, align 8
  %same = icmp eq i64 %still, %now
  br i1 %same, label %help, label %leave
help:
  call void @work(i64 %thread)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i64 1 seq_cst
  br label %watch
wait:
  %patient = icmp ult i64 %round, $SPIN_ROUNDS
  br i1 %patient, label %spin, label %sleep
spin:
  call void @relax(i64 %round)
  %round.next = add i64 %round, 1
  br label %watch
sleep:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  br label %doze
doze:
  %latest = load atomic i64, ptr @epoch seq_cst, align 8
  %quiet = icmp eq i64 %latest, %seen
  br i1 %quiet, label %block, label %woken
block:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  br label %doze
woken:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %watch
}

define internal void @start_thread(ptr %function, ptr %argument) {
  %handle = alloca ptr
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr %function, ptr %argument)
  %created = icmp eq i32 %error, 0
  br i1 %created, label %detach, label %done
detach:
  %thread = load ptr, ptr %handle
  call i32 @pthread_detach(ptr %thread)
  br label %done
done:
  ret void
}

; If the system refuses a thread, the others take its share.
define internal void @start_workers(i64 %wanted) {
start:
  br label %check
check:
  %count = load i64, ptr @started
  %more = icmp slt i64 %count, %wanted
  br i1 %more, label %create, label %done
create:
  %count.next = add i64 %count, 1
  store i64 %count.next, ptr @started
  %argument = inttoptr i64 %count to ptr
  call void @start_thread(ptr @worker, ptr %argument)
  br label %check
done:
  ret void
}

; Makes a job the current one, unless it is too small to share or the pool is busy.
define internal i1 @deal(ptr %task, ptr %closure, i64 %count, i64 %threads) {
start:
  %several.threads = icmp sgt i64 %threads, 1
  %several.iterations = icmp sgt i64 %count, 1
  %worthwhile = and i1 %several.threads, %several.iterations
  br i1 %worthwhile, label %reserve, label %decline
reserve:
  %attempt = cmpxchg ptr @busy, i32 0, i32 1 acquire monotonic
  %reserved = extractvalue { i32, i1 } %attempt, 1
  br i1 %reserved, label %describe, label %decline
decline:
  ret i1 false
describe:
  %claims = mul i64 %threads, $CLAIMS_PER_SHARE
  %whole = udiv i64 %count, %claims
  %none = icmp eq i64 %whole, 0
  %chunk = select i1 %none, i64 1, i64 %whole
  store ptr %task, ptr @current
  store ptr %closure, ptr getelementptr (%job, ptr @current, i32 0, i32 1)
  store i64 %chunk, ptr getelementptr (%job, ptr @current, i32 0, i32 2)
  store i64 %threads, ptr getelementptr (%job, ptr @current, i32 0, i32 3)
  store i32 0, ptr getelementptr (%job, ptr @current, i32 0, i32 4)
  br label %deal
deal:
  %index = phi i64 [0, %describe], [%index.next, %deal]
  %begin = phi i64 [0, %describe], [%end, %deal]
  %index.next = add i64 %index, 1
  %scaled = mul i64 %count, %index.next
  %end = udiv i64 %scaled, %threads
  %next.slot = getelementptr %share, ptr @shares, i64 %index, i32 0
  %end.slot = getelementptr %share, ptr @shares, i64 %index, i32 1
  store i64 %begin, ptr %next.slot
  store i64 %end, ptr %end.slot
  %more = icmp slt i64 %index.next, %threads
  br i1 %more, label %deal, label %done
done:
  ret i1 true
}

; Frees the pool, and returns the job's status.
define internal i32 @finish_job() {
  %status = load i32, ptr getelementptr (%job, ptr @current, i32 0, i32 4)
  store atomic i32 0, ptr @busy release, align 4
  ret i32 %status
}

; Calls `task(closure, begin, end)` until the iterations from 0 to `count` are done. Nonzero if one failed.
define i32 @tenloom_parallel_for(ptr %task, ptr %closure, i64 %count) {
start:
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %dealt = call i1 @deal(ptr %task, ptr %closure, i64 %count, i64 %threads)
  br i1 %dealt, label %open, label %alone
alone:
  %result = call i32 %task(ptr %closure, i64 0, i64 %count)
  ret i32 %result
open:
  call void @start_workers(i64 %threads)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  %asleep = load atomic i64, ptr @sleepers seq_cst, align 8
  %anyone = icmp ne i64 %asleep, 0
  br i1 %anyone, label %wake, label %join
wake:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  br label %join
join:
  call void @work(i64 0)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  br label %drain
drain:
  %round = phi i64 [0, %join], [%round.next, %linger]
  %working = load atomic i64, ptr @inside seq_cst, align 8
  %drained = icmp eq i64 %working, 0
  br i1 %drained, label %finish, label %linger
linger:
  call i1 @abandoned()
  call void @relax(i64 %round)
  %round.next = add i64 %round, 1
  br label %drain
finish:
  %status = call i32 @finish_job()
  ret i32 %status
}
