// Gives masks their images' geometry, with the pixels of Pillow's nearest filter.
#include "../cuda/common.cuh"

constexpr int THREADS = 128;

// The fields of GEOMETRY along one axis.
struct Span {
    i32 original, window_start, window, resized, frame_start, frame;
};

struct Job {
    const u8* source;  // RGB, with the value in each channel
    u8* target;
    i32 pitch, flip;
    Span across, down;
};

// Finds the source of each place in a frame, in ascending order.
struct Walk {
    const Span span;
    const double step = double(span.window) / span.resized;
    double position = step * 0.5;
    int reached = 0;

    // Negative if it lies outside the mask. Pillow adds the step again and again, and a product would differ.
    INLINE int source_of(int place) {
        const int in_resized = place + span.frame_start;
        if (in_resized < 0 || in_resized >= span.resized) return -1;
        for (; reached < in_resized; reached++) position += step;
        const int source = span.window_start + int(position);
        return source < span.original ? source : -1;
    }
};

// A thread per column of a frame. The grid is the jobs by the tiles of the widest.
KERNEL __launch_bounds__(THREADS) take_nearest(const Job* jobs, i64 fill) {
    const Job job = jobs[blockIdx.x];
    const int width = job.across.frame, x = blockIdx.y * THREADS + threadIdx.x;
    if (x >= width) return;
    const int column = Walk{job.across}.source_of(job.flip ? width - 1 - x : x);
    Walk down = {job.down};
    for (int y = 0; y < job.down.frame; y++) {
        const int row = down.source_of(y);
        job.target[i64(y) * width + x] = min(column, row) < 0 ? fill : job.source[i64(row) * job.pitch + 3 * column];
    }
}
