; This file carries exceptions between threads, polls for Ctrl-C, warns, and handles the GIL.

@main_thread = global i64 0
@coarse_clock = global i64 0
@attached_state = global ptr null   ; CPython's unchecked getter of the running thread state.
@nrt_free = global ptr null
@warn = global ptr null
@warn_of_race = global ptr null
@last_poll = internal global i64 0

declare i32 @clock_gettime(i32, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyGILState_GetThisThreadState()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Clear()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare void @PyErr_SetObject(ptr, ptr)
declare i32 @PyException_SetTraceback(ptr, ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)
declare ptr @PyObject_Type(ptr)
declare ptr @PyLong_FromUnsignedLongLong(i64)
declare ptr @PyUnicode_FromKindAndData(i32, ptr, i64)
declare void @Py_DecRef(ptr)

; Release the GIL if this thread holds it, and return what `retake_gil` needs.
define internal ptr @drop_gil() {
  %getter = load ptr, ptr @attached_state
  %running = call ptr %getter()
  %mine = call ptr @PyGILState_GetThisThreadState()
  %same = icmp eq ptr %running, %mine
  %exists = icmp ne ptr %mine, null
  %held = and i1 %same, %exists
  br i1 %held, label %drop, label %done
drop:
  %state = call ptr @PyEval_SaveThread()
  ret ptr %state
done:
  ret ptr null
}

define internal void @retake_gil(ptr %state) {
  %dropped = icmp ne ptr %state, null
  br i1 %dropped, label %retake, label %done
retake:
  call void @PyEval_RestoreThread(ptr %state)
  br label %done
done:
  ret void
}

; Take the exception that is set on this thread, as one object.
define internal ptr @take_exception() {
  %type = alloca ptr
  %value = alloca ptr
  %trace = alloca ptr
  %gil = call i32 @PyGILState_Ensure()
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %trace)
  call void @PyErr_NormalizeException(ptr %type, ptr %value, ptr %trace)
  %class = load ptr, ptr %type
  %exception = load ptr, ptr %value
  %traceback = load ptr, ptr %trace
  %traced = icmp ne ptr %traceback, null
  br i1 %traced, label %attach, label %done
attach:
  call i32 @PyException_SetTraceback(ptr %exception, ptr %traceback)
  br label %done
done:
  call void @Py_DecRef(ptr %class)
  call void @Py_DecRef(ptr %traceback)
  call void @PyGILState_Release(i32 %gil)
  ret ptr %exception
}

; Free an exception that will not be raised. An exception with run-time arguments owns them, and the
; only way to release them is to box them into Python objects and drop those.
define internal void @discard(i64 %code, ptr %info) {
entry:
  %object = icmp eq i64 %code, $PYTHON_ERROR
  br i1 %object, label %drop_object, label %native
drop_object:
  %held = call i32 @PyGILState_Ensure()
  call void @Py_DecRef(ptr %info)
  call void @PyGILState_Release(i32 %held)
  ret void
native:
  %described = icmp sgt i64 %code, 0
  br i1 %described, label %inspect, label %done
inspect:
  %count = load i32, ptr %info->argument_count
  %dynamic = icmp sgt i32 %count, 0
  br i1 %dynamic, label %drop_arguments, label %done
drop_arguments:
  %gil = call i32 @PyGILState_Ensure()
  %box = load ptr, ptr %info->box_arguments
  %values = load ptr, ptr %info->digest_or_arguments
  %tuple = call ptr %box(ptr %values)
  call void @Py_DecRef(ptr %tuple)
  call void @PyErr_Clear()
  call void @PyGILState_Release(i32 %gil)
  %free = load ptr, ptr @nrt_free
  call void %free(ptr %info)
  br label %done
done:
  ret void
}

; Record a failure, and keep the one of lowest rank, which a serial loop would have met first. The
; rank is the index that failed. A cancellation ranks last, and a negative index ranks first.
define void @fail(ptr %frame, i64 %index, i32 %status, ptr %info) {
entry:
  %code = sext i32 %status to i64
  %cancelled = icmp eq i32 %status, $CANCELLED
  %rank = select i1 %cancelled, i64 $LAST_RANK, i64 %index
  call i32 @pthread_mutex_lock(ptr @lock)
  %best = load i64, ptr %frame->rank
  %wins = icmp slt i64 %rank, %best
  br i1 %wins, label %replace, label %done
replace:
  %old_code = load i64, ptr %frame->code
  %old_info = load ptr, ptr %frame->info
  store ptr %info, ptr %frame->info
  store atomic i64 %rank, ptr %frame->rank seq_cst, align 8
  store atomic i64 %code, ptr %frame->code seq_cst, align 8
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  br label %done
done:
  %lost_code = phi i64 [%code, %entry], [%old_code, %replace]
  %lost_info = phi ptr [%info, %entry], [%old_info, %replace]
  call i32 @pthread_mutex_unlock(ptr @lock)
  call void @discard(i64 %lost_code, ptr %lost_info)
  ret void
}

; Call `fail` for a status from Numba's code, which leaves a Python exception set on the thread.
define internal void @record_failure(ptr %frame, i64 %index, i32 %status, ptr %info) {
  %object = icmp eq i32 %status, $PYTHON_ERROR
  br i1 %object, label %take, label %native
take:
  %exception = call ptr @take_exception()
  %lost = icmp eq ptr %exception, null
  %code = select i1 %lost, i32 $RAISED, i32 $PYTHON_ERROR
  %payload = select i1 %lost, ptr @lost_exception, ptr %exception
  call void @fail(ptr %frame, i64 %index, i32 %code, ptr %payload)
  ret void
native:
  call void @fail(ptr %frame, i64 %index, i32 %status, ptr %info)
  ret void
}

; Raise a Python exception, taking over the reference. Inside a launch the thread may have no
; lasting state to set it in, so it goes straight to the frame and the body is cancelled.
define internal i32 @raise_object(ptr %error, ptr %exception) {
  %task = call ptr @current_task()
  %inside = icmp ne ptr %task, null
  br i1 %inside, label %hand_over, label %set
hand_over:
  %frame = load ptr, ptr %task->frame
  %index = load i64, ptr %task->index
  call void @fail(ptr %frame, i64 %index, i32 $PYTHON_ERROR, ptr %exception)
  store ptr @cancelled, ptr %error
  ret i32 $CANCELLED
set:
  %gil = call i32 @PyGILState_Ensure()
  %class = call ptr @PyObject_Type(ptr %exception)
  call void @PyErr_SetObject(ptr %class, ptr %exception)
  call void @Py_DecRef(ptr %class)
  call void @Py_DecRef(ptr %exception)
  call void @PyGILState_Release(i32 %gil)
  ret i32 $PYTHON_ERROR
}

; Raise the failure of a finished launch on the thread that made it.
define internal i32 @reraise(ptr %error, ptr %frame) {
  %code = load i64, ptr %frame->code
  %payload = load ptr, ptr %frame->info
  %object = icmp eq i64 %code, $PYTHON_ERROR
  br i1 %object, label %python, label %native
python:
  %raised = call i32 @raise_object(ptr %error, ptr %payload)
  ret i32 %raised
native:
  store ptr %payload, ptr %error
  %status = trunc i64 %code to i32
  ret i32 %status
}

define internal i1 @on_main_thread() {
  %self = call i64 @pthread_self()
  %main = load i64, ptr @main_thread
  %same = icmp eq i64 %self, %main
  ret i1 %same
}

define internal i64 @nanoseconds(i32 %clock) {
  %time = alloca %Time
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time->seconds
  %fraction = load i64, ptr %time->nanoseconds
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %fraction
  ret i64 %sum
}

; Run Python's signal handlers, at most once in a poll interval since that takes the GIL. If one
; raises, its exception outranks every other in the outermost launch, which ends all the bodies.
define internal i32 @poll_signals(ptr %error) {
  %is_main = call i1 @on_main_thread()
  br i1 %is_main, label %time, label %quiet
time:
  %clock = load i32, ptr @coarse_clock
  %now = call i64 @nanoseconds(i32 %clock)
  %then = load i64, ptr @last_poll
  %elapsed = sub i64 %now, %then
  %due = icmp sge i64 %elapsed, $POLL_NS
  br i1 %due, label %poll, label %quiet
poll:
  store i64 %now, ptr @last_poll
  %task = call ptr @current_task()
  call void @set_task(ptr null)  ; A kernel that a handler calls is no part of this launch.
  %gil = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %gil)
  call void @set_task(ptr %task)
  %raised = icmp ne i32 %outcome, 0
  br i1 %raised, label %interrupted, label %quiet
interrupted:
  %inside = icmp ne ptr %task, null
  br i1 %inside, label %stop_all, label %already_set
stop_all:
  %root = call ptr @outermost(ptr %task)
  call void @record_failure(ptr %root, i64 -2, i32 $PYTHON_ERROR, ptr null)
  store ptr @cancelled, ptr %error
  ret i32 $CANCELLED
already_set:
  ret i32 $PYTHON_ERROR
quiet:
  ret i32 0
}

; Return whether a launch around the task has failed at a lower index. A waiting task is also
; cancelled by any failure in a `must` launch, as the party that failed may be the one it waits for.
define internal i1 @is_cancelled(ptr %innermost, i1 %waiting) {
entry:
  br label %next
next:
  %task = phi ptr [%innermost, %entry], [%outer, %inspect]
  %outside = icmp eq ptr %task, null
  br i1 %outside, label %no, label %inspect
inspect:
  %frame = load ptr, ptr %task->frame
  %index = load i64, ptr %task->index
  %mode = load i64, ptr %frame->mode
  %must = icmp eq i64 %mode, $MUST
  %any = and i1 %must, %waiting
  %bound = select i1 %any, i64 $NO_FAILURE, i64 %index
  %rank = load atomic i64, ptr %frame->rank acquire, align 8
  %outer = load ptr, ptr %frame->outer
  %is_cancelled = icmp slt i64 %rank, %bound
  br i1 %is_cancelled, label %yes, label %next
yes:
  ret i1 true
no:
  ret i1 false
}

; Raise if the current task is cancelled, or if a signal handler raises.
define i32 @checkpoint(ptr %error) {
  %task = call ptr @current_task()
  %is_cancelled = call i1 @is_cancelled(ptr %task, i1 false)
  br i1 %is_cancelled, label %cancel, label %poll
cancel:
  store ptr @cancelled, ptr %error
  ret i32 $CANCELLED
poll:
  %status = call i32 @poll_signals(ptr %error)
  ret i32 %status
}

define i32 @guard_failed(ptr %error, i32 %kind, ptr %text, i64 %length, ptr %flag) {
  %status = call i32 @warn_once(ptr @warn, ptr %error, i32 %kind, ptr %text, i64 %length, ptr %flag)
  ret i32 %status
}

define i32 @race_found(ptr %error, i32 %kind, ptr %text, i64 %length, ptr %flag) {
  %status = call i32 @warn_once(ptr @warn_of_race, ptr %error, i32 %kind, ptr %text, i64 %length,
                                ptr %flag)
  ret i32 %status
}

; Call `warner(message, thread)`, naming the thread that called the kernel, unless `flag` is set.
define internal i32 @warn_once(ptr %warner, ptr %error, i32 %kind, ptr %text, i64 %length,
                               ptr %flag) {
entry:
  %before = atomicrmw xchg ptr %flag, i64 1 monotonic
  %first = icmp eq i64 %before, 0
  br i1 %first, label %locate, label %fine
locate:
  %self = call i64 @pthread_self()
  %task = call ptr @current_task()
  %inside = icmp ne ptr %task, null
  br i1 %inside, label %climb, label %call
climb:
  %root = call ptr @outermost(ptr %task)
  %owner = load i64, ptr %root->owner
  br label %call
call:
  %caller = phi i64 [%self, %locate], [%owner, %climb]
  %gil = call i32 @PyGILState_Ensure()
  %message = call ptr @PyUnicode_FromKindAndData(i32 %kind, ptr %text, i64 %length)
  %thread = call ptr @PyLong_FromUnsignedLongLong(i64 %caller)
  %function = load ptr, ptr %warner
  %result = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %function, ptr %message,
                                                              ptr %thread, ptr null)
  call void @Py_DecRef(ptr %message)
  call void @Py_DecRef(ptr %thread)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %failed, label %warned
failed:
  %exception = call ptr @take_exception()
  call void @PyGILState_Release(i32 %gil)
  %status = call i32 @raise_object(ptr %error, ptr %exception)
  ret i32 %status
warned:
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %gil)
  br label %fine
fine:
  ret i32 0
}
