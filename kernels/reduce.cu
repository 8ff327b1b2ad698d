// Folds runs along the middle axis of an (outer, length, inner) array of STORED, giving (outer, runs, inner) in
// float64. Two launches reduce a tile of distances down its rows, then along its columns (Reduction in protocol.py).
// Launch: a thread for each result.
#include "rows.cuh"

enum Fold { SUM, MAX, MIN };

KERNEL fold_runs(const STORED* values, i64 outer, i64 length, i64 inner, const i64* starts, i64 runs, i64 fold,
                 double* out) {
  const i64 result = thread_index(), run = result / inner % runs;
  if (result >= outer * runs * inner) return;
  const STORED* line = values + result / inner / runs * length * inner + result % inner;
  const i64 first = starts[run], last = starts[run + 1];
  double total = to_double(line[first * inner]);
#pragma unroll 8
  for (i64 t = first + 1; t < last; ++t) {
    const double value = to_double(line[t * inner]);
    total = fold == SUM ? total + value : fold == MAX ? fmax(total, value) : fmin(total, value);
  }
  out[result] = total;
}
