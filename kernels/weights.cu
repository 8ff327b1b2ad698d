// Turns an (m, n) matrix of squared distances from points to rows, good to 1e-5, into their weights
// (Weighting in protocol.py). Both sides are float64 and row-major. Launch: a thread for each entry.
#include "rows.cuh"

KERNEL flat_weights(const double* points, const double* rows, i64 m, i64 n, i64 d, double limit, double* matrix) {
  const i64 entry = thread_index();
  const bool real = entry < m * n;
  double distance = real ? matrix[entry] : 0;
  const bool doubtful = real && fabs(distance - limit) <= 2e-5 * limit;
  for (unsigned waiting = __ballot_sync(ALL_LANES, doubtful); waiting; waiting &= waiting - 1) {
    const int owner = __ffs(waiting) - 1;
    const i64 theirs = entry - lane_index() + owner;
    const double exact = exact_distance(points + theirs / n * d, rows + theirs % n * d, d);
    if (lane_index() == owner) distance = exact;
  }
  if (real) matrix[entry] = distance <= limit;
}

KERNEL gaussian_weights(i64 size, double limit, double* matrix) {
  if (thread_index() < size) matrix[thread_index()] = exp(matrix[thread_index()] / (-2 * limit));
}
