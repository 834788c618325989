; Runs Python's signal handlers while the main thread is in native code, and stops that code if one raises.
;
; Long loops read @alarm, which a timer makes due a few times a second. Then the main thread runs the handlers
; and starts the next timer. So a short call costs nothing, an idle process has no timer, and no handler is
; replaced. Calls from other threads are not given the alarm.

%alarm = type { i32, ptr }                 ; calm (0), due (1) or stopping (2); what to call unless it is calm

@alarm = internal global %alarm { i32 1, ptr @must_stop }, align 128
@main.thread = internal global ptr null

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()

; A forked child needs this too, since it inherits no timer.
define void @tenloom_reset_alarm(ptr %main) {
  store ptr %main, ptr @main.thread
  store atomic i32 1, ptr @alarm monotonic, align 4
  ret void
}

define internal i1 @on_main_thread() {
  %self = call ptr @this_thread()
  %main = load ptr, ptr @main.thread
  %same = icmp eq ptr %self, %main
  ret i1 %same
}

define internal ptr @timer(ptr %unused) {
  call void @sleep_for(i32 $ALARM_MICROSECONDS)
  store atomic i32 1, ptr @alarm monotonic, align 4
  ret ptr null
}

; On the main thread, runs the handlers if that is due. True if one has raised, whose exception is then set.
define internal i1 @interrupted() {
start:
  %state = load atomic i32, ptr @alarm monotonic, align 4
  %calm = icmp eq i32 %state, 0
  br i1 %calm, label %no, label %identify
identify:
  %main = call i1 @on_main_thread()
  br i1 %main, label %inspect, label %no
inspect:
  %due = icmp eq i32 %state, 1
  br i1 %due, label %handle, label %yes
handle:
  store atomic i32 0, ptr @alarm monotonic, align 4
  %gil = call i32 @PyGILState_Ensure()
  %error = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %gil)
  %raised = icmp ne i32 %error, 0
  br i1 %raised, label %stop, label %wait
wait:
  call void @start_thread(ptr @timer, ptr null)
  br label %no
stop:
  store atomic i32 2, ptr @alarm monotonic, align 4
  br label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

; For any thread that works on the main thread's call.
define internal i1 @must_stop() {
  call i1 @interrupted()
  %state = load atomic i32, ptr @alarm monotonic, align 4
  %stopping = icmp eq i32 %state, 2
  ret i1 %stopping
}

; Tells whether the main thread's call, which has failed, was stopped. The next call starts afresh.
define internal i1 @was_stopped() {
  %attempt = cmpxchg ptr @alarm, i32 2, i32 1 monotonic monotonic
  %stopped = extractvalue { i32, i1 } %attempt, 1
  ret i1 %stopped
}
