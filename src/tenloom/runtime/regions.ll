; Memory that a model allocates as it runs.
;
; A region is two words: an address and a capacity. It outlasts the run, so a repeated run allocates nothing.

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)

; Makes a region hold `bytes`, keeping the first `kept`, and tells whether it could. A size of -1 frees it.
define i32 @tenloom_reserve(ptr %region, i64 %bytes, i64 %kept) {
start:
  %capacity.slot = getelementptr i64, ptr %region, i64 1
  %old = load ptr, ptr %region
  %capacity = load i64, ptr %capacity.slot
  %frees = icmp eq i64 %bytes, -1
  br i1 %frees, label %adopt, label %compare
compare:
  %fits = icmp ult i64 %bytes, %capacity
  br i1 %fits, label %done, label %limit
limit:
  ; The system would promise more than it has, and end the process when that is touched.
  %physical = call i64 @physical_bytes()
  %possible = icmp ult i64 %bytes, %physical
  br i1 %possible, label %allocate, label %refuse
allocate:
  ; Half as much again as before, so that steady growth costs a constant for each byte.
  %half = lshr i64 %capacity, 1
  %asked = add i64 %bytes, 64
  %generous = add i64 %asked, %half
  %size = call i64 @llvm.umin.i64(i64 %generous, i64 %physical)
  %is.large = icmp uge i64 %size, $HUGE_PAGE
  br i1 %is.large, label %large, label %small
large:
  %pages.address = call ptr @allocate_huge_pages(i64 %size)
  br label %check
small:
  %lines.address = call ptr @allocate(i64 %size, i64 64)
  br label %check
check:
  %new = phi ptr [%pages.address, %large], [%lines.address, %small]
  %missing = icmp eq ptr %new, null
  br i1 %missing, label %refuse, label %move
move:
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %old, i64 %kept, i1 false)
  br label %adopt
adopt:
  %address = phi ptr [null, %start], [%new, %move]
  %room = phi i64 [0, %start], [%size, %move]
  call void @deallocate(ptr %old)
  store ptr %address, ptr %region
  store i64 %room, ptr %capacity.slot
  br label %done
done:
  ret i32 1
refuse:
  ret i32 0
}
