; What the native runtime asks of Linux and macOS alike. The other files reach the system only through this folder.
; Where C has a `size_t`, a `long` or a key, this has a `ptr`, which is as wide on 32-bit and 64-bit machines alike.

%monitor = type { [128 x i8], [128 x i8] }  ; a mutex, and a condition that threads wait for under it

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
declare ptr @pthread_self()
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(ptr)
declare i32 @pthread_setspecific(ptr, ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
declare i32 @clock_gettime(i32, ptr)
declare ptr @sysconf(i32)
declare i32 @posix_memalign(ptr, ptr, ptr)
declare void @free(ptr)

; The system may refuse, and then the function is never called.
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

define internal ptr @this_thread() {
  %self = call ptr @pthread_self()
  ret ptr %self
}

define internal void @yield() {
  call i32 @sched_yield()
  ret void
}

define internal void @sleep_for(i32 %microseconds) {
  call i32 @usleep(i32 %microseconds)
  ret void
}

define internal void @reset_monitor(ptr %monitor) {
  %condition = getelementptr %monitor, ptr %monitor, i32 0, i32 1
  call i32 @pthread_mutex_init(ptr %monitor, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define internal void @lock(ptr %monitor) {
  call i32 @pthread_mutex_lock(ptr %monitor)
  ret void
}

define internal void @unlock(ptr %monitor) {
  call i32 @pthread_mutex_unlock(ptr %monitor)
  ret void
}

define internal void @await(ptr %monitor) {
  %condition = getelementptr %monitor, ptr %monitor, i32 0, i32 1
  call i32 @pthread_cond_wait(ptr %condition, ptr %monitor)
  ret void
}

define internal void @notify(ptr %monitor) {
  %condition = getelementptr %monitor, ptr %monitor, i32 0, i32 1
  call i32 @pthread_cond_signal(ptr %condition)
  ret void
}

; Makes a zeroed word the key of a pointer that each thread has of its own. `destructor` may be null.
define internal void @create_local(ptr %key.slot, ptr %destructor) {
  call i32 @pthread_key_create(ptr %key.slot, ptr %destructor)
  ret void
}

define internal ptr @get_local(ptr %key.slot) {
  %key = load ptr, ptr %key.slot
  %value = call ptr @pthread_getspecific(ptr %key)
  ret ptr %value
}

define internal void @set_local(ptr %key.slot, ptr %value) {
  %key = load ptr, ptr %key.slot
  call i32 @pthread_setspecific(ptr %key, ptr %value)
  ret void
}

define i64 @tenloom_nanoseconds() {
  %time = alloca [2 x ptr]
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %parts = load [2 x ptr], ptr %time
  %seconds.long = extractvalue [2 x ptr] %parts, 0
  %seconds = ptrtoint ptr %seconds.long to i64
  %fraction.long = extractvalue [2 x ptr] %parts, 1
  %fraction = ptrtoint ptr %fraction.long to i64
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}

define internal i64 @physical_bytes() {
  %pages.long = call ptr @sysconf(i32 $_SC_PHYS_PAGES)
  %pages = ptrtoint ptr %pages.long to i64
  %page.long = call ptr @sysconf(i32 $_SC_PAGESIZE)
  %page = ptrtoint ptr %page.long to i64
  %bytes = mul i64 %pages, %page
  ret i64 %bytes
}

; Returns null if there is no memory.
define internal ptr @allocate(i64 %bytes, i64 %alignment) {
  %slot = alloca ptr
  ; More than a `size_t` holds becomes the most that it does, which is refused.
  %most = ptrtoint ptr inttoptr (i64 -1 to ptr) to i64
  %fits = icmp ule i64 %bytes, %most
  %asked = select i1 %fits, i64 %bytes, i64 -1
  %size = inttoptr i64 %asked to ptr
  %multiple = inttoptr i64 %alignment to ptr
  %error = call i32 @posix_memalign(ptr %slot, ptr %multiple, ptr %size)
  %fine = icmp eq i32 %error, 0
  %memory = load ptr, ptr %slot
  %result = select i1 %fine, ptr %memory, ptr null
  ret ptr %result
}

define internal void @deallocate(ptr %memory) {
  call void @free(ptr %memory)
  ret void
}
