// out[i][j] = the distance from row i of x to row j of y, from direct differences in REAL arithmetic.
// The few results that REAL cannot give to 1e-5 are computed again in float64.
// Defines: STORED and OTHER (x's and y's types), FORMULA, REAL, RESULT.
// Launch: a block of 256 threads for each 64 x 64 tile, in row-major order. A thread holds 4 x 4 pairs.
// Shared memory holds 16 columns of each side, transposed, so a thread reads its 4 rows in one load.
// The next 16 are on their way to registers meanwhile.
#include "metrics.cuh"

constexpr int SIDE = 64, DEPTH = 16, EACH = 4, THREADS = 256;

struct __align__(16) Quad { REAL at[EACH]; };
// The padding spreads the transposing stores over the banks.
using Panel = Quad[DEPTH][SIDE / EACH + 32 / sizeof(Quad)];

template <class T> INLINE REAL real_value(T stored, double row_scale) {
  if constexpr (sizeof(REAL) == 8) return to_double(stored) * row_scale;
  if constexpr (FORMULA != HALF_SQEUCLIDEAN) return to_float(stored);  // only unit rows have a scale
  // Near the ends of float32's range a factor may flush to zero. Infinity sends the pair to float64.
  const float scale = float(row_scale);
  return scale > 0x1p-100f && scale < 0x1p90f ? to_float(stored) * scale : infinity();
}

template <class T> INLINE void store(T& out, T distance) { out = distance; }
INLINE void store(float& out, double distance) { out = ptx::double_to_float(distance); }

// A thread's part in filling one side's panel: every fourth column of one row. A short tile repeats its last row.
template <class T> struct Feed {
  Row<T> row;
  T held[EACH];

  INLINE Feed(Rows<T> rows, i64 first, i64 count) : row(rows[min(first + threadIdx.x / EACH, count - 1)]) {}

  INLINE void fetch(int column, int d) {
    const int j = column + threadIdx.x % EACH;
    const T* next = row.stored + j;
#pragma unroll
    for (int e = 0; e < EACH; ++e) held[e] = j + e * EACH < d ? next[e * EACH] : T{};  // paired zeros add nothing
  }
  INLINE void put(Panel& panel) const {
    const int r = threadIdx.x / EACH, j = threadIdx.x % EACH;
#pragma unroll
    for (int e = 0; e < EACH; ++e) panel[j + e * EACH][r / EACH].at[r % EACH] = real_value(held[e], row.scale);
  }
};

KERNEL __launch_bounds__(THREADS, sizeof(REAL) == 4 ? 2 : 1)
distances(const STORED* x_stored, const double* x_scales, i64 n, const OTHER* y_stored, const double* y_scales, i64 m,
          i64 d, double p, RESULT* out) {
  __shared__ Panel x_panel, y_panel;
  const Rows<STORED> x{x_stored, x_scales, d};
  const Rows<OTHER> y{y_stored, y_scales, d};
  const i64 across = (m + SIDE - 1) / SIDE, top = blockIdx.x / across * SIDE, left = blockIdx.x % across * SIDE;
  const int down = threadIdx.x / (SIDE / EACH), along = threadIdx.x % (SIDE / EACH);

  Distance<REAL> totals[EACH][EACH];
  Feed<STORED> x_feed(x, top, n);
  Feed<OTHER> y_feed(y, left, m);
  x_feed.fetch(0, d), y_feed.fetch(0, d);
  for (int column = 0; column < d; column += DEPTH) {
    x_feed.put(x_panel), y_feed.put(y_panel);
    x_feed.fetch(column + DEPTH, d), y_feed.fetch(column + DEPTH, d);
    __syncthreads();  // the panels are full
    Distance<REAL> parts[EACH][EACH];
#pragma unroll(FORMULA == MINKOWSKI || FORMULA == JACCARD ? 1 : DEPTH)
    for (int j = 0; j < DEPTH; ++j) {
      const Quad a = x_panel[j][down], b = y_panel[j][along];
#pragma unroll
      for (int e = 0; e < EACH * EACH; ++e) parts[e / EACH][e % EACH].add(a.at[e / EACH], b.at[e % EACH], p);
    }
#pragma unroll
    for (int e = 0; e < EACH * EACH; ++e) totals[e / EACH][e % EACH].merge(parts[e / EACH][e % EACH]);
    __syncthreads();  // the panels are free
  }

  unsigned doubtful = 0;
#pragma unroll
  for (int e = 0; e < EACH * EACH; ++e) {
    const i64 i = top + down * EACH + e / EACH, j = left + along * EACH + e % EACH;
    if (i >= n || j >= m) continue;
    store(out[i * m + j], totals[e / EACH][e % EACH].finish(p, d));
    doubtful |= unsigned(!totals[e / EACH][e % EACH].trustworthy()) << e;
  }
  for (; doubtful; doubtful &= doubtful - 1) {
    const int e = __ffs(doubtful) - 1;
    const i64 i = top + down * EACH + e / EACH, j = left + along * EACH + e % EACH;
    const double distance = careful_distance(x[i], y[j], p, d);
    store(out[i * m + j], distance);
  }
}
