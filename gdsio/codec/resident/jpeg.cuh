// What the JPEG standard (ITU-T T.81) and its accurate integer DCT fix for both directions.
#include "../../cuda/common.cuh"

// Position in a row-major 8x8 block of each coefficient, in coding order.
#define ZIGZAG_ORDER                                                                                 \
    {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,         \
     41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,         \
     30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63}

// The Loeffler-Ligtenberg-Moschytz factorisation uses 13-bit constants, and keeps 2 extra bits between passes.
constexpr int DCT_BITS = 13, DCT_EXTRA_BITS = 2;

// `value` in fixed point with `bits` fraction bits. Use it in constant expressions only.
__device__ constexpr int fixed(double value, int bits) { return int(value * (1 << bits) + 0.5); }

INLINE int round_shift(int value, int bits) { return (value + (1 << (bits - 1))) >> bits; }
