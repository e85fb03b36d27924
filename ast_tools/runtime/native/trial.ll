; This file chooses between the rewritten and the plain form of a nest, by timing real calls.
;
; Each class of sizes has a %Trial. Its calls run the `current` form, untimed but for a short round
; now and then. A round times three calls of that form, and then up to three of its rival. It leaves
; the rival out if the current form is the rewritten one, and is clearly ahead of what the plain one
; is known or predicted to take. Times are nanoseconds for an operation. Threads may race on these
; records, which can only lead to a worse choice between two forms that give the same answer.

declare i32 @clock_gettime(i32, ptr)

define internal i64 @read_clock() {
  %time = alloca %Time
  call i32 @clock_gettime(i32 $FINE_CLOCK, ptr %time)
  %seconds = load i64, ptr %time->seconds
  %rest = load i64, ptr %time->nanoseconds
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %rest
  ret i64 %now
}

; Return 1 if this call should run the plain form. If it is to be timed, fill in the %Stopwatch.
define i32 @start_trial(ptr %trial, i64 %key, double %work, double %predicted, ptr %watch) {
entry:
  %known = load volatile i64, ptr %trial->size_class
  %same = icmp eq i64 %known, %key
  br i1 %same, label %count, label %reset
reset:
  store volatile %Trial zeroinitializer, ptr %trial
  store volatile i64 %key, ptr %trial->size_class
  br label %count
count:
  %call = load volatile i64, ptr %trial->calls
  %next = add i64 %call, 1
  store volatile i64 %next, ptr %trial->calls
  %current = load volatile i32, ptr %trial->current
  %round = load volatile i64, ptr %trial->round
  %turn = sub i64 %call, %round
  %early = icmp slt i64 %turn, 0
  br i1 %early, label %untimed, label %in_round
in_round:
  %own_turn = icmp slt i64 %turn, 3
  br i1 %own_turn, label %timed, label %rival
rival:
  %over = icmp sge i64 %turn, 6  ; The rival's calls have raised, and so have left no times.
  br i1 %over, label %postpone, label %consider
consider:
  %first = icmp eq i64 %turn, 3
  %rewritten = icmp eq i32 %current, 0
  %may_skip = and i1 %first, %rewritten
  br i1 %may_skip, label %weigh, label %timed
weigh:
  %own = load volatile double, ptr %trial->own_time
  %measured = load volatile double, ptr %trial->plain_time
  %is_measured = fcmp ogt double %measured, 0.0
  %plain = select i1 %is_measured, double %measured, double %predicted
  %margin = select i1 %is_measured, double 1.5, double 3.0
  %gain = fdiv double %plain, %own
  %clear = fcmp uge double %gain, %margin
  br i1 %clear, label %postpone, label %afford
afford:  ; Wait until the likely cost of the trial is a small part of the time so far.
  %extra = fsub double %gain, 1.0
  %needed = fmul double %extra, 12.0
  %made = sitofp i64 %call to double
  %costly = fcmp ogt double %needed, %made
  br i1 %costly, label %postpone, label %timed
postpone:
  %later = mul i64 %next, 2
  store volatile i64 %later, ptr %trial->round
  store volatile double 0.0, ptr %trial->own_time
  br label %untimed
untimed:
  ret i32 %current
timed:
  %is_rival = icmp sge i64 %turn, 3
  %other = zext i1 %is_rival to i32
  %form = xor i32 %current, %other
  store ptr %trial, ptr %watch->record
  store i64 %turn, ptr %watch->turn
  store double %work, ptr %watch->work
  %now = call i64 @read_clock()
  store i64 %now, ptr %watch->started
  ret i32 %form
}

; Keep the least time of each form in the round, and end the round once the winner is clear.
define i32 @end_trial(ptr %watch) {
entry:
  %now = call i64 @read_clock()
  %trial = load ptr, ptr %watch->record
  %turn = load i64, ptr %watch->turn
  %started = load i64, ptr %watch->started
  %work = load double, ptr %watch->work
  %ticks = sub i64 %now, %started
  %elapsed = sitofp i64 %ticks to double
  %time = fdiv double %elapsed, %work
  %is_rival = icmp sge i64 %turn, 3
  %field = select i1 %is_rival, ptr %trial->rival_time, ptr %trial->own_time
  %before = load volatile double, ptr %field
  %unset = fcmp oeq double %before, 0.0
  %less = fcmp olt double %time, %before
  %improves = or i1 %unset, %less
  %best = select i1 %improves, double %time, double %before
  store volatile double %best, ptr %field
  br i1 %is_rival, label %compare, label %done
compare:  ; The rival's first call may find its data in another core's cache, so it gets some slack.
  %own = load volatile double, ptr %trial->own_time
  %ratio = fdiv double %best, %own
  %first = icmp eq i64 %turn, 3
  %slack = select i1 %first, double 2.5, double 1.3
  %hopeless = fcmp ugt double %ratio, %slack
  %last = icmp sge i64 %turn, 5
  %ends = or i1 %hopeless, %last
  br i1 %ends, label %decide, label %done
decide:
  %current = load volatile i32, ptr %trial->current
  %was_plain = icmp ne i32 %current, 0
  %plain = select i1 %was_plain, double %own, double %best
  store volatile double %plain, ptr %trial->plain_time
  %wins = fcmp olt double %ratio, 1.0
  %change = zext i1 %wins to i32
  %form = xor i32 %current, %change
  store volatile i32 %form, ptr %trial->current
  store volatile double 0.0, ptr %trial->own_time
  store volatile double 0.0, ptr %trial->rival_time
  %calls = load volatile i64, ptr %trial->calls
  %later = mul i64 %calls, 6
  store volatile i64 %later, ptr %trial->round
  br label %done
done:
  ret i32 0
}
