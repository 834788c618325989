; What macOS adds to `posix.ll`.

declare i32 @pthread_set_qos_class_self_np(i32, i32)

; There are no masks of CPUs. A thread whose class is QOS_CLASS_USER_INITIATED is scheduled on performance cores first.
define internal void @place_worker(ptr %mask, i64 %bytes) {
  call i32 @pthread_set_qos_class_self_np(i32 25, i32 0)
  ret void
}

; A program cannot ask for huge pages. The usual ones have 16 KiB.
define internal ptr @allocate_huge_pages(i64 %bytes) {
  %memory = call ptr @allocate(i64 %bytes, i64 16384)
  ret ptr %memory
}
