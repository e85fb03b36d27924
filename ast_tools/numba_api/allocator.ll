; This file allocates large arrays from a pool of recently freed blocks. See `allocator.py`.
;
; A block is known by the address of its data, which is aligned to a cache line. The two words before
; that hold its capacity and the address that `malloc` gave. All modules share one pool, whose
; blocks are in order of age. A thread that finds the pool locked does without it.

%MemInfo = type { i64, ptr, ptr, ptr, i64 }  ; references, destructor, its argument, data and size
%Pool = type { i64, i64, i64, [$POOL_BLOCKS x ptr] }  ; the lock, the count, their bytes, the blocks

@ast_tools.pool = linkonce global %Pool zeroinitializer

declare noalias ptr @NRT_MemInfo_alloc_aligned(i64, i32)
declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @memmove(ptr, ptr, i64)
declare i32 @madvise(ptr, i64, i32)
declare i32 @PyTraceMalloc_Track(i32, i64, i64)
declare i32 @PyTraceMalloc_Untrack(i32, i64)

define linkonce_odr noalias ptr @ast_tools.allocate(i64 %size, i32 %alignment) noinline nounwind {
  %is_large = icmp sge i64 %size, $LEAST_BYTES
  %fits = icmp ule i32 %alignment, 64
  %is_ours = and i1 %is_large, %fits
  br i1 %is_ours, label %large, label %small
small:
  %plain = tail call ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment)
  ret ptr %plain
large:
  %memory = tail call ptr @ast_tools.allocate_large(i64 %size)
  ret ptr %memory
}

define linkonce_odr ptr @ast_tools.allocate_large(i64 %size) noinline nounwind optnone {
entry:
  %recycled = call ptr @ast_tools.take_block(i64 %size)
  %missed = icmp eq ptr %recycled, null
  br i1 %missed, label %new, label %wrap
new:
  %padded = add i64 %size, 80
  %raw = call ptr @malloc(i64 %padded)
  %failed = icmp eq ptr %raw, null
  br i1 %failed, label %fail, label %align
align:
  %start = ptrtoint ptr %raw to i64
  %past = add i64 %start, 79
  %aligned = and i64 %past, -64
  %fresh = inttoptr i64 %aligned to ptr
  %header = getelementptr i64, ptr %fresh, i64 -2
  store i64 %size, ptr %header
  %origin = getelementptr i64, ptr %fresh, i64 -1
  store ptr %raw, ptr %origin
  %is_huge = icmp uge i64 %size, $HUGE_BYTES
  br i1 %is_huge, label %advise, label %wrap
advise:  ; `madvise` takes whole pages.
  %page_start = and i64 %start, -$PAGE
  %page = inttoptr i64 %page_start to ptr
  %end = add i64 %start, %padded
  %length = sub i64 %end, %page_start
  call i32 @madvise(ptr %page, i64 %length, i32 $ADVICE)
  br label %wrap
wrap:
  %block = phi ptr [%recycled, %entry], [%fresh, %align], [%fresh, %advise]
  %memory = call ptr @NRT_MemInfo_alloc_aligned(i64 0, i32 8)
  %lost = icmp eq ptr %memory, null
  br i1 %lost, label %undo, label %fill
fill:
  %destructor = getelementptr %MemInfo, ptr %memory, i64 0, i32 1
  store ptr @ast_tools.recycle, ptr %destructor
  %data = getelementptr %MemInfo, ptr %memory, i64 0, i32 3
  store ptr %block, ptr %data
  %bytes = getelementptr %MemInfo, ptr %memory, i64 0, i32 4
  store i64 %size, ptr %bytes
  %address = ptrtoint ptr %block to i64
  call i32 @PyTraceMalloc_Track(i32 $DOMAIN, i64 %address, i64 %size)
  ret ptr %memory
undo:
  call void @ast_tools.free_block(ptr %block)
  br label %fail
fail:
  ret ptr null
}

; Return the newest block that is large enough and at most an eighth too large, or null. Before a
; huge block is allocated anew, the pool frees as many bytes, so that it adds little to the peak.
define linkonce_odr ptr @ast_tools.take_block(i64 %size) noinline nounwind optnone {
entry:
  %busy = atomicrmw xchg ptr @ast_tools.pool, i64 1 acquire
  %is_busy = icmp ne i64 %busy, 0
  br i1 %is_busy, label %without, label %locked
locked:
  %count = load i64, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 1)
  %slack = lshr i64 %size, 3
  br label %search
search:
  %after = phi i64 [%count, %locked], [%at, %look]
  %at = sub i64 %after, 1
  %is_over = icmp slt i64 %at, 0
  br i1 %is_over, label %miss, label %look
look:
  %slot = getelementptr %Pool, ptr @ast_tools.pool, i64 0, i32 3, i64 %at
  %block = load ptr, ptr %slot
  %header = getelementptr i64, ptr %block, i64 -2
  %capacity = load i64, ptr %header
  %spare = sub i64 %capacity, %size
  %fits = icmp ule i64 %spare, %slack
  br i1 %fits, label %hit, label %search
hit:
  call ptr @ast_tools.remove_block(i64 %at)
  br label %unlock
miss:
  %bytes = load i64, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 2)
  %is_huge = icmp uge i64 %size, $HUGE_BYTES
  %freed = select i1 %is_huge, i64 %size, i64 0
  %kept = sub i64 %bytes, %freed
  call void @ast_tools.shrink_pool(i64 $POOL_BLOCKS, i64 %kept)
  br label %unlock
unlock:
  %result = phi ptr [%block, %hit], [null, %miss]
  store atomic i64 0, ptr @ast_tools.pool release, align 8
  ret ptr %result
without:
  ret ptr null
}

; Numba calls this when the last reference to an array has gone.
define linkonce_odr void @ast_tools.recycle(ptr %block, i64, ptr) noinline nounwind optnone {
entry:
  %address = ptrtoint ptr %block to i64
  call i32 @PyTraceMalloc_Untrack(i32 $DOMAIN, i64 %address)
  %header = getelementptr i64, ptr %block, i64 -2
  %capacity = load i64, ptr %header
  %room = sub i64 $POOL_BYTES, %capacity
  %is_too_large = icmp slt i64 %room, 0
  br i1 %is_too_large, label %release, label %lock
lock:
  %busy = atomicrmw xchg ptr @ast_tools.pool, i64 1 acquire
  %is_busy = icmp ne i64 %busy, 0
  br i1 %is_busy, label %release, label %keep
keep:
  %others = sub i64 $POOL_BLOCKS, 1
  call void @ast_tools.shrink_pool(i64 %others, i64 %room)
  %count = load i64, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 1)
  %slot = getelementptr %Pool, ptr @ast_tools.pool, i64 0, i32 3, i64 %count
  store ptr %block, ptr %slot
  %more = add i64 %count, 1
  store i64 %more, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 1)
  %bytes = load i64, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 2)
  %total = add i64 %bytes, %capacity
  store i64 %total, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 2)
  store atomic i64 0, ptr @ast_tools.pool release, align 8
  ret void
release:
  call void @ast_tools.free_block(ptr %block)
  ret void
}

; Free the oldest blocks until the pool is within both limits, or is empty.
define linkonce_odr void @ast_tools.shrink_pool(i64 %blocks, i64 %room) noinline nounwind optnone {
entry:
  br label %test
test:
  %count = load i64, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 1)
  %bytes = load i64, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 2)
  %too_many = icmp sgt i64 %count, %blocks
  %too_much = icmp sgt i64 %bytes, %room
  %is_over = or i1 %too_many, %too_much
  %has_any = icmp sgt i64 %count, 0
  %goes_on = and i1 %is_over, %has_any
  br i1 %goes_on, label %evict, label %done
evict:
  %oldest = call ptr @ast_tools.remove_block(i64 0)
  call void @ast_tools.free_block(ptr %oldest)
  br label %test
done:
  ret void
}

define linkonce_odr ptr @ast_tools.remove_block(i64 %at) noinline nounwind optnone {
  %slot = getelementptr %Pool, ptr @ast_tools.pool, i64 0, i32 3, i64 %at
  %block = load ptr, ptr %slot
  %count = load i64, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 1)
  %fewer = sub i64 %count, 1
  store i64 %fewer, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 1)
  %next = getelementptr ptr, ptr %slot, i64 1
  %newer = sub i64 %fewer, %at
  %length = mul i64 %newer, 8
  call ptr @memmove(ptr %slot, ptr %next, i64 %length)
  %header = getelementptr i64, ptr %block, i64 -2
  %capacity = load i64, ptr %header
  %bytes = load i64, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 2)
  %rest = sub i64 %bytes, %capacity
  store i64 %rest, ptr getelementptr (%Pool, ptr @ast_tools.pool, i64 0, i32 2)
  ret ptr %block
}

define linkonce_odr void @ast_tools.free_block(ptr %block) noinline nounwind optnone {
  %origin = getelementptr i64, ptr %block, i64 -1
  %raw = load ptr, ptr %origin
  call void @free(ptr %raw)
  ret void
}
