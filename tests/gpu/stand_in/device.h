// What CUDA C needs in order to compile as C++. Each thread of a block is a fiber: see runtime.cpp.
#pragma once
#include <math.h>
#include <stddef.h>
#include <string.h>

#include <type_traits>
#include <utility>

#define __CUDACC_VER_MAJOR__ 13
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#undef __shared__
#define __shared__ static
#define __launch_bounds__(...)
#define __noinline__

extern "C" {
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
void __syncthreads();
void __syncwarp(unsigned mask = ~0u);
unsigned long long exchange(unsigned long long mine, int lane);
bool reachable(const void* argument, size_t size, bool is_pointer);
}
const int warpSize = 32;

template <class To, class From> To same_bits(From from) {
    To to{};
    memcpy((void*)&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}
template <class T> T from_lane(T mine, int lane) {
    return same_bits<T>(exchange(same_bits<unsigned long long>(mine), lane));
}
template <class T> T __shfl_xor_sync(unsigned, T mine, int mask, int = 32) {
    return from_lane(mine, threadIdx.x % 32 ^ mask);
}
template <class T> T __shfl_up_sync(unsigned, T mine, unsigned delta, int width = 32) {
    return from_lane(mine, threadIdx.x % 32 - (threadIdx.x % width < delta ? 0 : delta));
}

template <class T, class U> T replaced(T* at, U value) { return std::exchange(*at, T(value)); }
#define ATOMICS(T)                                                                     \
    inline T atomicAdd(T* at, T x) { return replaced(at, *at + x); }                   \
    inline T atomicExch(T* at, T x) { return replaced(at, x); }                        \
    inline T atomicCAS(T* at, T old, T x) { return replaced(at, *at == old ? x : *at); }
ATOMICS(int) ATOMICS(unsigned) ATOMICS(unsigned long long) ATOMICS(float) ATOMICS(double)

#define EXTREMES(T)                             \
    inline T min(T a, T b) { return a < b ? a : b; } \
    inline T max(T a, T b) { return a > b ? a : b; }
EXTREMES(int) EXTREMES(unsigned) EXTREMES(long) EXTREMES(unsigned long) EXTREMES(long long) EXTREMES(unsigned long long)
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline float rsqrt(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float cospi(float x) { return cos(M_PI * x); }
inline double cospi(double x) { return cos(M_PI * x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline float __int_as_float(int x) { return same_bits<float>(x); }
inline int __float_as_int(float x) { return same_bits<int>(x); }
inline double __longlong_as_double(long long x) { return same_bits<double>(x); }
inline long long __double_as_longlong(double x) { return same_bits<long long>(x); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

// The tensor cores' instructions, as the PTX manual describes them. T and KIND are the kernel's.
#define pair(low, high) (same_bits<unsigned short>(T(low)) | unsigned(same_bits<unsigned short>(T(high))) << 16)
#define multiply_add multiply_add_as<T>
template <class T> void multiply_add_as(float (&sums)[4], const unsigned (&a)[4], unsigned b_near, unsigned b_far) {
    static float left[32][16][16], right[32][16][8];
    const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    for (int at = 0; at < 2; ++at) {
        auto value = [&](unsigned both) { return float(same_bits<T>(both >> 16 * at)); };
        for (int part = 0; part < 4; ++part) left[warp][group + part % 2 * 8][column + part / 2 * 8 + at] = value(a[part]);
        right[warp][column + at][group] = value(b_near), right[warp][column + 8 + at][group] = value(b_far);
    }
    __syncwarp();
    for (int at = 0; at < 4; ++at)
        for (int k = 0; k < 16; ++k) sums[at] += left[warp][group + at / 2 * 8][k] * right[warp][k][column + at % 2];
    __syncwarp();
}
template <bool flipped> void load_squares(unsigned (&to)[4], const void* row) {
    static const unsigned short* rows[32][32];
    const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    rows[warp][threadIdx.x % 32] = (const unsigned short*)row;
    __syncwarp();
    for (int square = 0; square < 4; ++square) {
        auto lines = rows[warp] + 8 * square;
        auto element = [&](int at) { return unsigned(flipped ? lines[at][group] : lines[group][at]); };
        to[square] = element(column) | element(column + 1) << 16;
    }
    __syncwarp();
}
inline void start_copy(void* to, const void* from, bool exists) {
    if (size_t(to) % 16 || size_t(from) % 16) __builtin_trap();
    exists ? memcpy(to, from, 16) : memset(to, 0, 16);
}
inline void finish_copies() {}

// With `check`, says whether the arguments are within the current device's reach. Otherwise runs one thread.
template <class... P, size_t... at> bool call(void (*kernel)(P...), void** args, bool check, std::index_sequence<at...>) {
    static_assert((sizeof(P) + ... + 0) <= 4096, "too many bytes of arguments");
    if (check) return (reachable(args[at], sizeof(P), std::is_pointer_v<P>) && ...);
    kernel(*(P*)args[at]...);
    return true;
}
template <class... P> bool call(void (*kernel)(P...), void** args, bool check) {
    return call(kernel, args, check, std::index_sequence_for<P...>());
}
#define ENTRY(kernel) \
    extern "C" __attribute__((visibility("default"))) bool enter_##kernel(void** args, bool check) { \
        return call(kernel, args, check);                                                            \
    }
