; Memory for kernels' temporaries, which are released in the reverse order of their acquisition.
;
; Each thread has an arena that it keeps, so a repeated call touches no new pages and finds its caches
; warm. The arena's first word is the offset of its free part. What does not fit comes from the heap.
; Huge pages matter here: with small ones, a packed block is scattered unevenly over the cache's sets.

@arena.key = internal global i64 0

define void @tenloom_prepare_workspace() {
  call void @create_local(ptr @arena.key, ptr @deallocate)
  ret void
}

; Returns memory aligned to a cache line, or null.
define ptr @tenloom_acquire(i64 %bytes) {
start:
  %existing = call ptr @get_local(ptr @arena.key)
  %missing = icmp eq ptr %existing, null
  br i1 %missing, label %create, label %measure
create:
  %created = call ptr @allocate_huge_pages(i64 $ARENA_BYTES)
  %refused = icmp eq ptr %created, null
  br i1 %refused, label %heap, label %adopt
adopt:
  store i64 64, ptr %created
  call void @set_local(ptr @arena.key, ptr %created)
  br label %measure
measure:
  %arena = phi ptr [%existing, %start], [%created, %adopt]
  %top = load i64, ptr %arena
  %room = sub i64 $ARENA_BYTES, %top
  %fits = icmp ult i64 %bytes, %room
  br i1 %fits, label %bump, label %heap
bump:
  ; Always moving on by part of a line keeps blocks of a power of two from sharing cache sets.
  %last = or i64 %bytes, 63
  %step = add i64 %last, 1
  %top.next = add i64 %top, %step
  store i64 %top.next, ptr %arena
  %memory = getelementptr i8, ptr %arena, i64 %top
  ret ptr %memory
heap:
  %large = call ptr @allocate_huge_pages(i64 %bytes)
  ret ptr %large
}

define void @tenloom_release(ptr %memory) {
  %arena = call ptr @get_local(ptr @arena.key)
  %base = ptrtoint ptr %arena to i64
  %address = ptrtoint ptr %memory to i64
  %offset = sub i64 %address, %base
  %within = icmp ult i64 %offset, $ARENA_BYTES
  %exists = icmp ne ptr %arena, null
  %ours = and i1 %within, %exists
  br i1 %ours, label %rewind, label %heap
rewind:
  store i64 %offset, ptr %arena
  ret void
heap:
  call void @deallocate(ptr %memory)
  ret void
}
