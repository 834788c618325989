; Divides the pool's threads among the calls that are in progress.
;
; A call leads a team from its first parallel loop until it returns. The team wants a thread for each iteration of its
; longest loop so far, within the call's limit. Teams get equal parts of the pool, their leaders included, and what one
; does not want goes to the others. A worker's seat is its team's number and its rank there. Seats change only when a
; team comes, goes or wants more, and a worker follows its seat after the chunk that it is running.

%call = type { i64, i64, i64 }             ; the limit of threads, those that it wants, its team's number or -1

@threads = internal global i64 1, align 128
@call.key = internal global i64 0
@teams = internal global [$MAX_THREADS x ptr] zeroinitializer   ; never freed, since a late worker may still look
@seats = internal global [$MAX_THREADS x i16] zeroinitializer, align 128  ; team << 8 | rank, or 0; workers count from 1
@seating = internal global %monitor zeroinitializer, align 128  ; guards all that follows
@wants = internal global [$MAX_THREADS x i64] zeroinitializer   ; 0 for a team with no call
@quotas = internal global [$MAX_THREADS x i64] zeroinitializer
@team.count = internal global i64 0                             ; later teams have no call
@seated = internal global i64 0                                 ; later workers have no seat
@calls = internal global i64 0

declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define void @tenloom_prepare_pool() {
  call void @create_local(ptr @call.key, ptr null)
  ret void
}

define internal void @reset_teams() {
  call void @llvm.memset.p0.i64(ptr @seats, i8 0, i64 ptrtoint (ptr getelementptr (i16, ptr null, i64 $MAX_THREADS) to i64), i1 false)
  call void @llvm.memset.p0.i64(ptr @wants, i8 0, i64 ptrtoint (ptr getelementptr (i64, ptr null, i64 $MAX_THREADS) to i64), i1 false)
  call void @reset_monitor(ptr @seating)
  ret void
}

; Changes how many threads later calls share.
define void @tenloom_set_threads(i64 %threads) {
  store atomic i64 %threads, ptr @threads monotonic, align 8
  ret void
}

; Gives each team that has a call its leader's thread, and returns how many such teams there are.
define internal i64 @count_calls() {
start:
  %teams = load i64, ptr @team.count
  br label %next
next:
  %number = phi i64 [0, %start], [%number.next, %count]
  %calls = phi i64 [0, %start], [%calls.next, %count]
  %needed = phi i64 [0, %start], [%needed.next, %count]
  %more = icmp slt i64 %number, %teams
  br i1 %more, label %count, label %done
count:
  %want.slot = getelementptr i64, ptr @wants, i64 %number
  %want = load i64, ptr %want.slot
  %active = icmp ne i64 %want, 0
  %leader = zext i1 %active to i64
  %quota.slot = getelementptr i64, ptr @quotas, i64 %number
  store i64 %leader, ptr %quota.slot
  %number.next = add i64 %number, 1
  %calls.next = add i64 %calls, %leader
  %needed.next = select i1 %active, i64 %number.next, i64 %needed
  br label %next
done:
  store i64 %needed, ptr @team.count
  store atomic i64 %calls, ptr @calls monotonic, align 8
  ret i64 %calls
}

; Hands out the spare threads in rounds, equally among the teams that want more.
define internal void @set_quotas(i64 %spare, i64 %calls) {
start:
  %teams = load i64, ptr @team.count
  br label %round
round:
  %unassigned = phi i64 [%spare, %start], [%left.next, %again]
  %claimants = phi i64 [%calls, %start], [%hungry.next, %again]
  %even = sdiv i64 %unassigned, %claimants
  %portion = call i64 @llvm.smax.i64(i64 %even, i64 1)
  br label %give
give:
  %number = phi i64 [0, %round], [%number.next, %give]
  %left = phi i64 [%unassigned, %round], [%left.next, %give]
  %hungry = phi i64 [0, %round], [%hungry.next, %give]
  %want.slot = getelementptr i64, ptr @wants, i64 %number
  %want = load i64, ptr %want.slot
  %quota.slot = getelementptr i64, ptr @quotas, i64 %number
  %quota = load i64, ptr %quota.slot
  %lack = sub i64 %want, %quota
  %offer = call i64 @llvm.smin.i64(i64 %portion, i64 %left)
  %gift = call i64 @llvm.smin.i64(i64 %offer, i64 %lack)
  %quota.next = add i64 %quota, %gift
  store i64 %quota.next, ptr %quota.slot
  %left.next = sub i64 %left, %gift
  %short = icmp slt i64 %gift, %lack
  %one = zext i1 %short to i64
  %hungry.next = add i64 %hungry, %one
  %number.next = add i64 %number, 1
  %more = icmp slt i64 %number.next, %teams
  br i1 %more, label %give, label %again
again:
  %both = mul i64 %left.next, %hungry.next
  %continues = icmp ne i64 %both, 0
  br i1 %continues, label %round, label %done
done:
  ret void
}

; Seats the workers after `base`, up to `last`, with rising seats or with none. Spinning workers read these lines, so
; only changes are stored.
define internal void @seat_workers(i64 %base, i64 %last, i16 %leader, i16 %step) {
start:
  br label %next
next:
  %previous = phi i64 [%base, %start], [%worker, %compare], [%worker, %move]
  %seat.previous = phi i16 [%leader, %start], [%seat, %compare], [%seat, %move]
  %more = icmp slt i64 %previous, %last
  br i1 %more, label %compare, label %done
compare:
  %worker = add i64 %previous, 1
  %seat = add i16 %seat.previous, %step
  %slot = getelementptr i16, ptr @seats, i64 %worker
  %old = load i16, ptr %slot
  %same = icmp eq i16 %old, %seat
  br i1 %same, label %next, label %move
move:
  store atomic i16 %seat, ptr %slot seq_cst, align 2
  br label %next
done:
  ret void
}

; After the last call the seats stay, so that the next call finds its workers in place.
define internal void @divide_threads() {
start:
  %calls = call i64 @count_calls()
  %idle = icmp eq i64 %calls, 0
  br i1 %idle, label %done, label %divide
divide:
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %difference = sub i64 %threads, %calls
  %spare = call i64 @llvm.smax.i64(i64 %difference, i64 0)
  call void @set_quotas(i64 %spare, i64 %calls)
  %teams = load i64, ptr @team.count
  br label %visit
visit:
  %number = phi i64 [0, %divide], [%number.next, %advance]
  %base = phi i64 [0, %divide], [%base.next, %advance]
  %quota.slot = getelementptr i64, ptr @quotas, i64 %number
  %quota = load i64, ptr %quota.slot
  %vacant = icmp eq i64 %quota, 0
  br i1 %vacant, label %advance, label %staff
staff:
  %end = add i64 %base, %quota
  %last = sub i64 %end, 1
  %narrow = trunc i64 %number to i16
  %leader = shl i16 %narrow, 8
  call void @seat_workers(i64 %base, i64 %last, i16 %leader, i16 1)
  %team.slot = getelementptr ptr, ptr @teams, i64 %number
  %team = load ptr, ptr %team.slot
  %crew.slot = getelementptr %team, ptr %team, i32 0, i32 6
  %high = shl i64 %base, 32
  %crew = or i64 %high, %quota
  store atomic i64 %crew, ptr %crew.slot release, align 8
  br label %advance
advance:
  %base.next = phi i64 [%base, %visit], [%last, %staff]
  %number.next = add i64 %number, 1
  %more = icmp slt i64 %number.next, %teams
  br i1 %more, label %visit, label %dismiss
dismiss:
  %seated = load i64, ptr @seated
  call void @seat_workers(i64 %base.next, i64 %seated, i16 0, i16 0)
  store i64 %base.next, ptr @seated
  br label %done
done:
  ret void
}

; Returns the number of the first team that has no call, or -1 if there is none or no memory for it.
define internal i64 @vacant_team() {
start:
  br label %next
next:
  %number = phi i64 [0, %start], [%number.next, %inspect]
  %more = icmp slt i64 %number, $MAX_THREADS
  br i1 %more, label %inspect, label %none
inspect:
  %want.slot = getelementptr i64, ptr @wants, i64 %number
  %want = load i64, ptr %want.slot
  %vacant = icmp eq i64 %want, 0
  %number.next = add i64 %number, 1
  br i1 %vacant, label %find, label %next
find:
  %team.slot = getelementptr ptr, ptr @teams, i64 %number
  %team = load ptr, ptr %team.slot
  %exists = icmp ne ptr %team, null
  br i1 %exists, label %done, label %create
create:
  %bytes = ptrtoint ptr getelementptr (%team, ptr null, i32 1) to i64
  %new = call ptr @allocate(i64 %bytes, i64 128)
  %refused = icmp eq ptr %new, null
  br i1 %refused, label %none, label %clear
clear:
  call void @llvm.memset.p0.i64(ptr %new, i8 0, i64 %bytes, i1 false)
  store ptr %new, ptr %team.slot
  br label %done
done:
  ret i64 %number
none:
  ret i64 -1
}

; Changes how many threads a call wants. With 0 it leaves its team.
define internal void @ask_for(ptr %call, i64 %want) {
start:
  call void @lock(ptr @seating)
  %number.slot = getelementptr %call, ptr %call, i32 0, i32 2
  %own = load i64, ptr %number.slot
  %is.new = icmp slt i64 %own, 0
  br i1 %is.new, label %find, label %record
find:
  %found = call i64 @vacant_team()
  store i64 %found, ptr %number.slot
  %none = icmp slt i64 %found, 0
  br i1 %none, label %done, label %record
record:
  %number = phi i64 [%own, %start], [%found, %find]
  %want.slot = getelementptr i64, ptr @wants, i64 %number
  store i64 %want, ptr %want.slot
  %teams = load i64, ptr @team.count
  %reach = add i64 %number, 1
  %teams.next = call i64 @llvm.smax.i64(i64 %teams, i64 %reach)
  store i64 %teams.next, ptr @team.count
  call void @divide_threads()
  br label %done
done:
  call void @unlock(ptr @seating)
  ret void
}

; Returns the team that runs a call's loop of `count` iterations, or null if the caller runs it alone.
define internal ptr @team_for(ptr %call, i64 %count) {
start:
  %limit = load i64, ptr %call
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %allowed = call i64 @llvm.smin.i64(i64 %limit, i64 %threads)
  %want = call i64 @llvm.smin.i64(i64 %allowed, i64 %count)
  %worthwhile = icmp sgt i64 %want, 1
  br i1 %worthwhile, label %compare, label %alone
compare:
  %want.slot = getelementptr %call, ptr %call, i32 0, i32 1
  %before = load i64, ptr %want.slot
  %grows = icmp sgt i64 %want, %before
  br i1 %grows, label %ask, label %find
ask:
  store i64 %want, ptr %want.slot
  call void @ask_for(ptr %call, i64 %want)
  br label %find
find:
  %number.slot = getelementptr %call, ptr %call, i32 0, i32 2
  %number = load i64, ptr %number.slot
  %none = icmp slt i64 %number, 0
  br i1 %none, label %alone, label %found
found:
  %team.slot = getelementptr ptr, ptr @teams, i64 %number
  %team = load ptr, ptr %team.slot
  ret ptr %team
alone:
  ret ptr null
}

; Calls a kernel or a model, whose parallel loops may use up to `limit` threads.
define i32 @tenloom_call(ptr %entry, ptr %arguments, i64 %count, ptr %context, i64 %limit) {
  %call = alloca %call
  store %call { i64 0, i64 0, i64 -1 }, ptr %call
  store i64 %limit, ptr %call
  %outer = call ptr @get_local(ptr @call.key)
  call void @set_local(ptr @call.key, ptr %call)
  %status = call i32 %entry(ptr %arguments, i64 %count, ptr %context)
  call void @set_local(ptr @call.key, ptr %outer)
  %number.slot = getelementptr %call, ptr %call, i32 0, i32 2
  %number = load i64, ptr %number.slot
  %none = icmp slt i64 %number, 0
  br i1 %none, label %done, label %leave
leave:
  call void @ask_for(ptr %call, i64 0)
  br label %done
done:
  ret i32 %status
}
