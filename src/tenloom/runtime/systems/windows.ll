; The functions of `posix.ll` and `linux.ll`, for Windows.

%monitor = type { ptr, ptr }               ; an SRWLOCK and a CONDITION_VARIABLE, which both start as zero

declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare i32 @GetCurrentThreadId()
declare i32 @SwitchToThread()
declare void @Sleep(i32)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)
declare i32 @FlsAlloc(ptr)
declare ptr @FlsGetValue(i32)
declare i32 @FlsSetValue(i32, ptr)
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare i32 @GlobalMemoryStatusEx(ptr)
declare ptr @_aligned_malloc(i64, i64)
declare void @_aligned_free(ptr)

; The stack is as large as on Linux, and only reserved (STACK_SIZE_PARAM_IS_A_RESERVATION).
define internal void @start_thread(ptr %function, ptr %argument) {
  %thread = call ptr @CreateThread(ptr null, i64 8388608, ptr %function, ptr %argument, i32 65536, ptr null)
  %created = icmp ne ptr %thread, null
  br i1 %created, label %detach, label %done
detach:
  call i32 @CloseHandle(ptr %thread)
  br label %done
done:
  ret void
}

define internal ptr @this_thread() {
  %number = call i32 @GetCurrentThreadId()
  %self = inttoptr i32 %number to ptr
  ret ptr %self
}

; A new thread has the process's CPUs already.
define internal void @place_worker(ptr %mask, i64 %bytes) {
  ret void
}

define internal void @yield() {
  call i32 @SwitchToThread()
  ret void
}

define internal void @sleep_for(i32 %microseconds) {
  %milliseconds = udiv i32 %microseconds, 1000
  call void @Sleep(i32 %milliseconds)
  ret void
}

define internal void @reset_monitor(ptr %monitor) {
  store %monitor zeroinitializer, ptr %monitor
  ret void
}

define internal void @lock(ptr %monitor) {
  call void @AcquireSRWLockExclusive(ptr %monitor)
  ret void
}

define internal void @unlock(ptr %monitor) {
  call void @ReleaseSRWLockExclusive(ptr %monitor)
  ret void
}

define internal void @await(ptr %monitor) {
  %condition = getelementptr %monitor, ptr %monitor, i32 0, i32 1
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %monitor, i32 -1, i32 0)
  ret void
}

define internal void @notify(ptr %monitor) {
  %condition = getelementptr %monitor, ptr %monitor, i32 0, i32 1
  call void @WakeConditionVariable(ptr %condition)
  ret void
}

; Fiber-local storage is thread-local storage with a destructor.
define internal void @create_local(ptr %key.slot, ptr %destructor) {
  %key = call i32 @FlsAlloc(ptr %destructor)
  store i32 %key, ptr %key.slot
  ret void
}

define internal ptr @get_local(ptr %key.slot) {
  %key = load i32, ptr %key.slot
  %value = call ptr @FlsGetValue(i32 %key)
  ret ptr %value
}

define internal void @set_local(ptr %key.slot, ptr %value) {
  %key = load i32, ptr %key.slot
  call i32 @FlsSetValue(i32 %key, ptr %value)
  ret void
}

define i64 @tenloom_nanoseconds() {
  %slot = alloca i64
  call i32 @QueryPerformanceFrequency(ptr %slot)
  %frequency = load i64, ptr %slot
  call i32 @QueryPerformanceCounter(ptr %slot)
  %ticks = load i64, ptr %slot
  ; Whole seconds are scaled apart, or the product would overflow.
  %seconds = udiv i64 %ticks, %frequency
  %rest = urem i64 %ticks, %frequency
  %whole = mul i64 %seconds, 1000000000
  %scaled = mul i64 %rest, 1000000000
  %fraction = udiv i64 %scaled, %frequency
  %now = add i64 %whole, %fraction
  ret i64 %now
}

define internal i64 @physical_bytes() {
  %status = alloca [8 x i64]               ; a MEMORYSTATUSEX, which begins with its own size
  store i64 64, ptr %status
  call i32 @GlobalMemoryStatusEx(ptr %status)
  %slot = getelementptr i64, ptr %status, i64 1
  %bytes = load i64, ptr %slot
  ret i64 %bytes
}

define internal ptr @allocate(i64 %bytes, i64 %alignment) {
  ; The C library adds the alignment to the size, which must not wrap.
  %size = call i64 @llvm.umin.i64(i64 %bytes, i64 u0x4000000000000000)
  %memory = call ptr @_aligned_malloc(i64 %size, i64 %alignment)
  ret ptr %memory
}

; Large pages need a privilege that few users have.
define internal ptr @allocate_huge_pages(i64 %bytes) {
  %memory = call ptr @allocate(i64 %bytes, i64 4096)
  ret ptr %memory
}

define internal void @deallocate(ptr %memory) {
  call void @_aligned_free(ptr %memory)
  ret void
}
