; This file implements `Signal` and `Barrier`: a thread spins, then sleeps, until a counter rises.
; Every sleeper shares one lock and one condition variable, so that the holder of the lock sees at
; one instant who waits for what, and can detect a deadlock.

@lock = global [16 x i64] zeroinitializer, align 16
@wakeup = global [16 x i64] zeroinitializer, align 16
@sleepers = global ptr null

declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_cond_timedwait(ptr, ptr, ptr)
declare i32 @sched_yield()

define internal i1 @has_reached(ptr %counter, i64 %target) {
  %value = load atomic i64, ptr %counter->value seq_cst, align 8
  %reached = icmp sge i64 %value, %target
  ret i1 %reached
}

; Wake the sleepers after a counter has risen, if one of them asked for that.
define internal void @notify(ptr %counter) {
  %watched = load atomic i64, ptr %counter->watched seq_cst, align 8
  %nobody = icmp eq i64 %watched, 0
  br i1 %nobody, label %done, label %wake
wake:
  call i32 @pthread_mutex_lock(ptr @lock)
  store atomic i64 0, ptr %counter->watched seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr @lock)
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  br label %done
done:
  ret void
}

; Test the counter `looks` times, yielding the core before each of the last `yields` tests.
define internal i1 @spin(ptr %counter, i64 %target, i64 %looks, i64 %yields) {
entry:
  br label %look
look:
  %left = phi i64 [%looks, %entry], [%fewer, %again], [%fewer, %yield]
  %reached = call i1 @has_reached(ptr %counter, i64 %target)
  %spent = icmp eq i64 %left, 0
  %stop = or i1 %reached, %spent
  br i1 %stop, label %done, label %again
again:
  %fewer = sub i64 %left, 1
  %eager = icmp sgt i64 %left, %yields
  br i1 %eager, label %look, label %yield
yield:
  call i32 @sched_yield()
  br label %look
done:
  ret i1 %reached
}

; With the lock held, sleep until woken or until it is time to poll, unless the wait is over.
define internal void @sleep_once(ptr %counter, i64 %target) {
  %time = alloca %Time
  store atomic i64 1, ptr %counter->watched seq_cst, align 8
  %reached = call i1 @has_reached(ptr %counter, i64 %target)
  br i1 %reached, label %done, label %sleep
sleep:
  %now = call i64 @nanoseconds(i32 0)  ; CLOCK_REALTIME, which the timed wait uses.
  %deadline = add i64 %now, $POLL_NS
  %seconds = udiv i64 %deadline, 1000000000
  %fraction = urem i64 %deadline, 1000000000
  store i64 %seconds, ptr %time->seconds
  store i64 %fraction, ptr %time->nanoseconds
  call i32 @pthread_cond_timedwait(ptr @wakeup, ptr @lock, ptr %time)
  br label %done
done:
  ret void
}

; Wait for a launch's other threads, even if it has failed, and pass Ctrl-C on to them.
define internal void @wait_polling_signals(ptr %counter, i64 %target) {
  %error = alloca ptr
  %soon = call i1 @spin(ptr %counter, i64 %target, i64 20000, i64 2000)
  br i1 %soon, label %done, label %sleep
sleep:
  call i32 @pthread_mutex_lock(ptr @lock)
  call void @sleep_once(ptr %counter, i64 %target)
  call i32 @pthread_mutex_unlock(ptr @lock)
  call i32 @poll_signals(ptr %error)
  %reached = call i1 @has_reached(ptr %counter, i64 %target)
  br i1 %reached, label %done, label %sleep
done:
  ret void
}

; With the lock held, return whether every party of the team sleeps with no reason to wake. The
; parties are counted first, so one that signals and ends during the scan still counts as running.
define internal i1 @is_deadlocked(ptr %team) {
entry:
  %parties = load atomic i64, ptr %team->parties seq_cst, align 8
  %asleep = load i64, ptr %team->asleep
  %head = load ptr, ptr @sleepers
  %all = icmp eq i64 %asleep, %parties
  br i1 %all, label %next, label %no
next:
  %sleeper = phi ptr [%head, %entry], [%later, %inspect], [%later, %member]
  %end = icmp eq ptr %sleeper, null
  br i1 %end, label %yes, label %inspect
inspect:
  %later = load ptr, ptr %sleeper->later
  %its_team = load ptr, ptr %sleeper->sleeps_in
  %ours = icmp eq ptr %its_team, %team
  br i1 %ours, label %member, label %next
member:
  %counter = load ptr, ptr %sleeper->counter
  %target = load i64, ptr %sleeper->target
  %task = load ptr, ptr %sleeper->task
  %reached = call i1 @has_reached(ptr %counter, i64 %target)
  %is_cancelled = call i1 @is_cancelled(ptr %task, i1 true)
  %wakes = or i1 %reached, %is_cancelled
  br i1 %wakes, label %no, label %next
yes:
  ret i1 true
no:
  ret i1 false
}

; Call `sleep_once` as a party of a team. Return true, without sleeping, if that would deadlock.
define internal i1 @sleep_once_in_team(ptr %counter, i64 %target, ptr %task, ptr %team) {
entry:
  %sleeper = alloca %Sleeper
  %head = load ptr, ptr @sleepers
  store ptr %head, ptr %sleeper->later
  store ptr %counter, ptr %sleeper->counter
  store i64 %target, ptr %sleeper->target
  store ptr %task, ptr %sleeper->task
  store ptr %team, ptr %sleeper->sleeps_in
  store ptr %sleeper, ptr @sleepers
  atomicrmw add ptr %team->asleep, i64 1 monotonic
  %stuck = call i1 @is_deadlocked(ptr %team)
  br i1 %stuck, label %find, label %sleep
sleep:
  call void @sleep_once(ptr %counter, i64 %target)
  br label %find
find:  ; `later` is a sleeper's first field, so a sleeper is also the link to the next.
  %link = phi ptr [@sleepers, %entry], [@sleepers, %sleep], [%linked, %find]
  %linked = load ptr, ptr %link
  %found = icmp eq ptr %linked, %sleeper
  br i1 %found, label %unlink, label %find
unlink:
  %later = load ptr, ptr %sleeper->later
  store ptr %later, ptr %link
  atomicrmw sub ptr %team->asleep, i64 1 monotonic
  ret i1 %stuck
}

define internal i32 @sleep_until(ptr %error, ptr %counter, i64 %target) {
entry:
  %task = call ptr @current_task()
  %inside = icmp ne ptr %task, null
  br i1 %inside, label %find_team, label %check
find_team:
  %frame = load ptr, ptr %task->frame
  %its_team = load ptr, ptr %frame->team
  br label %check
check:
  %team = phi ptr [null, %entry], [%its_team, %find_team], [%team, %poll]
  %reached = call i1 @has_reached(ptr %counter, i64 %target)
  br i1 %reached, label %done, label %lock
lock:
  call i32 @pthread_mutex_lock(ptr @lock)
  %is_cancelled = call i1 @is_cancelled(ptr %task, i1 true)
  br i1 %is_cancelled, label %give_up, label %choose
give_up:  ; The party that failed may have signalled first.
  call i32 @pthread_mutex_unlock(ptr @lock)
  %just_reached = call i1 @has_reached(ptr %counter, i64 %target)
  br i1 %just_reached, label %done, label %cancel
cancel:
  store ptr @cancelled, ptr %error
  ret i32 $CANCELLED
choose:
  %alone = icmp eq ptr %team, null
  br i1 %alone, label %by_itself, label %together
by_itself:
  call void @sleep_once(ptr %counter, i64 %target)
  br label %poll
together:
  %stuck = call i1 @sleep_once_in_team(ptr %counter, i64 %target, ptr %task, ptr %team)
  br i1 %stuck, label %deadlock, label %poll
deadlock:
  call i32 @pthread_mutex_unlock(ptr @lock)
  store ptr @deadlock, ptr %error
  ret i32 $RAISED
poll:
  call i32 @pthread_mutex_unlock(ptr @lock)
  %polled = call i32 @poll_signals(ptr %error)
  %quiet = icmp eq i32 %polled, 0
  br i1 %quiet, label %check, label %interrupted
interrupted:
  ret i32 %polled
done:
  ret i32 0
}

; Return how often to yield before sleeping. Each of two parties must spin for longer than the other
; takes to wake, or they take turns to sleep for ever. More parties divide the limit, as they have
; to share the cores.
define internal i64 @yield_limit() {
  %task = call ptr @current_task()
  %inside = icmp ne ptr %task, null
  br i1 %inside, label %find_team, label %alone
find_team:
  %frame = load ptr, ptr %task->frame
  %team = load ptr, ptr %frame->team
  %together = icmp ne ptr %team, null
  br i1 %together, label %share, label %alone
share:
  %parties = load atomic i64, ptr %team->parties monotonic, align 8
  %divisor = or i64 %parties, 1  ; This avoids a division by zero.
  %yields = udiv i64 3000, %divisor
  ret i64 %yields
alone:
  ret i64 100
}

define internal i32 @await(ptr %error, ptr %counter, i64 %target) {
  %value = load atomic i64, ptr %counter->value acquire, align 8
  %reached = icmp sge i64 %value, %target
  br i1 %reached, label %done, label %block
block:
  %state = call ptr @drop_gil()
  %yields = call i64 @yield_limit()
  %looks = add i64 %yields, 300
  %soon = call i1 @spin(ptr %counter, i64 %target, i64 %looks, i64 %yields)
  br i1 %soon, label %woken, label %sleep
sleep:
  %slept = call i32 @sleep_until(ptr %error, ptr %counter, i64 %target)
  br label %woken
woken:
  %status = phi i32 [0, %block], [%slept, %sleep]
  call void @retake_gil(ptr %state)
  ret i32 %status
done:
  ret i32 0
}

; Every wait is a checkpoint, or parties that keep pace with each other would never see Ctrl-C.
define i32 @signal_wait(ptr %error, ptr %counter, i64 %target) {
  %stopped = call i32 @checkpoint(ptr %error)
  %carry_on = icmp eq i32 %stopped, 0
  br i1 %carry_on, label %wait, label %stop
stop:
  ret i32 %stopped
wait:
  %status = call i32 @await(ptr %error, ptr %counter, i64 %target)
  ret i32 %status
}

define i32 @signal_set(ptr %error, ptr %counter, i64 %value) {
  atomicrmw max ptr %counter->value, i64 %value seq_cst
  call void @notify(ptr %counter)
  ret i32 0
}

; A barrier counts arrivals for ever, and opens at each multiple of its size.
define i32 @barrier_wait(ptr %error, ptr %counter) {
entry:
  %stopped = call i32 @checkpoint(ptr %error)
  %carry_on = icmp eq i32 %stopped, 0
  br i1 %carry_on, label %arrive, label %stop
stop:
  ret i32 %stopped
arrive:
  %size = load i64, ptr %counter->size
  %ticket = atomicrmw add ptr %counter->value, i64 1 seq_cst
  %ahead = urem i64 %ticket, %size
  %missing = sub i64 %size, %ahead
  %target = add i64 %ticket, %missing
  %last = icmp eq i64 %missing, 1
  br i1 %last, label %open, label %wait
open:
  call void @notify(ptr %counter)
  ret i32 0
wait:
  %status = call i32 @await(ptr %error, ptr %counter, i64 %target)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %done, label %inspect
inspect:  ; A party that gives up takes its arrival back, or the next round would open early.
  %arrivals = load atomic i64, ptr %counter->value seq_cst, align 8
  %opened = icmp sge i64 %arrivals, %target
  br i1 %opened, label %done, label %withdraw
withdraw:
  %fewer = sub i64 %arrivals, 1
  %outcome = cmpxchg ptr %counter->value, i64 %arrivals, i64 %fewer seq_cst seq_cst
  %withdrawn = extractvalue {i64, i1} %outcome, 1
  br i1 %withdrawn, label %done, label %inspect
done:
  ret i32 %status
}
