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

// Each of the DCT's factors is a sum of terms sqrt(2) cos(k pi / 16), named here after its first digits.
constexpr int F0_298 = fixed(0.298631336, DCT_BITS), F0_390 = fixed(0.390180644, DCT_BITS);
constexpr int F0_541 = fixed(0.541196100, DCT_BITS), F0_765 = fixed(0.765366865, DCT_BITS);
constexpr int F0_899 = fixed(0.899976223, DCT_BITS), F1_175 = fixed(1.175875602, DCT_BITS);
constexpr int F1_501 = fixed(1.501321110, DCT_BITS), F1_847 = fixed(1.847759065, DCT_BITS);
constexpr int F1_961 = fixed(1.961570560, DCT_BITS), F2_053 = fixed(2.053119869, DCT_BITS);
constexpr int F2_562 = fixed(2.562915447, DCT_BITS), F3_072 = fixed(3.072711026, DCT_BITS);

INLINE int round_shift(int value, int bits) { return (value + (1 << (bits - 1))) >> bits; }
