; This file implements launches whose bodies each return a value, and the fixed reduction tree that
; merges those values. `last_setter` finds the part whose assignment of a variable reaches another.

; Merge neighbours in rounds, leaving the result in the first slot.
define internal i32 @merge_tree(ptr %error, ptr %merge, ptr %slots, i64 %count) {
entry:
  br label %round
round:
  %gap = phi i64 [1, %entry], [%stride, %pair]
  %stride = shl i64 %gap, 1
  %more = icmp slt i64 %gap, %count
  br i1 %more, label %pair, label %done
pair:
  %left = phi i64 [0, %round], [%following, %call]
  %right = add i64 %left, %gap
  %paired = icmp slt i64 %right, %count
  br i1 %paired, label %call, label %round
call:
  %status = call i32 %merge(ptr %slots, ptr %error, i64 %left, i64 %right)
  %following = add i64 %left, %stride
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %pair, label %failed
failed:
  ret i32 %status
done:
  ret i32 0
}

; Like `launch`, with a slot of `size` bytes for each index. `release(slots, error, index)` drops
; what a slot holds, and ignores a slot of zeros, which is unfilled or already merged.
define i32 @launch_and_merge(ptr %error, ptr %thunk, ptr %args, ptr %result, i64 %count, i64 %mode,
                             i64 %needs, ptr %merge, ptr %release, i64 %size) {
entry:
  %nearby = alloca [2048 x i8], align 64
  %empty = icmp sle i64 %count, 0
  br i1 %empty, label %refuse, label %measure
refuse:
  store ptr @nothing_to_merge, ptr %error
  ret i32 $RAISED
measure:
  %bytes = mul i64 %count, %size
  %few = icmp ule i64 %count, 2048
  %little = icmp ule i64 %bytes, 2048
  %fits = and i1 %few, %little
  br i1 %fits, label %on_stack, label %on_heap
on_stack:
  call ptr @memset(ptr %nearby, i32 0, i64 %bytes)
  br label %run
on_heap:
  %block = call ptr @calloc(i64 %count, i64 %size)
  %exhausted = icmp eq ptr %block, null
  br i1 %exhausted, label %no_room, label %run
no_room:
  store ptr @no_memory, ptr %error
  ret i32 $RAISED
run:
  %slots = phi ptr [%nearby, %on_stack], [%block, %on_heap]
  %ran = call i32 @launch(ptr %error, ptr %thunk, ptr %args, ptr %slots, i64 %count, i64 %mode,
                          i64 %needs)
  %all_ran = icmp eq i32 %ran, 0
  br i1 %all_ran, label %combine, label %drop
combine:
  %merged = call i32 @merge_tree(ptr %error, ptr %merge, ptr %slots, i64 %count)
  %all_merged = icmp eq i32 %merged, 0
  br i1 %all_merged, label %deliver, label %drop
deliver:
  call ptr @memcpy(ptr %result, ptr %slots, i64 %size)
  br label %finish
drop:
  %failure = phi i32 [%ran, %run], [%merged, %combine], [%failure, %drop]
  %index = phi i64 [0, %run], [0, %combine], [%following, %drop]
  call i32 %release(ptr %slots, ptr %error, i64 %index)
  %following = add i64 %index, 1
  %more = icmp slt i64 %following, %count
  br i1 %more, label %drop, label %finish
finish:
  %status = phi i32 [0, %deliver], [%failure, %drop]
  br i1 %fits, label %done, label %free
free:
  call void @free(ptr %slots)
  br label %done
done:
  ret i32 %status
}

; Find the last part before `part` whose state is $SET, waiting for each one's state in turn. This
; cannot deadlock: threads take parts in rising order, so the lowest unfinished one is always run.
define i32 @last_setter(ptr %error, ptr %states, i64 %part, ptr %found) {
entry:
  br label %earlier
earlier:
  %above = phi i64 [%part, %entry], [%at, %finished]
  %at = sub i64 %above, 1
  %none = icmp slt i64 %at, 0
  %slot = getelementptr i64, ptr %states, i64 %at
  br i1 %none, label %done, label %look
look:
  %state = load atomic i64, ptr %slot seq_cst, align 8
  %running = icmp eq i64 %state, 0
  br i1 %running, label %pause, label %finished
pause:
  call i32 @usleep(i32 20)
  %status = call i32 @checkpoint(ptr %error)
  %carry_on = icmp eq i32 %status, 0
  br i1 %carry_on, label %look, label %cancelled
cancelled:
  ret i32 %status
finished:
  %is_setter = icmp eq i64 %state, $SET
  br i1 %is_setter, label %done, label %earlier
done:
  store i64 %at, ptr %found
  ret i32 0
}

declare i32 @usleep(i32)
declare ptr @memset(ptr, i32, i64)
declare ptr @memcpy(ptr, ptr, i64)
