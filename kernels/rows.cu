// Single passes over the stored rows. All matrices are row-major.
#include "rows.cuh"

// Magnitudes are compared as their bits, which are ordered as the numbers are, with NaN on top.
INLINE u64 magnitude_bits(double x) { return u64(__double_as_longlong(x)) & 0x7fffffffffffffffull; }

// Raises largest[j] to column j's greatest magnitude. Launch: d * strips threads.
KERNEL column_extent(const STORED* stored, const double* scales, i64 n, i64 d, i64 strips, double* largest) {
  const Rows<STORED> rows{stored, scales, d};
  const i64 strip = thread_index() / d;
  const int j = thread_index() % d;
  if (strip >= strips) return;
  u64 most = 0;
#pragma unroll 4
  for (i64 i = strip; i < n; i += strips) most = max(most, magnitude_bits(rows[i][j]));
  atomicMax((u64*)largest + j, most);
}

// Lowers *faintest to the least of the non-zero rows' greatest magnitudes. Launch: `warps` warps.
KERNEL row_extent(const STORED* stored, const double* scales, i64 n, i64 d, i64 warps, double* faintest) {
  const Rows<STORED> rows{stored, scales, d};
  if (warp_index() >= warps) return;
  u64 least = ~0ull;
  for (i64 i = warp_index(); i < n; i += warps) {
    const Row<STORED> row = rows[i];
    u64 most = 0;
#pragma unroll 4
    for (int j = lane_index(); j < d; j += 32) most = max(most, magnitude_bits(row[j]));
    most = warp_max(most);
    if (most > 0) least = min(least, most);
  }
  if (lane_index() == 0) atomicMin((u64*)faintest, least);
}

// out[t] = the value of row indices[t]. Launch: a warp for each index.
KERNEL take_rows(const STORED* stored, const double* scales, i64 d, const i64* indices, i64 count, double* out) {
  const i64 t = warp_index();
  if (t >= count) return;
  const Row<STORED> row = Rows<STORED>{stored, scales, d}[indices[t]];
  for (int j = lane_index(); j < d; j += 32) out[t * d + j] = row[j];
}

// out[i] = the exact distance from row i to centres[labels[i]]. Launch: a warp for each row.
KERNEL own_distances(const STORED* stored, const double* scales, i64 n, i64 d, const double* centres,
                     const int* labels, double* out) {
  const i64 i = warp_index();
  if (i >= n) return;
  const double distance = exact_distance(Rows<STORED>{stored, scales, d}[i], centres + labels[i] * d, d);
  if (lane_index() == 0) out[i] = distance;
}
