// NVDEC's 4:2:0 planes to RGB, by the rule in ../colour.py.

#include "../../../cuda/common.cuh"

constexpr int SHIFT = 13;

// Samples of two bytes have their bits at the top.
INLINE int sample_at(const u8* plane, i64 place, bool is_deep) {
    return is_deep ? clamp((((const u16*)plane)[place] + 128) >> 8, 0, 255) : plane[place];
}

// A thread for each pixel. U and V alternate in `chroma`, and neither plane has padding.
KERNEL to_rgb(const u8* luma, const u8* chroma, i64 is_deep, u8* rgb, i64 width, i64 black,
              i64 luma_weight, i64 v_to_red, i64 u_to_green, i64 v_to_green, i64 u_to_blue) {
    const i64 x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    if (x >= width) return;
    const i64 pair = y / 2 * width + x / 2 * 2;
    const int u = sample_at(chroma, pair, is_deep) - 128, v = sample_at(chroma, pair + 1, is_deep) - 128;
    const int grey = (sample_at(luma, y * width + x, is_deep) - int(black)) * int(luma_weight) >> SHIFT;
    u8* pixel = rgb + 3 * (y * width + x);
    pixel[0] = clamp(grey + (v * int(v_to_red) >> SHIFT), 0, 255);
    pixel[1] = clamp(grey + (u * int(u_to_green) >> SHIFT) + (v * int(v_to_green) >> SHIFT), 0, 255);
    pixel[2] = clamp(grey + (u * int(u_to_blue) >> SHIFT), 0, 255);
}
