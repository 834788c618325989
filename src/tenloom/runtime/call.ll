; A Python builtin that calls a kernel on a tuple of arrays, with the GIL released.
;
; `self` is a bytes object of 64-bit words: the kernel's address, its number of parameters, and for each
; parameter the address of its NumPy dtype, its DLPack dtype, and the array flags that it needs.
; Returns None on success, False if some argument is not a plain array of just that kind, and otherwise
; the kernel's (status, value, value). It raises what a signal's handler raised meanwhile.

%argument = type { ptr, ptr, i64 }
%context = type { ptr, ptr, ptr, i64, i64, i64, ptr, ptr }
%array = type { [$OBJECT_HEADER x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; NumPy's public layout

@ndarray.type = internal global ptr null
@wrapper.type = internal global ptr null
@python.caller = internal global ptr null
@limit.variable = internal global ptr null
@fault.format = private constant [6 x i8] c"(LLL)\00"
@nothing.format = private constant [1 x i8] c"\00"
@method.name = private constant [7 x i8] c"kernel\00"
@tenloom_call_method = global { ptr, ptr, i32, ptr } { ptr @method.name, ptr @call, i32 8, ptr null }  ; METH_O
@tenloom_address_method = global { ptr, ptr, i32, ptr } { ptr @method.name, ptr @call_addresses, i32 8, ptr null }

declare ptr @PyBytes_AsString(ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyBool_FromLong(i64)
declare ptr @Py_BuildValue(ptr, ...)
declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

define void @tenloom_connect(ptr %ndarray, ptr %wrapper, ptr %caller, ptr %limit) {
  store ptr %limit, ptr @limit.variable
  store ptr %caller, ptr @python.caller
  store ptr %ndarray, ptr @ndarray.type
  store ptr %wrapper, ptr @wrapper.type
  ret void
}

; Returns the value of `native.thread_limit`.
define internal i64 @thread_limit() {
  %slot = alloca ptr
  %variable = load ptr, ptr @limit.variable
  call i32 @PyContextVar_Get(ptr %variable, ptr null, ptr %slot)
  %value = load ptr, ptr %slot
  %limit = call i64 @PyLong_AsLongLong(ptr %value)
  call void @Py_DecRef(ptr %value)
  ret i64 %limit
}

define internal i1 @has_type(ptr %object, ptr %known) {
  %header.end = getelementptr i8, ptr %object, i64 $OBJECT_HEADER
  %type.slot = getelementptr ptr, ptr %header.end, i64 -1
  %type = load ptr, ptr %type.slot
  %wanted = load ptr, ptr %known
  %same = icmp eq ptr %type, %wanted
  ret i1 %same
}

define internal i1 @describe(ptr %given, ptr %expected, ptr %out) {
start:
  %wrapped = call i1 @has_type(ptr %given, ptr @wrapper.type)
  br i1 %wrapped, label %unwrap, label %inspect
unwrap:
  %inner.slot = getelementptr i8, ptr %given, i64 $OBJECT_HEADER
  %inner = load ptr, ptr %inner.slot
  %unset = icmp eq ptr %inner, null
  br i1 %unset, label %unfit, label %inspect
inspect:
  %object = phi ptr [%given, %start], [%inner, %unwrap]
  %is.array = call i1 @has_type(ptr %object, ptr @ndarray.type)
  br i1 %is.array, label %compare, label %unfit
compare:
  %dtype.slot = getelementptr %array, ptr %object, i32 0, i32 6
  %dtype = load ptr, ptr %dtype.slot
  %dtype.wanted = load ptr, ptr %expected
  %dtype.fits = icmp eq ptr %dtype, %dtype.wanted
  %flags.slot = getelementptr %array, ptr %object, i32 0, i32 7
  %flags = load i32, ptr %flags.slot
  %needs.slot = getelementptr i64, ptr %expected, i64 2
  %needs = load i32, ptr %needs.slot
  %met = and i32 %flags, %needs
  %flags.fit = icmp eq i32 %met, %needs
  %fits = and i1 %dtype.fits, %flags.fit
  br i1 %fits, label %copy, label %unfit
copy:
  %data.slot = getelementptr %array, ptr %object, i32 0, i32 1
  %data = load ptr, ptr %data.slot
  store ptr %data, ptr %out
  %shape.slot = getelementptr %array, ptr %object, i32 0, i32 3
  %shape = load ptr, ptr %shape.slot
  %shape.out = getelementptr %argument, ptr %out, i32 0, i32 1
  store ptr %shape, ptr %shape.out
  %rank.slot = getelementptr %array, ptr %object, i32 0, i32 2
  %rank.narrow = load i32, ptr %rank.slot
  %rank = zext i32 %rank.narrow to i64
  %code.slot = getelementptr i64, ptr %expected, i64 1
  %code = load i64, ptr %code.slot
  %code.high = shl i64 %code, 32
  %kind = or i64 %code.high, %rank
  %kind.out = getelementptr %argument, ptr %out, i32 0, i32 2
  store i64 %kind, ptr %kind.out
  ret i1 true
unfit:
  ret i1 false
}

define internal ptr @call(ptr %self, ptr %arrays) {
start:
  %words = call ptr @PyBytes_AsString(ptr %self)
  %kernel = load ptr, ptr %words
  %count.slot = getelementptr i64, ptr %words, i64 1
  %count = load i64, ptr %count.slot
  %parameters = getelementptr i64, ptr %words, i64 2
  %arguments = alloca %argument, i64 %count
  %given = call i64 @PyTuple_Size(ptr %arrays)
  %all = icmp eq i64 %given, %count
  br i1 %all, label %next, label %unfit
next:
  %index = phi i64 [0, %start], [%index.next, %convert]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %convert, label %run
convert:
  %object = call ptr @PyTuple_GetItem(ptr %arrays, i64 %index)
  %expected = getelementptr [3 x i64], ptr %parameters, i64 %index
  %out = getelementptr %argument, ptr %arguments, i64 %index
  %fits = call i1 @describe(ptr %object, ptr %expected, ptr %out)
  %index.next = add i64 %index, 1
  br i1 %fits, label %next, label %unfit
unfit:
  %false = call ptr @PyBool_FromLong(i64 0)
  ret ptr %false
run:
  %outcome = call ptr @run(ptr %kernel, ptr %arguments, i64 %count, ptr @tenloom_parallel_for)
  ret ptr %outcome
}

; The builtin for frameworks. It takes the arguments as bytes, already described, and uses the framework's threads.
define internal ptr @call_addresses(ptr %self, ptr %described) {
  %words = call ptr @PyBytes_AsString(ptr %self)
  %kernel = load ptr, ptr %words
  %count.slot = getelementptr i64, ptr %words, i64 1
  %count = load i64, ptr %count.slot
  %arguments = call ptr @PyBytes_AsString(ptr %described)
  %outcome = call ptr @run(ptr %kernel, ptr %arguments, i64 %count, ptr @openmp_for)
  ret ptr %outcome
}

define internal ptr @run(ptr %kernel, ptr %arguments, i64 %count, ptr %parallel.for) {
start:
  %shared = alloca %context
  store %context { ptr null, ptr @tenloom_acquire, ptr @tenloom_release, i64 0, i64 $POOL_KEEPS, i64 0, ptr null, ptr null }, ptr %shared
  store ptr %parallel.for, ptr %shared
  %caller = load ptr, ptr @python.caller
  %caller.slot = getelementptr %context, ptr %shared, i32 0, i32 6
  store ptr %caller, ptr %caller.slot
  %main = call i1 @on_main_thread()
  %alarm = select i1 %main, ptr @alarm, ptr null
  %alarm.slot = getelementptr %context, ptr %shared, i32 0, i32 7
  store ptr %alarm, ptr %alarm.slot
  %limit = call i64 @thread_limit()
  %thread = call ptr @PyEval_SaveThread()
  %failure = call i32 @tenloom_call(ptr %kernel, ptr %arguments, i64 %count, ptr %shared, i64 %limit)
  call void @PyEval_RestoreThread(ptr %thread)
  %failed = icmp ne i32 %failure, 0
  br i1 %failed, label %explain, label %done
done:
  %none = call ptr (ptr, ...) @Py_BuildValue(ptr @nothing.format)
  ret ptr %none
explain:
  br i1 %main, label %ask, label %report
ask:
  %stopped = call i1 @was_stopped()
  br i1 %stopped, label %raise, label %report
raise:
  ret ptr null
report:
  %outcome = load %context, ptr %shared
  %status = extractvalue %context %outcome, 3
  %a = extractvalue %context %outcome, 4
  %b = extractvalue %context %outcome, 5
  %fault = call ptr (ptr, ...) @Py_BuildValue(ptr @fault.format, i64 %status, i64 %a, i64 %b)
  ret ptr %fault
}
