// A hash of each frame, to find those that are copies of another.

#include "../../../cuda/common.cuh"

// A warp for each row, which has no padding. The frame's hash starts as 0.
KERNEL hash_frame(const u8* samples, i64 row_bytes, u64* hashes, i64 frame) {
    u64 sum = 0;
    for (i64 x = threadIdx.x; x < row_bytes; x += WARP) {
        const u64 place = blockIdx.x * row_bytes + x;
        const u64 mixed = (place << 8 | samples[place]) * 0x9e3779b97f4a7c15ull;
        sum += (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9ull;
    }
    sum = warp_running_sum(sum);
    if (threadIdx.x == WARP - 1) atomicAdd(hashes + frame, sum);
}
