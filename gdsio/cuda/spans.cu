// Copies many byte strings of any size and alignment in one launch.
#include "common.cuh"

struct Copy {
    const u8* source;
    u8* target;
    i64 size;
};

// One block per copy; the host cuts long ones into pieces.
KERNEL copy_spans(const Copy* copies) {
    const Copy copy = copies[blockIdx.x];
    const bool aligned = ((u64)copy.source | (u64)copy.target) % sizeof(uint4) == 0;
    const i64 vectors = aligned ? copy.size / sizeof(uint4) : 0;
    for (i64 i = threadIdx.x; i < vectors; i += blockDim.x) {
        ((uint4*)copy.target)[i] = ((const uint4*)copy.source)[i];
    }
    for (i64 i = vectors * sizeof(uint4) + threadIdx.x; i < copy.size; i += blockDim.x) {
        copy.target[i] = copy.source[i];
    }
}
