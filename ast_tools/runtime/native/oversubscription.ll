; This file keeps launches off a pool whose threads cannot get a core, as when BLAS threads spin on
; every core. The pool's join waits for every thread, so a short launch would then stall for a whole
; time slice.
;
; After two stalls in a row, launches get a head start for a while: the launching thread works alone
; for as long as a stall takes, and calls the pool only for what is left. The globals below are
; hints, so races on them are harmless.

@stalls = global i64 0
@stall_ns = global i64 0
@crowded_until = global i64 0

define internal i64 @now() {
  %now = call i64 @nanoseconds(i32 $FINE_CLOCK)
  ret i64 %now
}

; Return whether the launch's head start has just passed its deadline, and if so clear the deadline.
define internal i1 @head_start_is_over(ptr %frame) {
entry:
  %deadline = load i64, ptr %frame->deadline
  %alone = icmp ne i64 %deadline, 0
  br i1 %alone, label %look, label %no
look:
  %now = call i64 @now()
  %late = icmp sgt i64 %now, %deadline
  br i1 %late, label %yes, label %no
yes:
  store i64 0, ptr %frame->deadline
  ret i1 true
no:
  ret i1 false
}

; Note the time if the launching thread has done all of the work before any other thread arrived.
define internal void @note_if_alone(ptr %frame) {
entry:
  %workers = load atomic i64, ptr %frame->workers monotonic, align 8
  %alone = icmp eq i64 %workers, 0
  br i1 %alone, label %note, label %done
note:
  %now = call i64 @now()
  store i64 %now, ptr %frame->alone_since
  br label %done
done:
  ret void
}

define internal void @note_stall(ptr %frame) {
entry:
  %since = load i64, ptr %frame->alone_since
  %alone = icmp ne i64 %since, 0
  br i1 %alone, label %measure, label %helped
measure:
  %now = call i64 @now()
  %waited = sub i64 %now, %since
  %stalled = icmp sgt i64 %waited, $MIN_STALL_NS
  br i1 %stalled, label %count, label %done
count:
  %earlier = atomicrmw add ptr @stalls, i64 1 monotonic
  %again = icmp sgt i64 %earlier, 0
  br i1 %again, label %withdraw, label %done
withdraw:
  %long = icmp sgt i64 %waited, $MAX_STALL_NS
  %stall = select i1 %long, i64 $MAX_STALL_NS, i64 %waited
  %absence = mul i64 %stall, 32
  %until = add i64 %now, %absence
  store atomic i64 %stall, ptr @stall_ns monotonic, align 8
  store atomic i64 %until, ptr @crowded_until monotonic, align 8
  br label %helped  ; Reset the count: the pool falls asleep, so one more stall proves nothing.
helped:
  store atomic i64 0, ptr @stalls monotonic, align 8
  br label %done
done:
  ret void
}

define internal void @run_on_pool_unless_stalled(ptr %frame, i64 %width) {
entry:
  %task = alloca %Task
  %now = call i64 @now()
  %until = load atomic i64, ptr @crowded_until monotonic, align 8
  %crowded = icmp slt i64 %now, %until
  %needs = load i64, ptr %frame->needs
  %plain = icmp eq i64 %needs, 0
  %withdrawn = and i1 %crowded, %plain
  br i1 %withdrawn, label %head_start, label %pool
head_start:
  %stall = load atomic i64, ptr @stall_ns monotonic, align 8
  %deadline = add i64 %now, %stall
  store i64 %deadline, ptr %frame->deadline
  store ptr %frame, ptr %task->frame
  store i64 0, ptr %task->index
  call void @set_task(ptr %task)
  %ranges = load i64, ptr %frame->ranges
  call void @claim_indices(ptr %frame, ptr %task, i64 0, i64 %ranges)
  %outer = load ptr, ptr %frame->outer
  call void @set_task(ptr %outer)
  %left = load i64, ptr %frame->deadline
  %finished = icmp ne i64 %left, 0
  br i1 %finished, label %done, label %pool
pool:
  call void @run_on_pool(ptr %frame, i64 %width)
  call void @note_stall(ptr %frame)
  br label %done
done:
  ret void
}
