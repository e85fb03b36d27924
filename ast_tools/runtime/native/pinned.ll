; A pinned launch lets Numba's pool choose which thread runs each index, just as a `prange` does.
; That matters to a body that asks for its thread's number, or draws from its thread's generator.

@pool_run_pinned = global ptr null  ; Null when the pool did not survive a fork.
@pool_chunk_size = global ptr null

; Return how many of the pool's threads a pinned launch gets: one, inside another threaded launch.
define internal i64 @pinned_width(ptr %frame) {
entry:
  %thread_budget = load i64, ptr %frame->thread_budget
  %nested = icmp ne i64 %thread_budget, 0
  br i1 %nested, label %one, label %ask
ask:
  %available = call i64 @available_threads(ptr %frame, i64 0)
  %run = load ptr, ptr @pool_run_pinned
  %no_pool = icmp eq ptr %run, null
  br i1 %no_pool, label %one, label %all
all:
  ret i64 %available
one:
  ret i64 1
}

; Store in `shares` the number of shares that Numba cuts a `prange` of this length into.
define i32 @pool_shares(ptr %error, i64 %iterations, ptr %shares) {
entry:
  %frame = alloca %Frame, align 64
  store %Frame zeroinitializer, ptr %frame
  call void @open(ptr %frame, i64 1, i64 $PINNED)
  %width = call i64 @pinned_width(ptr %frame)
  store i64 %width, ptr %shares
  %code = load i64, ptr %frame->code
  %started = icmp eq i64 %code, 0
  br i1 %started, label %count, label %failed
count:
  %several = icmp sgt i64 %width, 1
  br i1 %several, label %ask, label %done
ask:
  %get_size = load ptr, ptr @pool_chunk_size
  %size = call i64 %get_size()
  %chunked = icmp sgt i64 %size, 0
  br i1 %chunked, label %divide, label %done
divide:
  %chunks = sdiv i64 %iterations, %size
  %more = icmp sgt i64 %chunks, %width
  %most = select i1 %more, i64 %chunks, i64 %width
  store i64 %most, ptr %shares
  br label %done
done:
  ret i32 0
failed:
  %status = call i32 @reraise(ptr %error, ptr %frame)
  ret i32 %status
}

; Run the indices from `first` up to `end`, but none past a failure.
define internal void @run_range(ptr %frame, i64 %first, i64 %end) {
entry:
  %task = alloca %Task
  %error = alloca ptr
  store ptr null, ptr %error
  store ptr %frame, ptr %task->frame
  %previous = call ptr @current_task()
  call void @set_task(ptr %task)
  br label %next
next:
  %index = phi i64 [%first, %entry], [%following, %ran]
  %rank = load atomic i64, ptr %frame->rank monotonic, align 8
  %left = icmp slt i64 %index, %end
  %wanted = icmp slt i64 %index, %rank
  %found = and i1 %left, %wanted
  br i1 %found, label %run, label %done
run:
  store i64 %index, ptr %task->index
  %thunk = load ptr, ptr %frame->thunk
  %results = load ptr, ptr %frame->results
  %args = load ptr, ptr %frame->args
  %status = call i32 %thunk(ptr %results, ptr %error, ptr %args, i64 %index)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %ran, label %raised
ran:
  call void @count_done(ptr %frame)
  %following = add i64 %index, 1
  br label %next
raised:
  %info = load ptr, ptr %error
  call void @record_failure(ptr %frame, i64 %index, i32 %status, ptr %info)
  br label %done
done:
  call void @set_task(ptr %previous)
  ret void
}

; The pool calls this with a slice of an imaginary array that starts at address 0 and has items of
; one byte, so the slice's address is its first index.
define internal void @pinned_entry(ptr %arrays, ptr %shape, ptr %steps, ptr %frame) {
entry:
  %first = load i64, ptr %arrays
  %length = load i64, ptr %shape
  %end = add i64 %first, %length
  %needs = load i64, ptr %frame->needs
  %python = and i64 %needs, $NEEDS_PYTHON
  %plain = icmp eq i64 %python, 0
  br i1 %plain, label %native, label %with_state
native:
  call void @run_range(ptr %frame, i64 %first, i64 %end)
  ret void
with_state:  ; An exception from object mode needs a thread state that outlasts the body.
  %gil = call i32 @PyGILState_Ensure()
  %state = call ptr @PyEval_SaveThread()
  call void @run_range(ptr %frame, i64 %first, i64 %end)
  call void @PyEval_RestoreThread(ptr %state)
  call void @PyGILState_Release(i32 %gil)
  ret void
}

define internal void @dispatch_pinned(ptr %frame, i64 %count) {
entry:
  %arrays = alloca i64
  %shape = alloca i64
  %steps = alloca i64
  %width = call i64 @pinned_width(ptr %frame)
  %several = icmp sgt i64 %width, 1
  br i1 %several, label %pool, label %here
pool:
  store i64 0, ptr %arrays
  store i64 %count, ptr %shape
  store i64 1, ptr %steps
  store i64 1, ptr %frame->thread_budget
  %threads = trunc i64 %width to i32
  %run = load ptr, ptr @pool_run_pinned
  %state = call ptr @drop_gil()
  call void %run(ptr @pinned_entry, ptr %arrays, ptr %shape, ptr %steps, ptr %frame,
                 i64 0, i64 1, i32 %threads)
  call void @retake_gil(ptr %state)
  ret void
here:
  call void @run_range(ptr %frame, i64 0, i64 %count)
  ret void
}
