; Runs the pool's jobs on the threads of a framework's OpenMP runtime.
;
; Idle threads spin for a while, ours and theirs alike. If calls alternate, two pools take cores from each other.

@openmp.parallel = internal global ptr null    ; GOMP_parallel, which every OpenMP runtime on Linux has
@openmp.threads = internal global ptr null     ; omp_get_max_threads
@openmp.thread = internal global ptr null      ; omp_get_thread_num

define void @tenloom_connect_openmp(ptr %parallel, ptr %threads, ptr %thread) {
  store ptr %threads, ptr @openmp.threads
  store ptr %thread, ptr @openmp.thread
  store atomic ptr %parallel, ptr @openmp.parallel release, align 8
  ret void
}

define internal void @openmp_member(ptr %job) {
  %ask = load ptr, ptr @openmp.thread
  %number = call i32 %ask()
  %rank = zext i32 %number to i64
  %leads = icmp eq i64 %rank, 0
  br i1 %leads, label %lead, label %consider
lead:
  call void @sweep(ptr %job)
  br label %done
consider:
  %shares.slot = getelementptr %job, ptr %job, i32 0, i32 4
  %shares = load i64, ptr %shares.slot
  %needed = icmp slt i64 %rank, %shares
  br i1 %needed, label %help, label %done
help:
  call void @roam(ptr %job, i64 %rank)
  br label %done
done:
  ret void
}

; Like `tenloom_parallel_for`, which it is until an OpenMP runtime is connected.
; The team has none of the pool's workers, and OpenMP waits for its own, so the team can be on the stack.
define internal i32 @openmp_for(ptr %task, ptr %closure, i64 %count) {
start:
  %team = alloca %team, align 128
  %job = alloca %job
  %parallel = load atomic ptr, ptr @openmp.parallel acquire, align 8
  %absent = icmp eq ptr %parallel, null
  %call = call ptr @get_local(ptr @call.key)
  %on.worker = icmp eq ptr %call, null
  %declines = or i1 %absent, %on.worker
  br i1 %declines, label %pool, label %measure
pool:
  %pooled = call i32 @tenloom_parallel_for(ptr %task, ptr %closure, i64 %count)
  ret i32 %pooled
measure:
  %ask = load ptr, ptr @openmp.threads
  %size = call i32 %ask()
  %members = zext i32 %size to i64
  %limit = load i64, ptr %call
  %threads = call i64 @llvm.smin.i64(i64 %members, i64 %limit)
  %shares = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %worthwhile = icmp sgt i64 %shares, 1
  br i1 %worthwhile, label %together, label %alone
alone:
  %result = call i32 %task(ptr %closure, i64 0, i64 %count, ptr null)
  ret i32 %result
together:
  %end = getelementptr %team, ptr null, i32 0, i32 8, i64 %shares
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset.p0.i64(ptr %team, i8 0, i64 %bytes, i1 false)
  call void @publish(ptr %team, ptr %task, ptr %closure, i64 %count, i64 %shares)
  call i1 @read_job(ptr %job, ptr %team, i64 0, i16 0)
  store i64 1, ptr %call
  call void %parallel(ptr @openmp_member, ptr %job, i32 0, i32 0)
  store i64 %limit, ptr %call
  %status.slot = getelementptr %team, ptr %team, i32 0, i32 5
  %status = load i32, ptr %status.slot
  ret i32 %status
}
