// out[i][j] = the distance from row i of x to row j of y, from direct differences in REAL arithmetic.
// The few results that REAL cannot give to 1e-5 are computed again in float64.
// Defines: STORED and OTHER (x's and y's types), FORMULA, REAL, RESULT.
// Launch: a block of 256 threads for each 64 x 64 tile, in row-major order. A thread holds 4 x 4 pairs.
// Shared memory holds 16 columns of each side, transposed, so a thread reads its 4 rows in one load.
#include "metrics.cuh"

constexpr int SIDE = 64, DEPTH = 16, EACH = 4, THREADS = 256;

struct __align__(16) Quad { REAL at[EACH]; };
using Panel = Quad[DEPTH][SIDE / EACH + 1];  // the padding spreads the transposing stores over the banks

template <class T> INLINE REAL real_value(Row<T> row, int j) {
  if constexpr (sizeof(REAL) == 8) return row[j];
  if constexpr (FORMULA != HALF_SQEUCLIDEAN) return to_float(row.stored[j]);  // only unit rows have a scale
  // Near the ends of float32's range a factor may flush to zero. Infinity sends the pair to float64.
  const float scale = float(row.scale);
  return scale > 0x1p-100f && scale < 0x1p90f ? to_float(row.stored[j]) * scale : infinity();
}

template <class T> INLINE void store(T& out, T distance) { out = distance; }
INLINE void store(float& out, double distance) { out = ptx::double_to_float(distance); }

template <class T> INLINE void load_panel(Panel& panel, Rows<T> rows, i64 first, i64 count, int column) {
  const int j = threadIdx.x % DEPTH;
#pragma unroll
  for (int r = threadIdx.x / DEPTH; r < SIDE; r += THREADS / DEPTH) {
    const bool inside = first + r < count && column + j < rows.d;  // zeros on both sides add nothing
    panel[j][r / EACH].at[r % EACH] = inside ? real_value(rows[first + r], column + j) : REAL(0);
  }
}

KERNEL __launch_bounds__(THREADS, sizeof(REAL) == 4 ? 2 : 1)
distances(const STORED* x_stored, const double* x_scales, i64 n, const OTHER* y_stored, const double* y_scales, i64 m,
          i64 d, double p, RESULT* out) {
  __shared__ Panel x_panel, y_panel;
  const Rows<STORED> x{x_stored, x_scales, d};
  const Rows<OTHER> y{y_stored, y_scales, d};
  const i64 across = (m + SIDE - 1) / SIDE, top = blockIdx.x / across * SIDE, left = blockIdx.x % across * SIDE;
  const int down = threadIdx.x / (SIDE / EACH), along = threadIdx.x % (SIDE / EACH);

  Distance<REAL> totals[EACH][EACH];
  for (int column = 0; column < d; column += DEPTH) {
    load_panel(x_panel, x, top, n, column);
    load_panel(y_panel, y, left, m, column);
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
