"""The undo log: LLVM functions that overwrite rows of a state, and restore them if the run was not committed.

A journal holds the number of rows, the bytes of one, and then each row's position and former contents.
"""

HEADER_BYTES, POSITION_BYTES = 16, 8

OVERWRITE = f"""define internal void @tenloom.overwrite(ptr %buffer, ptr %journal, ptr %positions, ptr %rows, i64 %count, i64 %size) #0 {{
start:
  store i64 %count, ptr %journal
  %size.cell = getelementptr i64, ptr %journal, i64 1
  store i64 %size, ptr %size.cell
  %first = getelementptr i8, ptr %journal, i64 {HEADER_BYTES}
  br label %test
test:
  %at = phi i64 [0, %start], [%next, %row]
  %record = phi ptr [%first, %start], [%record.next, %row]
  %new = phi ptr [%rows, %start], [%new.next, %row]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %row, label %done
row:
  %position.cell = getelementptr i64, ptr %positions, i64 %at
  %position = load i64, ptr %position.cell
  store i64 %position, ptr %record, align 1
  %offset = mul i64 %position, %size
  %place = getelementptr i8, ptr %buffer, i64 %offset
  %old = getelementptr i8, ptr %record, i64 {POSITION_BYTES}
  call void @llvm.memcpy.p0.p0.i64(ptr %old, ptr %place, i64 %size, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %place, ptr %new, i64 %size, i1 false)
  %next = add i64 %at, 1
  %record.next = getelementptr i8, ptr %old, i64 %size
  %new.next = getelementptr i8, ptr %new, i64 %size
  br label %test
done:
  ret void
}}"""  # noqa: E501

# Backwards, since one row may have been written twice.
ROLL_BACK = f"""define internal void @tenloom.roll_back(ptr %buffer, ptr %journal) #0 {{
start:
  %count = load i64, ptr %journal
  %size.cell = getelementptr i64, ptr %journal, i64 1
  %size = load i64, ptr %size.cell
  %step = add i64 %size, {POSITION_BYTES}
  %first = getelementptr i8, ptr %journal, i64 {HEADER_BYTES}
  br label %test
test:
  %left = phi i64 [%count, %start], [%at, %row]
  %more = icmp sgt i64 %left, 0
  br i1 %more, label %row, label %done
row:
  %at = sub i64 %left, 1
  %before = mul i64 %at, %step
  %record = getelementptr i8, ptr %first, i64 %before
  %position = load i64, ptr %record, align 1
  %offset = mul i64 %position, %size
  %place = getelementptr i8, ptr %buffer, i64 %offset
  %old = getelementptr i8, ptr %record, i64 {POSITION_BYTES}
  call void @llvm.memcpy.p0.p0.i64(ptr %place, ptr %old, i64 %size, i1 false)
  br label %test
done:
  ret void
}}"""
