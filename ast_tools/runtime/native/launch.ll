; This file is the launcher: `launch` runs a body for every index, on this thread or on several.
; The indices are cut into one range for each thread, and a thread that finishes its own steals from
; the others. A party is one thread of a `must` launch, which has a thread for each index.
;
; `layout.py` defines %Frame, %Task and the constants. `assembly.py` fills those in, and turns an
; operand `%frame->rank` into the address of that field.
;
; A function that can fail returns one of Numba's status codes, and describes the exception through
; its first argument, `%error`.

%Line = type [16 x i64]  ; Room for a counter, which then shares no cache line with another.

@task_key = global i64 0
@thread_attributes = global [16 x i64] zeroinitializer, align 16
@pool_started = global i64 0
@start_pool = global ptr null
@pool_width = global ptr null       ; Null when Numba has only one thread.
@pool_run = global ptr null         ; Null when the pool is unsafe to enter.
@pool_is_inside = global ptr null   ; Null when the layer cannot detect a parallel region.
@gauge = global %Gauge zeroinitializer
@small_launches = internal global i64 0

declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i64 @pthread_self()
declare ptr @calloc(i64, i64)
declare void @free(ptr)

define ptr @current_task() {
  %key = load i64, ptr @task_key
  %task = call ptr @pthread_getspecific(i64 %key)
  ret ptr %task
}

define void @set_task(ptr %task) {
  %key = load i64, ptr @task_key
  call i32 @pthread_setspecific(i64 %key, ptr %task)
  ret void
}

; Return the frame of the outermost launch around a task.
define ptr @outermost(ptr %task) {
  %frame = load ptr, ptr %task->frame
  %outer = load ptr, ptr %frame->outer
  %nested = icmp ne ptr %outer, null
  br i1 %nested, label %climb, label %found
climb:
  %above = call ptr @outermost(ptr %outer)
  ret ptr %above
found:
  ret ptr %frame
}

; Initialize a zeroed frame. For deadlock detection, nested `must` launches count their parties in
; the outermost `must` frame, called their team. A nested launch's own thread is counted already.
define void @open(ptr %frame, i64 %count, i64 %mode) {
entry:
  %outer = call ptr @current_task()
  %self = call i64 @pthread_self()
  store i64 %count, ptr %frame->count
  store i64 %mode, ptr %frame->mode
  store ptr %outer, ptr %frame->outer
  store i64 %self, ptr %frame->owner
  store i64 $NO_FAILURE, ptr %frame->rank
  %nested = icmp ne ptr %outer, null
  br i1 %nested, label %inherit, label %decide
inherit:
  %parent = load ptr, ptr %outer->frame
  %inherited = load ptr, ptr %parent->team
  store ptr %inherited, ptr %frame->team
  %thread_budget = load i64, ptr %parent->thread_budget
  store i64 %thread_budget, ptr %frame->thread_budget
  br label %decide
decide:
  %must = icmp eq i64 %mode, $MUST
  br i1 %must, label %enrol, label %done
enrol:
  %known = load ptr, ptr %frame->team
  %first = icmp eq ptr %known, null
  %team = select i1 %first, ptr %frame, ptr %known
  store ptr %team, ptr %frame->team
  store i64 %count, ptr %frame->unfinished
  store i64 1, ptr %frame->thread_budget
  %others = sub i64 %count, 1
  %added = select i1 %first, i64 %count, i64 %others
  atomicrmw add ptr %team->parties, i64 %added seq_cst
  br label %done
done:
  ret void
}

; End `count` parties of a `must` launch. The last stays counted, for the launching thread.
define void @retire(ptr %frame, i64 %count) {
  %before = atomicrmw sub ptr %frame->unfinished, i64 %count seq_cst
  %last = icmp eq i64 %before, %count
  %kept = zext i1 %last to i64
  %gone = sub i64 %count, %kept
  %team = load ptr, ptr %frame->team
  atomicrmw sub ptr %team->parties, i64 %gone seq_cst
  ret void
}

; Return the number of indices in a range. The last range also gets the remainder.
define internal i64 @range_size(ptr %frame, i64 %range, i64 %ranges) {
  %count = load i64, ptr %frame->count
  %share = udiv i64 %count, %ranges
  %rest = urem i64 %count, %ranges
  %following = add i64 %range, 1
  %last = icmp eq i64 %following, %ranges
  %extra = select i1 %last, i64 %rest, i64 0
  %size = add i64 %share, %extra
  ret i64 %size
}

; Give a range's own thread `looks` tests of its counter to claim the rest of the range. Return the
; patience for the next range, which is none once a thread has proved to be late.
define internal i64 @await_range(ptr %frame, i64 %range, i64 %ranges, i64 %looks) {
  %counts = load ptr, ptr %frame->taken
  %counter = getelementptr %Line, ptr %counts, i64 %range
  %size = call i64 @range_size(ptr %frame, i64 %range, i64 %ranges)
  %in_time = call i1 @spin(ptr %counter, i64 %size, i64 %looks, i64 0)
  %patience = select i1 %in_time, i64 %looks, i64 0
  ret i64 %patience
}

; Claim the next index of one range, or return -1. No index above a failure is claimed, except in a
; `must` launch, and none below it is ever skipped.
define internal i64 @claim(ptr %frame, i64 %range, i64 %ranges) {
  %count = load i64, ptr %frame->count
  %share = udiv i64 %count, %ranges
  %start = mul i64 %range, %share
  %size = call i64 @range_size(ptr %frame, i64 %range, i64 %ranges)
  %counts = load ptr, ptr %frame->taken
  %counter = getelementptr %Line, ptr %counts, i64 %range
  %taken = atomicrmw add ptr %counter, i64 1 monotonic
  %index = add i64 %start, %taken
  %left = icmp slt i64 %taken, %size
  %rank = load atomic i64, ptr %frame->rank monotonic, align 8
  %wanted = icmp slt i64 %index, %rank
  %mode = load i64, ptr %frame->mode
  %must = icmp eq i64 %mode, $MUST
  %needed = or i1 %wanted, %must
  %found = and i1 %left, %needed
  %result = select i1 %found, i64 %index, i64 -1
  ret i64 %result
}

; Show this launch in the progress gauge, if it is an outermost one of the watched thread.
define internal void @start_gauge(ptr %frame, ptr %gauge, i64 %count) {
entry:
  %thread = load i64, ptr %gauge->thread
  %owner = load i64, ptr %frame->owner
  %theirs = icmp eq i64 %thread, %owner
  br i1 %theirs, label %nesting, label %done
nesting:
  %outer = load ptr, ptr %frame->outer
  %outermost = icmp eq ptr %outer, null
  br i1 %outermost, label %show, label %done
show:
  store ptr %frame, ptr %gauge->shown
  store atomic i64 0, ptr %gauge->finished seq_cst, align 8
  store i64 %count, ptr %gauge->total
  atomicrmw add ptr %gauge->launches, i64 1 seq_cst
  br label %done
done:
  ret void
}

define internal void @count_done(ptr %frame) {
entry:
  %gauge = getelementptr i8, ptr @gauge, i64 0
  %shown = load ptr, ptr %gauge->shown
  %is_shown = icmp eq ptr %shown, %frame
  br i1 %is_shown, label %add, label %done
add:
  atomicrmw add ptr %gauge->finished, i64 1 monotonic
  br label %done
done:
  ret void
}

; Run the indices of this thread's home range, then steal from the other ranges. Over repeated
; launches on the same arrays, a thread then gets the rows that are in its own cache. Stolen rows
; must cross between caches twice, so a thread first waits a few microseconds for the range's own.
define internal void @claim_indices(ptr %frame, ptr %task, i64 %home, i64 %ranges) {
entry:
  %error = alloca ptr
  store ptr null, ptr %error
  %count = load i64, ptr %frame->count
  %mode = load i64, ptr %frame->mode
  %must = icmp eq i64 %mode, $MUST
  %only = icmp eq i64 %count, 1
  %once = or i1 %must, %only
  %deadline = load i64, ptr %frame->deadline
  %has_company = icmp eq i64 %deadline, 0
  %first_patience = select i1 %has_company, i64 $LOOKS_BEFORE_STEALING, i64 0
  br label %claim
claim:
  %turn = phi i64 [0, %entry], [%next_turn, %await], [%turn, %pause], [%turn, %raised]
  %patience = phi i64 [%first_patience, %entry], [%patience_left, %await], [%patience, %pause],
                      [0, %raised]
  %place = add i64 %home, %turn
  %range = urem i64 %place, %ranges
  %index = call i64 @claim(ptr %frame, i64 %range, i64 %ranges)
  %none = icmp slt i64 %index, 0
  br i1 %none, label %move_on, label %run
move_on:
  %next_turn = add i64 %turn, 1
  %more = icmp slt i64 %next_turn, %ranges
  br i1 %more, label %await, label %done
await:
  %next_place = add i64 %place, 1
  %next_range = urem i64 %next_place, %ranges
  %patience_left = call i64 @await_range(ptr %frame, i64 %next_range, i64 %ranges, i64 %patience)
  br label %claim
run:
  store i64 %index, ptr %task->index
  %thunk = load ptr, ptr %frame->thunk
  %results = load ptr, ptr %frame->results
  %args = load ptr, ptr %frame->args
  %status = call i32 %thunk(ptr %results, ptr %error, ptr %args, i64 %index)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %between, label %raised
between:
  call void @count_done(ptr %frame)
  %overdue = call i1 @head_start_is_over(ptr %frame)
  %leaves = or i1 %once, %overdue
  br i1 %leaves, label %done, label %pause
pause:
  ; Index -1 keeps `checkpoint` from cancelling us: `claim` decides which indices are still needed.
  store i64 -1, ptr %task->index
  %stopped = call i32 @checkpoint(ptr %error)
  %carry_on = icmp eq i32 %stopped, 0
  br i1 %carry_on, label %claim, label %interrupted
interrupted:
  %cause = load ptr, ptr %error
  call void @record_failure(ptr %frame, i64 -1, i32 %stopped, ptr %cause)
  br label %done
raised:
  %info = load ptr, ptr %error
  call void @record_failure(ptr %frame, i64 %index, i32 %status, ptr %info)
  store ptr null, ptr %error
  %alone = icmp eq i64 %ranges, 1
  %cancelled = icmp eq i32 %status, $CANCELLED
  ; Other ranges may hold lower indices. The thread that failed runs them, not a cancelled one.
  %spent = or i1 %alone, %cancelled
  br i1 %spent, label %done, label %claim
done:
  ret void
}

; Do one thread's share of a threaded launch.
define internal ptr @work(ptr %frame) {
entry:
  %task = alloca %Task
  store ptr %frame, ptr %task->frame
  store i64 0, ptr %task->index
  %previous = call ptr @current_task()
  call void @set_task(ptr %task)
  atomicrmw add ptr %frame->entered, i64 1 seq_cst
  %ranges = load i64, ptr %frame->ranges
  %self = call i64 @pthread_self()
  %owner = load i64, ptr %frame->owner
  %is_worker = icmp ne i64 %self, %owner
  %one_if_worker = zext i1 %is_worker to i64
  %earlier_workers = atomicrmw add ptr %frame->workers, i64 %one_if_worker monotonic
  %number = add i64 %earlier_workers, 1
  %home = select i1 %is_worker, i64 %number, i64 0
  %needs = load i64, ptr %frame->needs
  %python = and i64 %needs, $NEEDS_PYTHON
  %plain = icmp eq i64 %python, 0
  br i1 %plain, label %native, label %with_state
native:
  call void @claim_indices(ptr %frame, ptr %task, i64 %home, i64 %ranges)
  br label %finished
with_state:  ; An exception from object mode needs a thread state that outlasts the body.
  %gil = call i32 @PyGILState_Ensure()
  %state = call ptr @PyEval_SaveThread()
  call void @claim_indices(ptr %frame, ptr %task, i64 %home, i64 %ranges)
  call void @PyEval_RestoreThread(ptr %state)
  call void @PyGILState_Release(i32 %gil)
  br label %finished
finished:
  call void @note_if_alone(ptr %frame)
  %mode = load i64, ptr %frame->mode
  %must = icmp eq i64 %mode, $MUST
  br i1 %must, label %retire, label %leave
retire:
  call void @retire(ptr %frame, i64 1)
  br label %leave
leave:
  atomicrmw add ptr %frame->left, i64 1 seq_cst
  call void @notify(ptr %frame->left)
  %is_main = call i1 @on_main_thread()
  %outer = load ptr, ptr %frame->outer
  %launcher = icmp eq ptr %previous, %outer
  %polls = and i1 %is_main, %launcher
  br i1 %polls, label %poll, label %done
poll:  ; The main thread would miss Ctrl-C inside a join, so it waits here.
  %entered = load atomic i64, ptr %frame->entered seq_cst, align 8
  %count = load i64, ptr %frame->count
  ; In a `may` launch, a thread that has not entered yet will find no work, so it is not awaited.
  %expected = select i1 %must, i64 %count, i64 %entered
  call void @wait_polling_signals(ptr %frame->left, i64 %expected)
  br label %done
done:
  call void @set_task(ptr %previous)
  ret ptr null
}

define internal void @pool_entry(ptr %arrays, ptr %shape, ptr %steps, ptr %frame) {
  call ptr @work(ptr %frame)
  ret void
}

define internal void @run_on_pool(ptr %frame, i64 %width) {
  %shape = alloca [2 x i64]
  %unused = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %shape
  store [2 x i64] zeroinitializer, ptr %unused
  store i64 %width, ptr %shape
  %threads = trunc i64 %width to i32
  %run = load ptr, ptr @pool_run
  call void %run(ptr @pool_entry, ptr %unused, ptr %shape, ptr %unused, ptr %frame,
                 i64 0, i64 0, i32 %threads)
  ret void
}

; Run on `width` threads, this one included. A `may` launch makes do with those that start.
define internal void @run_on_new_threads(ptr %frame, i64 %width) {
entry:
  %handles = alloca i64, i64 %width
  br label %more
more:
  %started = phi i64 [1, %entry], [%one_more, %start]
  %missing = sub i64 %width, %started
  %enough = icmp eq i64 %missing, 0
  br i1 %enough, label %work, label %start
start:
  %slot = getelementptr i64, ptr %handles, i64 %started
  %refusal = call i32 @pthread_create(ptr %slot, ptr @thread_attributes, ptr @work, ptr %frame)
  %one_more = add i64 %started, 1
  %ok = icmp eq i32 %refusal, 0
  br i1 %ok, label %more, label %refused
refused:
  %mode = load i64, ptr %frame->mode
  %must = icmp eq i64 %mode, $MUST
  br i1 %must, label %abandon, label %work
abandon:
  call void @fail(ptr %frame, i64 -1, i32 $RAISED, ptr @no_thread)
  call void @retire(ptr %frame, i64 %missing)
  atomicrmw add ptr %frame->left, i64 %missing seq_cst
  br label %work
work:
  call ptr @work(ptr %frame)
  br label %rest
rest:
  %joined = phi i64 [1, %work], [%following, %join]
  %all = icmp eq i64 %joined, %started
  br i1 %all, label %done, label %join
join:
  %place = getelementptr i64, ptr %handles, i64 %joined
  %handle = load i64, ptr %place
  call i32 @pthread_join(i64 %handle, ptr null)
  %following = add i64 %joined, 1
  br label %rest
done:
  ret void
}

; Return how many threads a `may` launch gets. Inside another threaded launch that is its thread
; budget, and inside a `prange` it is one. The first call starts Numba's pool.
define internal i64 @available_threads(ptr %frame, i64 %thread_budget) {
entry:
  %has_budget = icmp ne i64 %thread_budget, 0
  br i1 %has_budget, label %nested, label %outermost
nested:
  ret i64 %thread_budget
outermost:
  %state = call ptr @PyGILState_GetThisThreadState()
  %foreign = icmp eq ptr %state, null
  br i1 %foreign, label %one, label %check
check:
  %started = load atomic i64, ptr @pool_started acquire, align 8
  %ready = icmp ne i64 %started, 0
  br i1 %ready, label %ask_layer, label %start
start:
  %gil = call i32 @PyGILState_Ensure()
  %function = load ptr, ptr @start_pool
  %result = call ptr @PyObject_CallNoArgs(ptr %function)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %failed, label %succeeded
failed:
  call void @record_failure(ptr %frame, i64 -1, i32 $PYTHON_ERROR, ptr null)
  call void @PyGILState_Release(i32 %gil)
  br label %one
succeeded:
  call void @Py_DecRef(ptr %result)
  store atomic i64 1, ptr @pool_started release, align 8
  call void @PyGILState_Release(i32 %gil)
  br label %ask_layer
ask_layer:
  %is_inside = load ptr, ptr @pool_is_inside
  %can_tell = icmp ne ptr %is_inside, null
  br i1 %can_tell, label %ask_inside, label %ask_width
ask_inside:
  %answer = call i32 %is_inside()
  %inside = icmp ne i32 %answer, 0
  br i1 %inside, label %one, label %ask_width
ask_width:
  %get_width = load ptr, ptr @pool_width
  %no_pool = icmp eq ptr %get_width, null
  br i1 %no_pool, label %one, label %several
several:
  %narrow = call i32 %get_width()
  %width = sext i32 %narrow to i64
  %some = icmp sgt i64 %width, 0
  br i1 %some, label %all, label %one
all:
  ret i64 %width
one:
  ret i64 1
}

; Return whether the body needs Numba's pool and cannot have it, and so must run serially. Only the
; pool's threads have their own `get_thread_id()`, and the workqueue layer aborts if two other
; threads call a `parallel=True` function at once.
define internal i1 @lacks_pool(ptr %frame, i64 %thread_budget) {
  %needs = load i64, ptr %frame->needs
  %bit = and i64 %needs, $NEEDS_POOL
  %asks = icmp ne i64 %bit, 0
  %run = load ptr, ptr @pool_run
  %unsafe = icmp eq ptr %run, null
  %busy = icmp ne i64 %thread_budget, 0
  %no_pool = or i1 %unsafe, %busy
  %lacks = and i1 %asks, %no_pool
  ret i1 %lacks
}

define internal void @dispatch(ptr %frame, i64 %count, i64 %mode) {
entry:
  %task = alloca %Task
  %counts = alloca [$MAX_RANGES x %Line], align 128
  %thread_budget = load i64, ptr %frame->thread_budget
  switch i64 %mode, label %here [i64 $MUST, label %threaded
                                 i64 $PINNED, label %pinned
                                 i64 $MAY, label %may]
pinned:
  call void @dispatch_pinned(ptr %frame, i64 %count)
  ret void
may:
  %single = icmp eq i64 %count, 1
  br i1 %single, label %here, label %ask
ask:
  %available = call i64 @available_threads(ptr %frame, i64 %thread_budget)
  %fewer = icmp slt i64 %count, %available
  %useful = select i1 %fewer, i64 %count, i64 %available
  %each = sdiv i64 %available, %useful
  store i64 %each, ptr %frame->thread_budget
  %one = icmp sle i64 %useful, 1
  %barred = call i1 @lacks_pool(ptr %frame, i64 %thread_budget)
  %alone = or i1 %one, %barred
  br i1 %alone, label %here, label %threaded
threaded:
  %width = phi i64 [%count, %entry], [%useful, %ask]
  %state = call ptr @drop_gil()
  %run = load ptr, ptr @pool_run
  %safe = icmp ne ptr %run, null
  %optional = icmp eq i64 %mode, $MAY
  %idle = icmp eq i64 %thread_budget, 0  ; Otherwise an outer launch is using the pool.
  %usable = and i1 %safe, %idle
  %pooled = and i1 %usable, %optional
  %few = icmp slt i64 %width, $MAX_RANGES
  %capped = select i1 %few, i64 %width, i64 $MAX_RANGES
  %ranges = select i1 %optional, i64 %capped, i64 1
  store i64 %ranges, ptr %frame->ranges
  %bytes = mul i64 %ranges, 128
  call ptr @memset(ptr %counts, i32 0, i64 %bytes)
  store ptr %counts, ptr %frame->taken
  br i1 %pooled, label %pool, label %own
pool:
  call void @run_on_pool_unless_stalled(ptr %frame, i64 %width)
  br label %joined
own:
  call void @run_on_new_threads(ptr %frame, i64 %width)
  br label %joined
joined:
  call void @retake_gil(ptr %state)
  ret void
here:
  store ptr %frame->taken_alone, ptr %frame->taken
  store ptr %frame, ptr %task->frame
  store i64 0, ptr %task->index
  call void @set_task(ptr %task)
  call void @claim_indices(ptr %frame, ptr %task, i64 0, i64 1)
  %outer = load ptr, ptr %frame->outer
  call void @set_task(ptr %outer)
  ret void
}

; Poll for Ctrl-C before a launch, or a loop of short ones could not be interrupted. Only one small
; launch in 64 polls, since even reading the clock is costly next to its work.
define internal i32 @before_launch(ptr %error, i64 %mode) {
entry:
  %is_main = call i1 @on_main_thread()
  br i1 %is_main, label %count, label %skip
count:
  %seen = load i64, ptr @small_launches
  %now = add i64 %seen, 1
  store i64 %now, ptr @small_launches
  %phase = and i64 %now, 63
  %turn = icmp eq i64 %phase, 0
  %large = icmp ne i64 %mode, $SMALL
  %due = or i1 %turn, %large
  br i1 %due, label %poll, label %skip
poll:
  %status = call i32 @poll_signals(ptr %error)
  ret i32 %status
skip:
  ret i32 0
}

; Call `thunk(results, error, args, index)` for each index below `count`.
define i32 @launch(ptr %error, ptr %thunk, ptr %args, ptr %results, i64 %count, i64 %mode,
                   i64 %needs) {
entry:
  %frame = alloca %Frame, align 64
  %empty = icmp sle i64 %count, 0
  br i1 %empty, label %fine, label %limit
limit:
  %must = icmp eq i64 %mode, $MUST
  %many = icmp sgt i64 %count, $MAX_THREADS
  %refused = and i1 %must, %many
  br i1 %refused, label %refuse, label %poll
refuse:
  store ptr @too_many_threads, ptr %error
  ret i32 $RAISED
poll:
  %polled = call i32 @before_launch(ptr %error, i64 %mode)
  %quiet = icmp eq i32 %polled, 0
  br i1 %quiet, label %run, label %interrupted
interrupted:
  ret i32 %polled
run:
  store %Frame zeroinitializer, ptr %frame
  store ptr %thunk, ptr %frame->thunk
  store ptr %args, ptr %frame->args
  store ptr %results, ptr %frame->results
  store i64 %needs, ptr %frame->needs
  call void @open(ptr %frame, i64 %count, i64 %mode)
  call void @start_gauge(ptr %frame, ptr @gauge, i64 %count)
  call void @dispatch(ptr %frame, i64 %count, i64 %mode)
  %code = load i64, ptr %frame->code
  %ok = icmp eq i64 %code, 0
  br i1 %ok, label %fine, label %failed
failed:
  %status = call i32 @reraise(ptr %error, ptr %frame)
  ret i32 %status
fine:
  ret i32 0
}
