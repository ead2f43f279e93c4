"""CUDA C for products of half-precision tiles, on GPUs of compute capability 8.0 and later.

A warp holds 16 rows. Each of its lanes has two neighbouring columns of rows ``lane / 4`` and ``lane / 4 + 8``: of
every 8 columns in float sums, and of every 16, twice over, in an operand.
"""

from __future__ import annotations

from ..._device import device
from . import capability, index_of

# It needs T, and KIND as PTX's name for T.
TILES = r"""
#ifdef __CUDA_ARCH__
__device__ unsigned pair(float low, float high) {
    unsigned both;
    asm("cvt.rn." KIND "x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
}
__device__ void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b_near, unsigned b_far) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32." KIND "." KIND ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9},"
        "{%0,%1,%2,%3};" : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_near), "r"(b_far));
}
// Four squares of 8 by 8. Each lane names one of their rows.
template <bool FLIPPED> __device__ void load_squares(unsigned (&to)[4], const T* row) {
    #define SQUARES(how) asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];" \
        : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(unsigned(__cvta_generic_to_shared(row))))
    if (FLIPPED) SQUARES(".trans"); else SQUARES("");
}
// 16 bytes into shared memory, or zeros.
__device__ void start_copy(void* to, const void* from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
        :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(exists ? 16 : 0) : "memory");
}
__device__ void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#endif

// A tile's rows are 8 longer than they need be, which spreads a square over all banks of shared memory.
template <int ROWS, int WIDTH> struct alignas(16) Tile { T rows[ROWS][WIDTH + 8]; };
template <int WIDTH> struct Operand { unsigned parts[WIDTH / 16][4]; };
template <int WIDTH> struct Sums { float parts[WIDTH / 8][4]; };

template <int ROWS, int WIDTH>
__device__ Sums<ROWS> times_flipped(const Operand<WIDTH>& a, const Tile<ROWS, WIDTH>& b) {
    const int lane = threadIdx.x % 32;
    Sums<ROWS> sums = {};
    UNROLLED for (int k = 0; k < WIDTH / 16; ++k) UNROLLED for (int n = 0; n < ROWS / 16; ++n) {
        unsigned squares[4];
        load_squares<false>(squares, &b.rows[16 * n + lane % 8 + lane / 16 * 8][16 * k + (lane & 8)]);
        multiply_add(sums.parts[2 * n], a.parts[k], squares[0], squares[1]);
        multiply_add(sums.parts[2 * n + 1], a.parts[k], squares[2], squares[3]);
    }
    return sums;
}

template <int ROWS, int WIDTH>
__device__ void add_product(Sums<WIDTH>& sums, const Sums<ROWS>& a, const Tile<ROWS, WIDTH>& b) {
    const int lane = threadIdx.x % 32;
    UNROLLED for (int k = 0; k < ROWS / 16; ++k) {
        unsigned narrow[4], squares[4];
        UNROLLED for (int at = 0; at < 4; ++at)
            narrow[at] = pair(a.parts[2 * k + at / 2][at % 2 * 2], a.parts[2 * k + at / 2][at % 2 * 2 + 1]);
        UNROLLED for (int n = 0; n < WIDTH / 16; ++n) {
            load_squares<true>(squares, &b.rows[16 * k + lane % 16][16 * n + lane / 16 * 8]);
            multiply_add(sums.parts[2 * n], narrow, squares[0], squares[1]);
            multiply_add(sums.parts[2 * n + 1], narrow, squares[2], squares[3]);
        }
    }
}
"""
KINDS = {"float16": "f16", "bfloat16": "bf16"}


def are_present(place: device) -> bool:
    return capability(index_of(place)) >= (8, 0)
