// The kernels of kernels.ptx, for AMD. HIP's run-time compiler builds this text, so no toolkit is needed.

typedef unsigned long long u64;

// table[class(key)], as `class` in data.rs.
static __device__ u64 look_up(const u64 *table, u64 key) {
    u64 spread = key * 0x9e3779b97f4a7c15ULL;
    return table[(spread ^ spread >> 32) * 0xd6e8feb86659fd93ULL >> 54];
}

static __device__ u64 thread_number() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

static __device__ u64 thread_count() { return (u64)gridDim.x * blockDim.x; }

extern "C" __global__ void fill(void *base, u64 count, u64 width, const u64 *table, u64 first_key) {
    for (u64 index = thread_number(); index < count; index += thread_count()) {
        u64 value = look_up(table, first_key + index);
        if (width == 1) ((unsigned char *)base)[index] = (unsigned char)value;
        if (width == 2) ((unsigned short *)base)[index] = (unsigned short)value;
        if (width == 4) ((unsigned *)base)[index] = (unsigned)value;
        if (width == 8) ((u64 *)base)[index] = value;
    }
}

// Adds to *tally the number of elements that are more than `tolerance` from what `fill` writes.
extern "C" __global__ void check(
    const void *base, u64 count, u64 width, const u64 *table, u64 first_key, u64 tolerance, u64 *tally) {
    u64 mask = ~0ULL >> (64 - 8 * width), wrong = 0;
    for (u64 index = thread_number(); index < count; index += thread_count()) {
        u64 value = look_up(table, first_key + index) & mask;
        u64 found = width == 1   ? ((const unsigned char *)base)[index]
                    : width == 2 ? ((const unsigned short *)base)[index]
                    : width == 4 ? ((const unsigned *)base)[index]
                                 : ((const u64 *)base)[index];
        wrong += (found > value ? found - value : value - found) > tolerance;
    }
    if (wrong != 0) atomicAdd(tally, wrong);
}

// Eight chains of a chaotic map that stays within -2 and 2, so the store that keeps it alive never happens.
extern "C" __global__ void heat(u64 rounds, float *sink) {
    float chains[8], total = 0;
    for (int at = 0; at < 8; at++) chains[at] = (float)thread_number() / (float)thread_count() + 0.1f * (float)at;
    for (unsigned left = (unsigned)rounds; left != 0; left--) {
        for (int at = 0; at < 8; at++) chains[at] = chains[at] * chains[at] - 1.9f;
    }
    for (int at = 0; at < 8; at++) total += chains[at];
    if (total > 100) *sink = total;
}
