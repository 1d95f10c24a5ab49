// The forward DCT of Loeffler, Ligtenberg and Moschytz (1989) in integers, on a block held in registers.
#include "../jpeg.cuh"

// Transforms the 8 values that lie STEP apart, and scales them by 2 to the power GAIN.
template <int STEP, int GAIN>
INLINE void transform_line(int* line) {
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
