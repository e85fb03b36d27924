; This file decides whether two strided arrays overlap, by solving a bounded linear Diophantine
; equation with a depth-first search and a GCD test.

define internal i64 @gcd(i64 %a, i64 %b) {
  %finished = icmp eq i64 %b, 0
  br i1 %finished, label %done, label %divide
divide:
  %rest = urem i64 %a, %b
  %divisor = call i64 @gcd(i64 %b, i64 %rest)
  ret i64 %divisor
done:
  ret i64 %a
}

; Search the axes whose stride is less than `below`, the longest stride first, with equal strides
; taken as one. In slices of one array, that leaves one or two choices at each level. %top is that
; longest stride, %most its number of steps, and %reach the span of all these axes plus the slack.
define internal i1 @search(ptr %axes, i64 %count, i64 %below, i64 %target, i64 %slack, ptr %budget) {
entry:
  br label %scan
scan:
  %at = phi i64 [0, %entry], [%following, %read], [%following, %include]
  %top = phi i64 [0, %entry], [%top, %read], [%new_top, %include]
  %most = phi i64 [0, %entry], [%most, %read], [%new_most, %include]
  %reach = phi i64 [%slack, %entry], [%reach, %read], [%new_reach, %include]
  %divisor = phi i64 [0, %entry], [%divisor, %read], [%new_divisor, %include]
  %more = icmp ult i64 %at, %count
  br i1 %more, label %read, label %scanned
read:
  %axis = getelementptr %Axis, ptr %axes, i64 %at
  %following = add i64 %at, 1
  %stride = load i64, ptr %axis->stride
  %steps = load i64, ptr %axis->steps
  %open = icmp ult i64 %stride, %below
  %moves = icmp sgt i64 %steps, 0
  %counts = and i1 %open, %moves
  br i1 %counts, label %include, label %scan
include:
  %longer = icmp ugt i64 %stride, %top
  %equal = icmp eq i64 %stride, %top
  %joined = add i64 %most, %steps
  %kept = select i1 %equal, i64 %joined, i64 %most
  %new_most = select i1 %longer, i64 %steps, i64 %kept
  %new_top = select i1 %longer, i64 %stride, i64 %top
  %span = mul i64 %stride, %steps
  %new_reach = add i64 %reach, %span
  %new_divisor = call i64 @gcd(i64 %stride, i64 %divisor)
  br label %scan
scanned:
  %none = icmp eq i64 %top, 0
  br i1 %none, label %leaf, label %divisible
leaf:
  %close = icmp ule i64 %target, %slack
  ret i1 %close
divisible:
  %residue = urem i64 %target, %divisor
  %possible = icmp ule i64 %residue, %slack
  %top_span = mul i64 %top, %most
  %rest_reach = sub i64 %reach, %top_span
  %fitting = udiv i64 %target, %top
  %capped = icmp ult i64 %most, %fitting
  %first = select i1 %capped, i64 %most, i64 %fitting
  br i1 %possible, label %choose, label %no
choose:
  %taken = phi i64 [%first, %divisible], [%fewer, %descend]
  %covered = mul i64 %taken, %top
  %remaining = sub i64 %target, %covered
  %valid = icmp sge i64 %taken, 0
  %reachable = icmp ule i64 %remaining, %rest_reach
  %worth = and i1 %valid, %reachable
  br i1 %worth, label %spend, label %no
spend:
  %left = load i64, ptr %budget
  %spent = sub i64 %left, 1
  store i64 %spent, ptr %budget
  %exhausted = icmp slt i64 %spent, 0
  br i1 %exhausted, label %yes, label %descend
descend:
  %found = call i1 @search(ptr %axes, i64 %count, i64 %top, i64 %remaining, i64 %slack, ptr %budget)
  %fewer = sub i64 %taken, 1
  br i1 %found, label %yes, label %choose
yes:
  ret i1 true
no:
  ret i1 false
}

; Return whether steps along the axes, and up to `slack` more, can add up to `target`. A search that
; takes too long answers yes.
define i32 @can_reach(ptr %axes, i64 %count, i64 %target, i64 %slack) {
  %budget = alloca i64
  store i64 2000, ptr %budget
  %found = call i1 @search(ptr %axes, i64 %count, i64 -1, i64 %target, i64 %slack, ptr %budget)
  %answer = zext i1 %found to i32
  ret i32 %answer
}
