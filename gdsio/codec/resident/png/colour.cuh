// Turns unfiltered samples into RGB, and blends transparency as Pillow's `paste` does.
// A colour is a word with red in its lowest byte.
#include "image.cuh"
#include "rules.cuh"

constexpr int GROUP = 4;  // the pixels that fill whole words, whatever their size
constexpr u32 NO_COLOUR = 0x1000000, GREY_TO_RGB = 0x010101;
constexpr u32 AS_STORED = 0x2000000;  // for a background: a file of one channel gives its samples, as grey

// With a background of NO_COLOUR, alpha is dropped.
INLINE u32 blend(u32 colour, u32 alpha, u32 background) {
    if (background == NO_COLOUR) return colour;
    const auto two_channels = [&](int shift) {
        const u32 front = colour >> shift & 0xff00ff, back = background >> shift & 0xff00ff;
        const u32 sums = front * alpha + back * (255 - alpha) + 0x800080;
        return (sums + (sums >> 8 & 0xff00ff)) >> 8 & 0xff00ff;
    };
    return two_channels(0) | two_channels(8) << 8;
}

// The samples of a grey or RGB file that are transparent, or NO_COLOUR.
INLINE u32 colour_key(const Image& image) {
    const Header& header = image.header;
    if (header.transparency_size != 2 * header.channels) return NO_COLOUR;
    u32 key = 0;
    for (int i = 0; i < min(header.channels, 3); i++) {
        key |= (image.file[header.transparency_at + 2 * i + 1] & ((1 << header.depth) - 1)) << 8 * i;
    }
    return key;
}

// The colour of a sample in a file of one channel, or NO_COLOUR if its palette lacks it.
INLINE u32 colour_of(const Image& image, int sample, u32 background) {
    const Header& header = image.header;
    if (background == AS_STORED) return sample * GREY_TO_RGB;
    if (header.colour_type != INDEXED) {
        const u32 grey = sample * (255 / ((1 << header.depth) - 1)) & 255;
        return blend(grey * GREY_TO_RGB, sample == colour_key(image) ? 0 : 255, background);
    }
    if (3 * sample >= header.palette_size) return NO_COLOUR;
    const u8* entry = image.file + header.palette_at + 3 * sample;
    const int alpha = sample < header.transparency_size ? image.file[header.transparency_at + sample] : 255;
    return blend(entry[0] | entry[1] << 8 | entry[2] << 16, alpha, background);
}

struct PixelWriter {
    const u32* palette;  // `colour_of` each sample
    u32 background, key;
    int width, depth;

    // Writes the pixels of a row's `group`th GROUP * CHANNELS bytes. False if the palette lacks one.
    template <int CHANNELS>
    INLINE bool write(const u32 (&words)[CHANNELS], u32* row, int group) const {
        u32 colours[GROUP], seen = 0;
        if constexpr (CHANNELS == 1) {
            const u32 samples = __byte_perm(words[0], 0, 0x0123);  // the first is now highest
            for (int x = group * 32 / depth, shift = 32; shift && x < width; x += GROUP) {
#pragma unroll
                for (int i = 0; i < GROUP; i++) {
                    shift -= depth;
                    seen |= colours[i] = x + i < width ? palette[samples >> shift & ((1 << depth) - 1)] : 0;
                }
                store(colours, row + x / GROUP * 3);
            }
        } else {
#pragma unroll
            for (int i = 0; i < GROUP; i++) {
                const int at = i * CHANNELS;
                const u32 pixel = __funnelshift_r(words[at / 4], words[min(at / 4 + 1, CHANNELS - 1)], at % 4 * 8);
                const u32 rgb = pixel & 0xffffff;
                if (CHANNELS == 2) colours[i] = blend((pixel & 255) * GREY_TO_RGB, pixel >> 8 & 255, background);
                if (CHANNELS == 3) colours[i] = rgb == key ? background : rgb;
                if (CHANNELS == 4) colours[i] = blend(rgb, pixel >> 24, background);
            }
            store(colours, row + group * 3);
        }
        return seen < NO_COLOUR;
    }

    static INLINE void store(const u32 (&colours)[GROUP], u32* target) {
        target[0] = __byte_perm(colours[0], colours[1], 0x4210);
        target[1] = __byte_perm(colours[1], colours[2], 0x5421);
        target[2] = __byte_perm(colours[2], colours[3], 0x6542);
    }
};
