// From RGB pixels to a tile's blocks of Y, Cb and Cr samples.
#include "layout.cuh"

// Row first, so that the threads which each read one block's row share no bank.
struct __align__(8) TileSamples {
    u8 at[8][TILE_BLOCKS][8];
};

struct Colour {
    int y, cb, cr;
};

INLINE Colour to_ycbcr(const u8* pixel) {
    constexpr int BITS = 16, HALF = 1 << (BITS - 1);
    constexpr int CENTRE = (128 << BITS) + HALF - 1;  // a whole half would round pure blue and red up to 256
    constexpr int Y_R = fixed(0.299, BITS), Y_G = fixed(0.587, BITS), Y_B = fixed(0.114, BITS);
    constexpr int CB_R = fixed(0.16874, BITS), CB_G = fixed(0.33126, BITS);
    constexpr int CR_G = fixed(0.41869, BITS), CR_B = fixed(0.08131, BITS);
    const int r = __ldg(pixel), g = __ldg(pixel + 1), b = __ldg(pixel + 2);
    return {(Y_R * r + Y_G * g + Y_B * b + HALF) >> BITS, (HALF * b - CB_R * r - CB_G * g + CENTRE) >> BITS,
            (HALF * r - CR_G * g - CR_B * b + CENTRE) >> BITS};
}

// A cell is the ACROSS x DOWN pixels under one chroma sample, so an MCU has 8 x 8 of them.
template <int ACROSS, int DOWN>
INLINE void convert_cell(const Picture& picture, int2 origin, int mcu, int column, int row, TileSamples& samples) {
    constexpr int PIXELS = ACROSS * DOWN;
    const int left = origin.x + ACROSS * column, top = origin.y + DOWN * row;

    // Past the right edge the last pixel repeats. Below the picture chroma repeats its last row of cells,
    // but luma its last row of pixels.
    const int source_top = min(top, (picture.height - 1) & -DOWN);
    Colour colours[DOWN][ACROSS];
#pragma unroll
    for (int i = 0; i < PIXELS; i++) {
        const int x = min(left + i % ACROSS, picture.width - 1);
        const int y = min(source_top + i / ACROSS, picture.height - 1);
        colours[i / ACROSS][i % ACROSS] = to_ycbcr(picture.pixels + y * picture.pitch + 3 * x);
    }

    // Halves round down in even columns and up in odd ones, so that averaging shifts no colour.
    const int bias = PIXELS == 1 ? 0 : PIXELS / 2 - 1 + column % 2;
    const int first_block = mcu * (PIXELS + 2);
    u32 cb = bias, cr = bias;
#pragma unroll
    for (int i = 0; i < PIXELS; i++) {
        const Colour colour = colours[i / ACROSS][i % ACROSS];
        const u32 x = ACROSS * column + i % ACROSS, y = DOWN * row + i / ACROSS;
        const int luma = top < picture.height ? colour.y : colours[DOWN - 1][i % ACROSS].y;
        samples.at[y % 8][first_block + y / 8 * ACROSS + x / 8][x % 8] = luma;
        cb += colour.cb, cr += colour.cr;
    }
    samples.at[row][first_block + PIXELS][column] = cb / PIXELS;
    samples.at[row][first_block + PIXELS + 1][column] = cr / PIXELS;
}

// A warp moves along one row of cells, through several MCUs. `origins` has each MCU's first pixel.
template <int ACROSS, int DOWN>
INLINE void convert_tile(const Picture& picture, const int2* origins, TileSamples& samples) {
    constexpr u32 COLUMNS = TILE_BLOCKS / (ACROSS * DOWN + 2) * 8, CELLS = 8 * COLUMNS;
#pragma unroll CELLS_IN_FLIGHT
    for (u32 first = 0; first < CELLS; first += TILE_BLOCKS) {
        const u32 cell = first + threadIdx.x, mcu = cell % COLUMNS / 8;
        if (cell < CELLS) convert_cell<ACROSS, DOWN>(picture, origins[mcu], mcu, cell % 8, cell / COLUMNS, samples);
    }
}
