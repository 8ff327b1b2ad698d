// Bounds on what swapping each of some candidates in can do to the loss of k-medoids (gpuclust/backends/swaps.py).
// `lines` is their row-major (count, n) distances to the rows, in STORED, good to 1e-5. `changes` is
// (count, k + 1) and starts at zero. Its last column is the part that holds whichever medoid leaves.
#include "rows.cuh"

constexpr int THREADS = 256, EACH = 8;

struct __align__(16) Gaps { double first, second; };

// Launch: a block for each candidate and each THREADS * EACH rows. Blocks that run together share their rows.
// Few pairs are within the second medoid's distance, so the atomics are sparse.
KERNEL __launch_bounds__(THREADS)
add_changes(const STORED* lines, i64 count, i64 n, double shrink, const int* owners, const double* gaps, i64 k,
            double* changes) {
  const i64 t = blockIdx.x % count, first = blockIdx.x / count * (THREADS * EACH) + threadIdx.x;
  STORED distances[EACH];
#pragma unroll
  for (int e = 0; e < EACH; ++e) distances[e] = lines[t * n + min(first + e * THREADS, n - 1)];
  double shared = 0;
#pragma unroll
  for (int e = 0; e < EACH; ++e) {
    const i64 i = first + e * THREADS;
    const Gaps own = ((const Gaps*)gaps)[min(i, n - 1)];
    const double x = to_double(distances[e]) * shrink;
    if (i >= n || x >= own.second) continue;
    shared += fmin(x - own.first, 0.0);
    atomicAdd(changes + t * (k + 1) + owners[i], fmax(x, own.first) - own.second);
  }
  shared = warp_sum(shared);
  if (lane_index() == 0 && shared < 0) atomicAdd(changes + t * (k + 1) + k, shared);
}

// Launch: a warp for each candidate.
KERNEL least_changes(const double* changes, i64 count, const double* removal, i64 k, double* out) {
  const i64 t = warp_index();
  if (t >= count) return;
  const double* mine = changes + t * (k + 1);
  double least = infinity();
  for (i64 slot = lane_index(); slot < k; slot += 32) least = fmin(least, removal[slot] + mine[slot]);
  least = -warp_max(-least);
  if (lane_index() == 0) out[t] = least + mine[k];
}
