// Types and block-wide helpers for every kernel. NVRTC has no standard headers.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

template <class T>
INLINE T clamp(T value, T least, T most) {
    return value < least ? least : value > most ? most : value;
}

template <class T>
INLINE T divide_up(T value, T step) {
    return (value + step - 1) / step;
}

// The item that owns `position`, given `bounds_of(sizes)` for `count` items.
INLINE int owner_of(const i64* bounds, int count, i64 position) {
    int low = 0, high = count;
    while (high - low > 1) {
        const int middle = (low + high) / 2;
        if (bounds[middle] <= position) low = middle;
        else high = middle;
    }
    return low;
}

// The sum of `value` over this lane and the lanes before it. The whole warp must call it.
template <class T>
INLINE T warp_running_sum(T value) {
    for (int step = 1; step < WARP; step *= 2) {
        const T before = __shfl_up_sync(ALL_LANES, value, step);
        if (threadIdx.x % WARP >= step) value += before;
    }
    return value;
}

// The sum of `value` over the threads before this one, and in `total` over all of them.
// The whole block must call it, and be one-dimensional and made of whole warps.
template <class T>
INLINE T block_sum_before(T value, T& total) {
    __shared__ T warp_totals[WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const T running = warp_running_sum(value);
    if (lane == WARP - 1) warp_totals[warp] = running;
    __syncthreads();
    const T own_total = lane < blockDim.x / WARP ? warp_totals[lane] : T(0);
    const T warps = warp_running_sum(own_total);
    total = __shfl_sync(ALL_LANES, warps, WARP - 1);
    const T before = __shfl_sync(ALL_LANES, warps - own_total, warp);
    __syncthreads();
    return before + running - value;
}
