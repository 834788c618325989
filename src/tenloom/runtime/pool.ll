; Runs a parallel loop on a team of threads, which `teams.ll` provides.
;
; The iterations are cut into one share for each thread, and a share into at most 32 units. A thread claims a third of
; what is left of its own share, again and again from the front, so it gets consecutive iterations, and the same ones at
; each launch. Then it steals from the backs of other shares. The leader looks at every share, so it never waits for a
; worker that has claimed nothing.
;
; A launch writes only the team's first line. A share is one word: the job's tag, and six bits each for the units that
; are finished, claimed from the back and claimed from the front. A word with an older tag is an untouched share. The
; job lasts until every unit is finished, so whoever holds a claim may use its closure and its status.

; The epoch, which is odd while the job is being written; its task, closure, iterations, shares and status; the worker
; before the team's first << 32 | the team's threads; and the shares, each on cache lines of its own.
; Pointers have 64-bit fields on every machine, since a job is copied by words.
%team = type { i64, i64, i64, i64, i64, i32, i64, [72 x i8], [$MAX_THREADS x [16 x i64]] }
; One thread's copy of a job: the team's first five fields; the team; the worker's number and its seat; the units of a
; share; and the iterations of a unit, as a whole number and a fraction. Fractions have 32 bits, to spare divisions.
%job = type { i64, i64, i64, i64, i64, ptr, i64, i16, i64, i64, i64 }
%kept = type { i64, i64 }                  ; what a thread's tasks of one job share: null or workspace, and its key
%worker = type { i64, ptr }                ; not started (0), awake (1) or asleep (2); the monitor that it sleeps on

@workers = internal global [$MAX_THREADS x %worker] zeroinitializer, align 128
@cpus = internal global { ptr, i64 } zeroinitializer

; Starts afresh with no workers. A forked child needs this, since it inherits none.
; Workers will run on the CPUs of a bit mask, which must last. If it is null, they inherit their CPUs.
define void @tenloom_reset_pool(i64 %threads, ptr %mask, i64 %mask.bytes) {
  store i64 %threads, ptr @threads
  store ptr %mask, ptr @cpus
  store i64 %mask.bytes, ptr getelementptr (i64, ptr @cpus, i64 1)
  %bytes = ptrtoint ptr getelementptr (%worker, ptr null, i64 $MAX_THREADS) to i64
  call void @llvm.memset.p0.i64(ptr @workers, i8 0, i64 %bytes, i1 false)
  call void @reset_teams()
  ret void
}

; Waits a moment. Now and then it gives up the core, in case the thread being waited for needs it, and says so.
define internal i1 @relax(i64 %round) {
  $PAUSE
  %phase = and i64 %round, 255
  %due = icmp eq i64 %phase, 255
  br i1 %due, label %yield, label %done
yield:
  call void @yield()
  br label %done
done:
  ret i1 %due
}

; Tells whether a job has failed, as it does when its leader is interrupted.
define internal i1 @abandoned(ptr %team) {
  %status.slot = getelementptr %team, ptr %team, i32 0, i32 5
  %interrupted = $INTERRUPTED
  br i1 %interrupted, label %fail, label %look
fail:
  store atomic i32 1, ptr %status.slot monotonic, align 4
  br label %look
look:
  %status = load atomic i32, ptr %status.slot monotonic, align 4
  %failed = icmp ne i32 %status, 0
  ret i1 %failed
}

; If the system refuses a thread, the others take its share.
define internal void @wake(i64 %number) {
  %worker = getelementptr %worker, ptr @workers, i64 %number
  %before = atomicrmw xchg ptr %worker, i64 1 seq_cst
  switch i64 %before, label %done [i64 0, label %create  i64 2, label %signal]
create:
  %argument = inttoptr i64 %number to ptr
  call void @start_thread(ptr @worker, ptr %argument)
  br label %done
signal:
  %monitor.slot = getelementptr %worker, ptr %worker, i32 0, i32 1
  %monitor = load ptr, ptr %monitor.slot
  call void @lock(ptr %monitor)
  call void @unlock(ptr %monitor)
  call void @notify(ptr %monitor)
  br label %done
done:
  ret void
}

; Each thread that finds work wakes four more, as long as there are iterations for them, so none pays for the whole team.
define internal void @wake_children(i64 %crew, i16 %seat, i64 %count) {
start:
  %wide = zext i16 %seat to i64
  %rank = and i64 %wide, 255
  %base = lshr i64 %crew, 32
  %threads = and i64 %crew, 65535
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %scaled = shl i64 %rank, 2
  %first = add i64 %scaled, 1
  %reach = add i64 %first, 4
  %end = call i64 @llvm.smin.i64(i64 %reach, i64 %useful)
  br label %next
next:
  %child = phi i64 [%first, %start], [%child.next, %inspect], [%child.next, %wake]
  %more = icmp slt i64 %child, %end
  br i1 %more, label %inspect, label %done
inspect:
  %child.next = add i64 %child, 1
  %number = add i64 %base, %child
  %worker = getelementptr %worker, ptr @workers, i64 %number
  %state = load atomic i64, ptr %worker seq_cst, align 8
  %awake = icmp eq i64 %state, 1
  br i1 %awake, label %next, label %wake
wake:
  call void @wake(i64 %number)
  br label %next
done:
  ret void
}

define internal void @release_kept(ptr %kept) {
  %memory = load ptr, ptr %kept
  %none = icmp eq ptr %memory, null
  br i1 %none, label %done, label %release
release:
  call void @tenloom_release(ptr %memory)
  br label %done
done:
  ret void
}

; Works on one share until all of it is claimed, or this worker's seat changes. Tells whether it found any work.
; After a failure, the remaining units are only counted as finished.
define internal i1 @drain(ptr %job, ptr %kept, i64 %index, i1 %own) {
start:
  %epoch = load i64, ptr %job
  %untouched = shl i64 %epoch, 17
  %team.slot = getelementptr %job, ptr %job, i32 0, i32 5
  %team = load ptr, ptr %team.slot
  %share = getelementptr %team, ptr %team, i32 0, i32 8, i64 %index
  %units.slot = getelementptr %job, ptr %job, i32 0, i32 8
  %units = load i64, ptr %units.slot
  %low.scaled = mul i64 %units, %index
  %low = lshr i64 %low.scaled, 32
  %high.scaled = add i64 %low.scaled, %units
  %high = lshr i64 %high.scaled, 32
  %word.first = load atomic i64, ptr %share acquire, align 8
  br label %peek
peek:
  %word = phi i64 [%word.first, %start], [%word.found, %claim], [%word.next, %next]
  %crew.woken = phi i64 [0, %start], [%crew.woken, %claim], [%crew, %next]
  %worked = phi i1 [false, %start], [%worked, %claim], [true, %next]
  ; The epoch is read after the word. If it is still this job's, another tag is an older one.
  %epoch.now = load atomic i64, ptr %team acquire, align 8
  %open = icmp eq i64 %epoch.now, %epoch
  %number.slot = getelementptr %job, ptr %job, i32 0, i32 6
  %number = load i64, ptr %number.slot
  %seat.copy = getelementptr %job, ptr %job, i32 0, i32 7
  %seat = load i16, ptr %seat.copy
  %seat.slot = getelementptr i16, ptr @seats, i64 %number
  %seat.now = load atomic i16, ptr %seat.slot monotonic, align 2
  %stays = icmp eq i16 %seat.now, %seat
  %difference = xor i64 %word, %untouched
  %current = icmp ult i64 %difference, 262144
  %state = select i1 %current, i64 %word, i64 %untouched
  %from.front = and i64 %state, 63
  %shifted = lshr i64 %state, 6
  %from.back = and i64 %shifted, 63
  %front = add i64 %low, %from.front
  %back = sub i64 %high, %from.back
  %left = sub i64 %back, %front
  %some = icmp sgt i64 %left, 0
  %allowed = and i1 %open, %stays
  %goes = and i1 %allowed, %some
  br i1 %goes, label %claim, label %done
claim:
  %rounded = add i64 %left, 2
  %scaled = mul i64 %rounded, 86
  %length = lshr i64 %scaled, 8                ; a third, rounded up
  %stolen = shl i64 %length, 6
  %change = select i1 %own, i64 %length, i64 %stolen
  %state.next = add i64 %state, %change
  %attempt = cmpxchg ptr %share, i64 %word, i64 %state.next seq_cst acquire
  %word.found = extractvalue { i64, i1 } %attempt, 0
  %claimed = extractvalue { i64, i1 } %attempt, 1
  br i1 %claimed, label %muster, label %peek
muster:
  %crew.slot = getelementptr %team, ptr %team, i32 0, i32 6
  %crew = load atomic i64, ptr %crew.slot acquire, align 8
  %woken = icmp eq i64 %crew, %crew.woken
  br i1 %woken, label %consider, label %wake
wake:
  %count.slot = getelementptr %job, ptr %job, i32 0, i32 3
  %count = load i64, ptr %count.slot
  call void @wake_children(i64 %crew, i16 %seat, i64 %count)
  br label %consider
consider:
  %abandoned = call i1 @abandoned(ptr %team)
  br i1 %abandoned, label %next, label %run
run:
  %tail = sub i64 %back, %length
  %first = select i1 %own, i64 %front, i64 %tail
  %stop = add i64 %first, %length
  %whole.slot = getelementptr %job, ptr %job, i32 0, i32 9
  %whole = load i64, ptr %whole.slot
  %fraction.slot = getelementptr %job, ptr %job, i32 0, i32 10
  %fraction = load i64, ptr %fraction.slot
  %begin.most = mul i64 %first, %whole
  %begin.scaled = mul i64 %first, %fraction
  %begin.rest = lshr i64 %begin.scaled, 32
  %begin = add i64 %begin.most, %begin.rest
  %end.most = mul i64 %stop, %whole
  %end.scaled = mul i64 %stop, %fraction
  %end.rest = lshr i64 %end.scaled, 32
  %end = add i64 %end.most, %end.rest
  %task.slot = getelementptr %job, ptr %job, i32 0, i32 1
  %task = load ptr, ptr %task.slot
  %closure.slot = getelementptr %job, ptr %job, i32 0, i32 2
  %closure = load ptr, ptr %closure.slot
  %status = call i32 %task(ptr %closure, i64 %begin, i64 %end, ptr %kept)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %fail, label %next
fail:
  %status.slot = getelementptr %team, ptr %team, i32 0, i32 5
  store atomic i32 %status, ptr %status.slot monotonic, align 4
  br label %next
next:
  %finished = shl i64 %length, 12
  %word.before = atomicrmw add ptr %share, i64 %finished acq_rel
  %word.next = add i64 %word.before, %finished
  br label %peek
done:
  ret i1 %worked
}

; Copies a team's job for one thread. False if the leader is writing another, or if there are too few iterations.
define internal i1 @read_job(ptr %job, ptr %team, i64 %number, i16 %seat) {
start:
  %epoch = load atomic i64, ptr %team acquire, align 8
  store i64 %epoch, ptr %job
  br label %copy
copy:
  %field = phi i64 [1, %start], [%field.next, %copy]
  %source = getelementptr i64, ptr %team, i64 %field
  %value = load atomic i64, ptr %source monotonic, align 8
  %target = getelementptr i64, ptr %job, i64 %field
  store i64 %value, ptr %target
  %field.next = add i64 %field, 1
  %more = icmp slt i64 %field.next, 5
  br i1 %more, label %copy, label %check
check:
  fence acquire
  %epoch.now = load atomic i64, ptr %team monotonic, align 8
  %even = and i64 %epoch, -2
  %same = icmp eq i64 %epoch.now, %even
  %count.slot = getelementptr %job, ptr %job, i32 0, i32 3
  %count = load i64, ptr %count.slot
  %wide = zext i16 %seat to i64
  %rank = and i64 %wide, 255
  %needed = icmp slt i64 %rank, %count
  %joins = and i1 %same, %needed
  br i1 %joins, label %cut, label %done
cut:
  %team.slot = getelementptr %job, ptr %job, i32 0, i32 5
  store ptr %team, ptr %team.slot
  %number.slot = getelementptr %job, ptr %job, i32 0, i32 6
  store i64 %number, ptr %number.slot
  %seat.slot = getelementptr %job, ptr %job, i32 0, i32 7
  store i16 %seat, ptr %seat.slot
  ; Fractions are rounded up, but too little to add up to one, so the last unit ends at the last iteration.
  %most = shl i64 %value, 5
  %units = call i64 @llvm.smin.i64(i64 %count, i64 %most)
  %units.scaled = shl i64 %units, 32
  %share.low = udiv i64 %units.scaled, %value
  %share = add i64 %share.low, 1
  %share.slot = getelementptr %job, ptr %job, i32 0, i32 8
  store i64 %share, ptr %share.slot
  %whole = udiv i64 %count, %units
  %whole.slot = getelementptr %job, ptr %job, i32 0, i32 9
  store i64 %whole, ptr %whole.slot
  %covered = mul i64 %whole, %units
  %rest = sub i64 %count, %covered
  %rest.scaled = shl i64 %rest, 32
  %fraction.low = udiv i64 %rest.scaled, %units
  %fraction = add i64 %fraction.low, 1
  %fraction.slot = getelementptr %job, ptr %job, i32 0, i32 10
  store i64 %fraction, ptr %fraction.slot
  br label %done
done:
  ret i1 %joins
}

; The leader's part of a job: its own share, and then whatever is left of each other one.
define internal void @sweep(ptr %job) {
start:
  %kept = alloca %kept
  store ptr null, ptr %kept
  %shares.slot = getelementptr %job, ptr %job, i32 0, i32 4
  %shares = load i64, ptr %shares.slot
  br label %visit
visit:
  %index = phi i64 [0, %start], [%index.next, %visit]
  %own = icmp eq i64 %index, 0
  call i1 @drain(ptr %job, ptr %kept, i64 %index, i1 %own)
  %index.next = add i64 %index, 1
  %more = icmp slt i64 %index.next, %shares
  br i1 %more, label %visit, label %done
done:
  call void @release_kept(ptr %kept)
  ret void
}

; Another thread's part. After its own share, and after each in which it found work, it tries those 1, 2, 4 and so on
; further, so it gives up in logarithmic time. A worker that joined after the launch has no share of its own.
define internal void @roam(ptr %job, i64 %rank) {
start:
  %kept = alloca %kept
  store ptr null, ptr %kept
  %shares.slot = getelementptr %job, ptr %job, i32 0, i32 4
  %shares = load i64, ptr %shares.slot
  %own = icmp slt i64 %rank, %shares
  %home = urem i64 %rank, %shares
  call i1 @drain(ptr %job, ptr %kept, i64 %home, i1 %own)
  br label %next
next:
  %from = phi i64 [%home, %start], [%from.next, %steal]
  %step = phi i64 [1, %start], [%step.next, %steal]
  %more = icmp slt i64 %step, %shares
  br i1 %more, label %steal, label %done
steal:
  %reach = add i64 %from, %step
  %victim = urem i64 %reach, %shares
  %found = call i1 @drain(ptr %job, ptr %kept, i64 %victim, i1 false)
  %doubled = shl i64 %step, 1
  %from.next = select i1 %found, i64 %victim, i64 %from
  %step.next = select i1 %found, i64 1, i64 %doubled
  br label %next
done:
  call void @release_kept(ptr %kept)
  ret void
}

; Lets a worker join the job of its seat's team. Tells whether it was needed.
define internal i1 @help(i64 %number, i16 %seat) {
start:
  %job = alloca %job
  %wide = zext i16 %seat to i64
  %rank = and i64 %wide, 255
  %seated = icmp ne i64 %rank, 0
  br i1 %seated, label %read, label %unneeded
read:
  %team.number = lshr i64 %wide, 8
  %team.slot = getelementptr ptr, ptr @teams, i64 %team.number
  %team = load ptr, ptr %team.slot
  %joins = call i1 @read_job(ptr %job, ptr %team, i64 %number, i16 %seat)
  br i1 %joins, label %work, label %unneeded
work:
  call void @roam(ptr %job, i64 %rank)
  ret i1 true
unneeded:
  ret i1 false
}

; Returns what a worker watches: its team's epoch << 16 | its seat, or 0 if it has none.
define internal i64 @news(i64 %number) {
  %seat.slot = getelementptr i16, ptr @seats, i64 %number
  %seat = load atomic i16, ptr %seat.slot seq_cst, align 2
  %seated = icmp ne i16 %seat, 0
  br i1 %seated, label %look, label %none
look:
  %wide = zext i16 %seat to i64
  %team.number = lshr i64 %wide, 8
  %team.slot = getelementptr ptr, ptr @teams, i64 %team.number
  %team = load ptr, ptr %team.slot
  %epoch = load atomic i64, ptr %team seq_cst, align 8
  %high = shl i64 %epoch, 16
  %news = or i64 %high, %wide
  ret i64 %news
none:
  ret i64 0
}

; A worker says that it sleeps before it looks for news once more, so either it sees a launch or its waker sees it.
define internal void @doze(i64 %number, i64 %seen, ptr %monitor) {
  %worker = getelementptr %worker, ptr @workers, i64 %number
  call void @lock(ptr %monitor)
  store atomic i64 2, ptr %worker seq_cst, align 8
  %news = call i64 @news(i64 %number)
  %quiet = icmp eq i64 %news, %seen
  br i1 %quiet, label %check, label %done
check:
  %state = load atomic i64, ptr %worker acquire, align 8
  %asleep = icmp eq i64 %state, 2
  br i1 %asleep, label %block, label %done
block:
  call void @await(ptr %monitor)
  br label %check
done:
  store atomic i64 1, ptr %worker monotonic, align 8
  call void @unlock(ptr %monitor)
  ret void
}

; A worker that is not needed spins for a while. If it has no seat while several calls run, they need its core at once.
define internal ptr @worker(ptr %argument) {
start:
  %monitor = alloca %monitor, align 64
  %number = ptrtoint ptr %argument to i64
  call void @reset_monitor(ptr %monitor)
  %monitor.slot = getelementptr %worker, ptr @workers, i64 %number, i32 1
  store ptr %monitor, ptr %monitor.slot
  %mask = load ptr, ptr @cpus
  %mask.bytes = load i64, ptr getelementptr (i64, ptr @cpus, i64 1)
  call void @place_worker(ptr %mask, i64 %mask.bytes)
  br label %restart
restart:
  %latest = phi i64 [0, %start], [%news, %look], [%news, %sleep]
  br label %watch
watch:
  %seen = phi i64 [%latest, %restart], [%news, %spin], [%news, %consider]
  %round = phi i64 [0, %restart], [%round.next, %spin], [%round.next, %consider]
  %since = phi i64 [0, %restart], [%since, %spin], [%since.next, %consider]
  %news = call i64 @news(i64 %number)
  %seat = trunc i64 %news to i16
  %changed = icmp ne i64 %news, %seen
  br i1 %changed, label %look, label %spin
look:
  %needed = call i1 @help(i64 %number, i16 %seat)
  br i1 %needed, label %restart, label %spin
spin:
  %round.next = add i64 %round, 1
  %yielded = call i1 @relax(i64 %round)
  br i1 %yielded, label %consider, label %watch
consider:
  %now = call i64 @tenloom_nanoseconds()
  %first = icmp eq i64 %since, 0
  %since.next = select i1 %first, i64 %now, i64 %since
  %waited = sub i64 %now, %since.next
  %bored = icmp sgt i64 %waited, $SPIN_NANOSECONDS
  %unseated = icmp eq i16 %seat, 0
  %calls = load atomic i64, ptr @calls monotonic, align 8
  %crowded = icmp sgt i64 %calls, 1
  %displaced = and i1 %unseated, %crowded
  %sleeps = or i1 %bored, %displaced
  br i1 %sleeps, label %sleep, label %watch
sleep:
  call void @doze(i64 %number, i64 %news, ptr %monitor)
  br label %restart
}

define internal void @publish(ptr %team, ptr %task, ptr %closure, i64 %count, i64 %shares) {
  %task.slot = getelementptr %team, ptr %team, i32 0, i32 1
  %closure.slot = getelementptr %team, ptr %team, i32 0, i32 2
  %count.slot = getelementptr %team, ptr %team, i32 0, i32 3
  %shares.slot = getelementptr %team, ptr %team, i32 0, i32 4
  %status.slot = getelementptr %team, ptr %team, i32 0, i32 5
  %before = load atomic i64, ptr %team monotonic, align 8
  %writing = or i64 %before, 1
  %epoch = add i64 %writing, 1
  store atomic i64 %writing, ptr %team monotonic, align 8
  fence release
  store atomic ptr %task, ptr %task.slot monotonic, align 8
  store atomic ptr %closure, ptr %closure.slot monotonic, align 8
  store atomic i64 %count, ptr %count.slot monotonic, align 8
  store atomic i64 %shares, ptr %shares.slot monotonic, align 8
  store atomic i32 0, ptr %status.slot monotonic, align 4
  store atomic i64 %epoch, ptr %team seq_cst, align 8
  ret void
}

; Waits until a share, all of which is claimed, is finished.
define internal void @join(ptr %team, i64 %index) {
start:
  %share = getelementptr %team, ptr %team, i32 0, i32 8, i64 %index
  br label %peek
peek:
  %round = phi i64 [0, %start], [%round.next, %linger]
  %word = load atomic i64, ptr %share acquire, align 8
  %from.back = lshr i64 %word, 6
  %finished = lshr i64 %word, 12
  %claimed = add i64 %word, %from.back
  %difference = sub i64 %claimed, %finished
  %running = and i64 %difference, 63
  %over = icmp eq i64 %running, 0
  br i1 %over, label %done, label %linger
linger:
  call i1 @abandoned(ptr %team)
  call i1 @relax(i64 %round)
  %round.next = add i64 %round, 1
  br label %peek
done:
  ret void
}

; Calls `task(closure, begin, end, kept)` until the iterations from 0 to `count` are done. Nonzero if one failed.
; `kept` is null, or lasts through one thread's calls, so that they need not pack the same operand again.
; A loop within a task runs on that task's thread: a worker has no call, and a leader's limit is 1 meanwhile.
define i32 @tenloom_parallel_for(ptr %task, ptr %closure, i64 %count) {
start:
  %job = alloca %job
  %call = call ptr @get_local(ptr @call.key)
  %on.worker = icmp eq ptr %call, null
  br i1 %on.worker, label %alone, label %gather
gather:
  %team = call ptr @team_for(ptr %call, i64 %count)
  %none = icmp eq ptr %team, null
  br i1 %none, label %alone, label %launch
alone:
  %result = call i32 %task(ptr %closure, i64 0, i64 %count, ptr null)
  ret i32 %result
launch:
  %crew.slot = getelementptr %team, ptr %team, i32 0, i32 6
  %crew = load atomic i64, ptr %crew.slot monotonic, align 8
  %threads = and i64 %crew, 65535
  %shares = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  call void @publish(ptr %team, ptr %task, ptr %closure, i64 %count, i64 %shares)
  %limit = load i64, ptr %call
  store i64 1, ptr %call
  call i1 @read_job(ptr %job, ptr %team, i64 0, i16 0)
  call void @sweep(ptr %job)
  br label %wait
wait:
  %awaited = phi i64 [0, %launch], [%awaited.next, %wait]
  call void @join(ptr %team, i64 %awaited)
  %awaited.next = add i64 %awaited, 1
  %further = icmp slt i64 %awaited.next, %shares
  br i1 %further, label %wait, label %finish
finish:
  store i64 %limit, ptr %call
  %status.slot = getelementptr %team, ptr %team, i32 0, i32 5
  %status = load atomic i32, ptr %status.slot monotonic, align 4
  ret i32 %status
}
