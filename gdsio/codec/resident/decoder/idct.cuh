// The accurate integer inverse DCT of Loeffler, Ligtenberg and Moschytz, rounded as libjpeg rounds it.
#include "../jpeg.cuh"
#include "header.cuh"

// Transforms the 8 values that lie STRIDE apart, adds `offset` and drops SHIFT bits.
template <int STRIDE, int SHIFT>
INLINE void inverse_dct_line(int* line, int offset) {
    int x[BLOCK_SIDE];
#pragma unroll
    for (int i = 0; i < BLOCK_SIDE; i++) x[i] = line[i * STRIDE];

    const int bias = (2 * offset + 1) << (SHIFT - 1);
    const int sum = (x[0] + x[4]) * (1 << DCT_BITS) + bias;
    const int difference = (x[0] - x[4]) * (1 << DCT_BITS) + bias;
    const int rotated = (x[2] + x[6]) * F0_541;
    const int outer = rotated + x[2] * F0_765, inner = rotated - x[6] * F1_847;
    const int even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

    const int all = (x[1] + x[3] + x[5] + x[7]) * F1_175;
    const int pair15 = all - (x[1] + x[5]) * F0_390, pair37 = all - (x[3] + x[7]) * F1_961;
    const int pair17 = (x[1] + x[7]) * -F0_899, pair35 = (x[3] + x[5]) * -F2_562;
    const int odd[4] = {x[1] * F1_501 + pair17 + pair15, x[3] * F3_072 + pair35 + pair37,
                        x[5] * F2_053 + pair35 + pair15, x[7] * F0_298 + pair17 + pair37};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        line[i * STRIDE] = (even[i] + odd[i]) >> SHIFT;
        line[(BLOCK_SIDE - 1 - i) * STRIDE] = (even[i] - odd[i]) >> SHIFT;
    }
}

// From row-major coefficients to samples centred on `centre`, not yet clamped.
INLINE void inverse_dct(int (&block)[BLOCK_AREA], int centre) {
#pragma unroll
    for (int x = 0; x < BLOCK_SIDE; x++) {
        inverse_dct_line<BLOCK_SIDE, DCT_BITS - DCT_EXTRA_BITS>(block + x, 0);
    }
#pragma unroll
    for (int y = 0; y < BLOCK_SIDE; y++) {
        inverse_dct_line<1, DCT_BITS + DCT_EXTRA_BITS + 3>(block + y * BLOCK_SIDE, centre);
    }
}

// Four values, clamped to bytes, in memory order.
INLINE u32 pack_bytes(const int* values) {
    u32 word = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) word |= u32(min(max(values[i], 0), 255)) << 8 * i;
    return word;
}
