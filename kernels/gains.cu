// What each candidate centre would save (Screen.gains in protocol.py), and each row's distance with
// all of them added. Launch: a block for each 128 rows (see tiles.cuh). `saved` starts at zero.
#include "tiles.cuh"

KERNEL __launch_bounds__(TILE, 2)
gains(const signed char* row_codes, const Terms* row_terms, const STORED* stored, const double* scales, i64 n, i64 d,
      const signed char* point_codes, const Terms* point_terms, const double* points, i64 pitch, i64 tiles, i64 kept,
      double zoom, const double* closest, const double* worth, i64* saved, double* lowered) {
  __shared__ BlockRows block;
  const Scan scan{row_codes, point_codes, point_terms, int(pitch), int(tiles), int(kept)};
  const bool real = thread_index() < n;
  const i64 my_index = min(thread_index(), n - 1);
  const Terms terms = row_terms[my_index];
  double my_closest = closest[my_index];
  block.index[threadIdx.x] = my_index;
  block.factors[threadIdx.x] = row_factors(terms, real ? score_limit(my_closest * zoom * zoom, terms) : -infinity());
  __syncthreads();  // the block's rows are known

  double my_distance = 0;
  for_each_survivor(
      scan, block,
      [&](int owner, i64 i, int candidate) {
        const double distance = exact_distance(Rows<STORED>{stored, scales, d}[i], points + candidate * d, d);
        if (lane_index() == owner) my_distance = distance;
      },
      [&](int candidate) {
        const double saving = closest[my_index] - my_distance;
        if (saving > 0) atomicAdd((u64*)saved + candidate, u64(saving * worth[my_index]));
        my_closest = fmin(my_closest, my_distance);
      });
  if (real) lowered[my_index] = my_closest;
}
