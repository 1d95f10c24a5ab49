// The accurate integer inverse DCT of Loeffler, Ligtenberg and Moschytz, rounded as libjpeg rounds it.
#include "../jpeg.cuh"
#include "header.cuh"

// Transforms the 8 values that lie STRIDE apart, adds `offset` and drops SHIFT bits.
template <int STRIDE, int SHIFT>
INLINE void inverse_dct_line(int* line, int offset) {
    constexpr int C0_298 = fixed(0.298631336, DCT_BITS), C0_390 = fixed(0.390180644, DCT_BITS);
    constexpr int C0_541 = fixed(0.541196100, DCT_BITS), C0_765 = fixed(0.765366865, DCT_BITS);
    constexpr int C0_899 = fixed(0.899976223, DCT_BITS), C1_175 = fixed(1.175875602, DCT_BITS);
    constexpr int C1_501 = fixed(1.501321110, DCT_BITS), C1_847 = fixed(1.847759065, DCT_BITS);
    constexpr int C1_961 = fixed(1.961570560, DCT_BITS), C2_053 = fixed(2.053119869, DCT_BITS);
    constexpr int C2_562 = fixed(2.562915447, DCT_BITS), C3_072 = fixed(3.072711026, DCT_BITS);
    int x[BLOCK_SIDE];
#pragma unroll
    for (int i = 0; i < BLOCK_SIDE; i++) x[i] = line[i * STRIDE];

    const int bias = (2 * offset + 1) << (SHIFT - 1);
    const int sum = (x[0] + x[4]) * (1 << DCT_BITS) + bias;
    const int difference = (x[0] - x[4]) * (1 << DCT_BITS) + bias;
    const int rotated = (x[2] + x[6]) * C0_541;
    const int outer = rotated + x[2] * C0_765, inner = rotated - x[6] * C1_847;
    const int even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

    const int all = (x[1] + x[3] + x[5] + x[7]) * C1_175;
    const int pair15 = all - (x[1] + x[5]) * C0_390, pair37 = all - (x[3] + x[7]) * C1_961;
    const int pair17 = (x[1] + x[7]) * -C0_899, pair35 = (x[3] + x[5]) * -C2_562;
    const int odd[4] = {x[1] * C1_501 + pair17 + pair15, x[3] * C3_072 + pair35 + pair37,
                        x[5] * C2_053 + pair35 + pair15, x[7] * C0_298 + pair17 + pair37};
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
