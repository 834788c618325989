; What Linux adds to `posix.ll`.

declare i32 @sched_setaffinity(i32, ptr, ptr)
declare i32 @madvise(ptr, ptr, i32)

; Chooses where a worker runs: on the CPUs of a bit mask, if there is one.
define internal void @place_worker(ptr %mask, i64 %bytes) {
  %given = icmp ne ptr %mask, null
  br i1 %given, label %set, label %done
set:
  %size = inttoptr i64 %bytes to ptr
  call i32 @sched_setaffinity(i32 0, ptr %size, ptr %mask)
  br label %done
done:
  ret void
}

define internal ptr @allocate_huge_pages(i64 %bytes) {
  %memory = call ptr @allocate(i64 %bytes, i64 $HUGE_PAGE)
  %missing = icmp eq ptr %memory, null
  br i1 %missing, label %done, label %advise
advise:
  %size = inttoptr i64 %bytes to ptr
  call i32 @madvise(ptr %memory, ptr %size, i32 $MADV_HUGEPAGE)
  br label %done
done:
  ret ptr %memory
}
