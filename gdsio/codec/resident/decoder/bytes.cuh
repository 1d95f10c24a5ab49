// A view of untrusted bytes that cannot be read out of bounds.
#include "../../../cuda/common.cuh"

struct Bytes {
    const u8* start;
    int size;

    // Zero outside the view.
    INLINE int operator[](int at) const { return u32(at) < u32(size) ? start[at] : 0; }

    INLINE u32 number(int at, int length, bool big_endian = true) const {
        u32 value = 0;
        for (int i = 0; i < length; i++) value = value << 8 | (*this)[at + (big_endian ? i : length - 1 - i)];
        return value;
    }

    INLINE Bytes after(int count) const { return {start + min(count, size), max(size - count, 0)}; }

    // Whether `text`, less the zero that ends a literal, lies at `at`.
    template <int N>
    INLINE bool has(const char (&text)[N], int at = 0) const {
        if (at < 0 || at + N - 1 > size) return false;
#pragma unroll
        for (int i = 0; i < N - 1; i++) {
            if (start[at + i] != u8(text[i])) return false;
        }
        return true;
    }
};
