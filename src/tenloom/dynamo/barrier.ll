; Reads the write barriers of many tensors at once. The offsets are those that `barrier.py` finds in PyTorch's objects.

@method.name = private constant [10 x i8] c"signature\00"
@tenloom_signature_method = global { ptr, ptr, i32, ptr } { ptr @method.name, ptr @signature, i32 8, ptr null }  ; METH_O

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyLong_FromLongLong(i64)

; PyTorch calls a storage's hook before it lets anyone write there, and then removes it. That removal is the signal.
define void @tenloom_write_hook(ptr %storage) {
  ret void
}

define internal ptr @field(ptr %object, i64 %offset) {
  %slot = getelementptr i8, ptr %object, i64 %offset
  %value = load ptr, ptr %slot
  ret ptr %value
}

define internal i64 @mix(i64 %hash, i64 %word) {
  %joined = xor i64 %hash, %word
  %spread = mul i64 %joined, -7046029254386353131
  %high = lshr i64 %spread, 32
  %mixed = xor i64 %spread, %high
  ret i64 %mixed
}

; Returns a hash of where some tensors lie, of their versions and of a sample of each, or 0 if a barrier is down.
;
; `self` is a bytes object of 64-bit words: the address of a word to start from, the number of tensors, and for each its
; position in the tuple, the bytes of an element, and where its sample of eight bytes begins, or -1.
define internal ptr @signature(ptr %self, ptr %tensors) {
start:
  %words = call ptr @PyBytes_AsString(ptr %self)
  %seed.slot = load ptr, ptr %words
  %seed = load i64, ptr %seed.slot
  %first = call i64 @mix(i64 1, i64 %seed)
  %count.slot = getelementptr i64, ptr %words, i64 1
  %count = load i64, ptr %count.slot
  %rows = getelementptr i64, ptr %words, i64 2
  br label %next
next:
  %index = phi i64 [0, %start], [%index.next, %join]
  %hash = phi i64 [%first, %start], [%hash.next, %join]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %inspect, label %done
inspect:
  %row.slot = getelementptr [3 x i64], ptr %rows, i64 %index
  %row = load [3 x i64], ptr %row.slot
  %position = extractvalue [3 x i64] %row, 0
  %element = extractvalue [3 x i64] %row, 1
  %sample.start = extractvalue [3 x i64] %row, 2
  %object = call ptr @PyTuple_GetItem(ptr %tensors, i64 %position)
  %tensor = call ptr @field(ptr %object, i64 $tensor)
  %storage = call ptr @field(ptr %tensor, i64 $storage)
  %hook = call ptr @field(ptr %storage, i64 $hook)
  %ours = icmp eq ptr %hook, @tenloom_write_hook
  %flag.slot = getelementptr i8, ptr %storage, i64 $has_hook
  %flag = load i8, ptr %flag.slot
  %enabled = icmp ne i8 %flag, 0
  %raised = and i1 %ours, %enabled
  br i1 %raised, label %locate, label %down
locate:
  %base = call ptr @field(ptr %storage, i64 $data)
  %offset.slot = getelementptr i8, ptr %tensor, i64 $storage_offset
  %offset = load i64, ptr %offset.slot
  %bytes = mul i64 %offset, %element
  %data = getelementptr i8, ptr %base, i64 %bytes
  %counter = call ptr @field(ptr %tensor, i64 $counter)
  ; What a tensor lacks is read from `self`, which never changes. Inference tensors have no version.
  %counted = icmp ne ptr %counter, null
  %version.own = getelementptr i8, ptr %counter, i64 $version
  %version.slot = select i1 %counted, ptr %version.own, ptr %count.slot
  %version.narrow = load i32, ptr %version.slot
  %version = zext i32 %version.narrow to i64
  %sampled = icmp sge i64 %sample.start, 0
  %sample.own = getelementptr i8, ptr %data, i64 %sample.start
  %sample.slot = select i1 %sampled, ptr %sample.own, ptr %count.slot
  %sample = load i64, ptr %sample.slot, align 1
  br label %join
join:
  %storage.word = ptrtoint ptr %storage to i64
  %data.word = ptrtoint ptr %data to i64
  %a = call i64 @mix(i64 %storage.word, i64 %version)
  %b = call i64 @mix(i64 %a, i64 %data.word)
  %c = call i64 @mix(i64 %b, i64 %sample)
  %hash.next = call i64 @mix(i64 %hash, i64 %c)
  %index.next = add i64 %index, 1
  br label %next
down:
  %zero = call ptr @PyLong_FromLongLong(i64 0)
  ret ptr %zero
done:
  %result = call ptr @PyLong_FromLongLong(i64 %hash)
  ret ptr %result
}
