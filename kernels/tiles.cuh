// The tile loop of every screened scan: 128 rows against all the points, 128 at a time, on int8
// tensor cores. Scores live in registers only. With float products, the codes are those of halves.cuh.
//
// Launch: 128 threads a block. The four warps form a 2 x 2 grid of 64 x 64 tiles.
// Dynamic shared memory is a list of slots, each 128 vectors x 64 codes. The points stream through
// the first STAGES. The next `kept` hold the rows' first slices for the whole scan, which saves
// reading them again for each tile. If there are more slices, they stream through STAGES more.
#include "codes.cuh"

constexpr int STAGES = 3;
constexpr int MY_ROWS = 8, MY_POINTS = 16;  // the pairs of a tile that one thread scores

struct Scan {
  const signed char* row_codes;
  const signed char* point_codes;
  const Terms* point_terms;
  int pitch, tiles, kept;
  int real_rows = TILE;  // float products skip those of the block after these
};

// The block's rows. Thread t fills entry t; a block that is short of rows repeats its last.
struct BlockRows {
  RowFactors factors[TILE];
  i64 index[TILE];
};

template <class T> using Products = T[MY_ROWS / 2][MY_POINTS / 2][4];
using Dots = Products<int>;

// Where this thread's r-th row and c-th point lie in the tile. The mma instruction fixes the pattern.
INLINE int my_row(int r) { return (threadIdx.x >> 6) * 64 + r * 8 + (lane_index() >> 2); }
INLINE int point_of(int share, int c) { return (share >> 2) * 64 + (c >> 1) * 8 + (share & 3) * 2 + (c & 1); }
// Eight threads share each row: four lanes in each of two warps.
INLINE int my_share() { return (threadIdx.x >> 5 & 1) * 4 + (threadIdx.x & 3); }

// The offset of a vector's 16-byte chunk in a slot. The XOR spreads 8 consecutive vectors over all 32 banks.
INLINE int swizzle(int vector, int chunk) { return vector * SLICE + ((chunk ^ (vector >> 1 & 3)) << 4); }

// A place in the sequence of (tile, slice) steps.
struct Step {
  int tile = 0, slice = 0, stage = 0;

  INLINE void advance(int slices) {
    stage = stage + 1 < STAGES ? stage + 1 : 0;
    if (++slice == slices) slice = 0, ++tile;
  }
  INLINE unsigned char* point_slot() const { return ptx::dynamic_smem() + stage * SLOT_BYTES; }
  INLINE unsigned char* row_slot(int kept) const {
    return ptx::dynamic_smem() + (STAGES + (slice < kept ? slice : kept + stage)) * SLOT_BYTES;
  }
};

// The warp's i-th 16 rows or points, in one half of a slice.
INLINE void load_rows(unsigned (&a)[4], const unsigned char* slot, int i, int half) {
  const int lane = lane_index(), row = (threadIdx.x >> 6) * 64 + (lane & 15);
  ptx::ldmatrix_x4(a, slot + swizzle(row, half * 2 + (lane >> 4)) + i * 16 * SLICE);
}
INLINE void load_points(unsigned (&b)[4], const unsigned char* slot, int i, int half) {
  const int lane = lane_index(), point = (threadIdx.x >> 5 & 1) * 64 + (lane >> 4) * 8 + (lane & 7);
  ptx::ldmatrix_x4(b, slot + swizzle(point, half * 2 + (lane >> 3 & 1)) + i * 16 * SLICE);
}

INLINE void multiply_slice(Dots& dots, const unsigned char* rows, const unsigned char* points, int) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    unsigned a[4][4], b[4][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) load_rows(a[i], rows, i, half), load_points(b[i], points, i, half);
#pragma unroll
    for (int i = 0; i < 4; ++i)
#pragma unroll
      for (int j = 0; j < 8; ++j) ptx::mma_s8(dots[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
  }
}

// The product of the two low halves is too small to count. Tensor cores round toward zero, which over a long
// sum is a bias, so each slice is summed by itself and then added with ordinary rounding.
INLINE void multiply_slice(Products<float>& products, const unsigned char* rows, const unsigned char* points, int real) {
  unsigned b[2][4][4];
#pragma unroll
  for (int i = 0; i < 8; ++i) load_points(b[i / 4][i % 4], points, i % 4, i / 4);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    // The branch also keeps the compiler from starting every sum at once, which would spill registers.
    if (int(threadIdx.x >> 6) * 64 + i * 16 >= real) break;
    unsigned high[4], low[4];
    load_rows(high, rows, i, 0), load_rows(low, rows, i, 1);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const unsigned *b_high = b[0][j / 2] + j % 2 * 2, *b_low = b[1][j / 2] + j % 2 * 2;
      float part[4] = {};
      ptx::mma_f16(part, low, b_high[0], b_high[1]);
      ptx::mma_f16(part, high, b_low[0], b_low[1]);
      ptx::mma_f16(part, high, b_high[0], b_high[1]);
#pragma unroll
      for (int e = 0; e < 4; ++e) products[i][j][e] += part[e];
    }
  }
}

// Calls finish(first point, dots) for each tile. `block` must be filled, and a barrier passed.
template <class T = int, class Finish>
INLINE void for_each_tile(const Scan& scan, const BlockRows& block, Finish finish) {
  const int slices = scan.pitch / SLICE;
  // A thread copies one chunk of four vectors, 32 apart.
  const int vector = threadIdx.x >> 2, chunk = threadIdx.x & 3, place = swizzle(vector, chunk);
  const signed char* points = scan.point_codes + threadIdx.x * 16;

  Step loading, working;
  const auto load_next = [&] {  // always commits a group, so that the wait below can count them
    if (loading.tile < scan.tiles) {
#pragma unroll
      for (int i = 0; i < 4; ++i) ptx::cp_async16(loading.point_slot() + place + 32 * i * SLICE, points + 32 * i * SLICE);
      points += SLOT_BYTES;
      if (loading.tile == 0 || loading.slice >= scan.kept) {
        const signed char* column = scan.row_codes + loading.slice * SLICE + chunk * 16;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          ptx::cp_async16(loading.row_slot(scan.kept) + place + 32 * i * SLICE,
                          column + block.index[vector + 32 * i] * scan.pitch);
      }
      loading.advance(slices);
    }
    ptx::cp_async_commit();
  };
  for (int ahead = 0; ahead < STAGES - 1; ++ahead) load_next();

  while (working.tile < scan.tiles) {
    const int first_point = working.tile * TILE;
    Products<T> dots = {};
    do {
      ptx::cp_async_wait<STAGES - 2>();
      __syncthreads();  // this step's slots have landed, and the last step's are free
      load_next();
      multiply_slice(dots, working.row_slot(scan.kept), working.point_slot(), scan.real_rows);
      working.advance(slices);
    } while (working.slice != 0);
    finish(first_point, dots);
  }
}

// Calls visit(r, c, point, least possible score) for this thread's pairs of a tile.
template <class Visit>
INLINE void for_each_floor(const Scan& scan, const BlockRows& block, int first_point, const Dots& dots, Visit visit) {
#pragma unroll
  for (int top = 0; top < MY_ROWS; top += 4) {  // all eight rows' factors at once would spill registers
    RowFactors factors[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) factors[r] = block.factors[my_row(top + r)];
#pragma unroll
    for (int c = 0; c < MY_POINTS; ++c) {
      const int point = first_point + point_of(my_share(), c);
      const Terms terms = scan.point_terms[point];
#pragma unroll
      for (int r = top; r < top + 4; ++r)
        visit(r, c, point, score_floor(factors[r - top], terms, dots[r / 2][c / 2][r % 2 * 2 + c % 2]));
    }
  }
}

// For each pair whose score may be within the row's limit: the row's own thread asks wanted(point); if
// so, its whole warp calls recheck(owner, row, point); and then the thread calls settle(point). Before
// that, strike(first point, marks) may clear bit c of marks[r] for any of the thread's pairs (r, c).
// Thread t owns the block's t-th row, and `owner` is its lane. Survivors are a bit for each pair of the
// tile, so there is no list to overflow. No limit may be +infinity, which would let the padding through.
template <class Strike, class Wanted, class Recheck, class Settle>
INLINE void for_each_survivor(const Scan& scan, const BlockRows& block, Strike strike, Wanted wanted, Recheck recheck,
                              Settle settle) {
  union __align__(16) Marks {
    unsigned short by_share[8];
    u64 halves[2];
  };
  __shared__ Marks survivors[TILE];
  for_each_tile(scan, block, [&](int first_point, const Dots& dots) {
    // Shifting in the sign of limit - floor is one integer instruction, where comparing and merging are nearly three.
    unsigned marks[MY_ROWS] = {};
    for_each_floor(scan, block, first_point, dots, [&](int r, int, int, float floor) {
      marks[r] = __funnelshift_l(__float_as_uint(block.factors[my_row(r)].limit - floor), marks[r], 1);
    });
#pragma unroll
    for (int r = 0; r < MY_ROWS; ++r) marks[r] = __brev(~marks[r]) >> (32 - MY_POINTS);
    strike(first_point, marks);
#pragma unroll
    for (int r = 0; r < MY_ROWS; ++r) survivors[my_row(r)].by_share[my_share()] = marks[r];
    __syncthreads();  // the marks are complete; the next tile's barriers come before they are rewritten

#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      u64 mine = survivors[threadIdx.x].halves[half];
      while (__ballot_sync(ALL_LANES, mine != 0)) {
        int point = -1;
        for (; mine && point < 0; mine &= mine - 1) {
          const int bit = __ffsll(mine) - 1, candidate = first_point + point_of(half * 4 + (bit >> 4), bit & 15);
          if (wanted(candidate)) point = candidate;
        }
        for (unsigned waiting = __ballot_sync(ALL_LANES, point >= 0); waiting; waiting &= waiting - 1) {
          const int owner = __ffs(waiting) - 1;
          recheck(owner, block.index[(threadIdx.x & ~31) + owner], __shfl_sync(ALL_LANES, point, owner));
        }
        if (point >= 0) settle(point);
      }
    }
  });
}

template <class Recheck, class Settle>
INLINE void for_each_survivor(const Scan& scan, const BlockRows& block, Recheck recheck, Settle settle) {
  for_each_survivor(scan, block, [](int, unsigned*) {}, [](int) { return true; }, recheck, settle);
}
