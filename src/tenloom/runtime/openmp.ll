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

define internal void @team_member(ptr %unused) {
  %ask = load ptr, ptr @openmp.thread
  %number = call i32 %ask()
  %thread = zext i32 %number to i64
  call void @work(i64 %thread)
  ret void
}

; Like `tenloom_parallel_for`, which it is until an OpenMP runtime is connected.
define internal i32 @team_for(ptr %task, ptr %closure, i64 %count) {
start:
  %parallel = load atomic ptr, ptr @openmp.parallel acquire, align 8
  %absent = icmp eq ptr %parallel, null
  br i1 %absent, label %pool, label %team
pool:
  %pooled = call i32 @tenloom_parallel_for(ptr %task, ptr %closure, i64 %count)
  ret i32 %pooled
team:
  %ask = load ptr, ptr @openmp.threads
  %size = call i32 %ask()
  %members = zext i32 %size to i64
  %too.many = icmp ugt i64 %members, $MAX_THREADS
  %threads = select i1 %too.many, i64 $MAX_THREADS, i64 %members
  %dealt = call i1 @deal(ptr %task, ptr %closure, i64 %count, i64 %threads)
  br i1 %dealt, label %together, label %alone
alone:
  %result = call i32 %task(ptr %closure, i64 0, i64 %count)
  ret i32 %result
together:
  call void %parallel(ptr @team_member, ptr null, i32 0, i32 0)
  %status = call i32 @finish_job()
  ret i32 %status
}
