// The forward DCT of Loeffler, Ligtenberg and Moschytz (1989) in integers, on a block held in registers.
#include "../jpeg.cuh"

// Transforms the 8 values that lie STEP apart, and scales them by 2 to the power GAIN.
template <int STEP, int GAIN>
INLINE void transform_line(int* line) {
    // Each factor is a sum of terms sqrt(2) cos(k pi / 16), named here after its first digits.
    constexpr int F0_298 = fixed(0.298631336, DCT_BITS), F0_390 = fixed(0.390180644, DCT_BITS);
    constexpr int F0_541 = fixed(0.541196100, DCT_BITS), F0_765 = fixed(0.765366865, DCT_BITS);
    constexpr int F0_899 = fixed(0.899976223, DCT_BITS), F1_175 = fixed(1.175875602, DCT_BITS);
    constexpr int F1_501 = fixed(1.501321110, DCT_BITS), F1_847 = fixed(1.847759065, DCT_BITS);
    constexpr int F1_961 = fixed(1.961570560, DCT_BITS), F2_053 = fixed(2.053119869, DCT_BITS);
    constexpr int F2_562 = fixed(2.562915447, DCT_BITS), F3_072 = fixed(3.072711026, DCT_BITS);
    constexpr int SHIFT = DCT_BITS - GAIN;

    int sums[4], gaps[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        sums[i] = line[i * STEP] + line[(7 - i) * STEP];
        gaps[i] = line[i * STEP] - line[(7 - i) * STEP];
    }

    const int outer = sums[0] + sums[3], outer_gap = sums[0] - sums[3];
    const int inner = sums[1] + sums[2], inner_gap = sums[1] - sums[2];
    const int even = F0_541 * (outer_gap + inner_gap);
    if constexpr (GAIN > 0) {
        line[0] = (outer + inner) * (1 << GAIN);
        line[4 * STEP] = (outer - inner) * (1 << GAIN);
    } else {
        line[0] = round_shift(outer + inner, -GAIN);
        line[4 * STEP] = round_shift(outer - inner, -GAIN);
    }
    line[2 * STEP] = round_shift(even + F0_765 * outer_gap, SHIFT);
    line[6 * STEP] = round_shift(even - F1_847 * inner_gap, SHIFT);

    const int odd = F1_175 * (gaps[0] + gaps[1] + gaps[2] + gaps[3]);
    const int pair02 = odd - F0_390 * (gaps[0] + gaps[2]), pair03 = -F0_899 * (gaps[0] + gaps[3]);
    const int pair13 = odd - F1_961 * (gaps[1] + gaps[3]), pair12 = -F2_562 * (gaps[1] + gaps[2]);
    line[1 * STEP] = round_shift(F1_501 * gaps[0] + pair02 + pair03, SHIFT);
    line[3 * STEP] = round_shift(F3_072 * gaps[1] + pair13 + pair12, SHIFT);
    line[5 * STEP] = round_shift(F2_053 * gaps[2] + pair02 + pair12, SHIFT);
    line[7 * STEP] = round_shift(F0_298 * gaps[3] + pair13 + pair03, SHIFT);
}

// From samples of 0 to 255 to coefficients that are 8 times the standard's.
INLINE void transform_block(int* block) {
#pragma unroll
    for (int row = 0; row < 8; row++) transform_line<1, DCT_EXTRA_BITS>(block + 8 * row);
#pragma unroll
    for (int column = 0; column < 8; column++) transform_line<8, -DCT_EXTRA_BITS>(block + column);
    block[0] -= 64 * 128;  // centring the samples on zero changes no other coefficient
}
