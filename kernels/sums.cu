// The reproducible centroid update. Sums are integers (see FixedPoint in protocol.py), so the order of
// the atomics cannot change them. Their layout is [cluster][limb][d + 1], with the weight last.
#include "rows.cuh"

constexpr double SHIFT_UNIT = 4294967296.0;

// Moves each row whose label changed from sums[old] to sums[new], and sets old = new.
// Launch: a thread for each row. A warp finds its changed rows, then moves them one at a time.
KERNEL move_rows(const STORED* stored, const double* scales, i64 n, i64 d, const double* weights,
                 const double* column_scales, double radix, i64 limbs, int* old_labels, const int* new_labels,
                 i64* sums) {
  const i64 mine = thread_index(), first = mine - lane_index();
  const int my_old = mine < n ? old_labels[mine] : 0, my_new = mine < n ? new_labels[mine] : 0;
  if (my_old != my_new) old_labels[mine] = my_new;

  for (unsigned changed = __ballot_sync(ALL_LANES, my_old != my_new); changed; changed &= changed - 1) {
    const int owner = __ffs(changed) - 1;
    const int from = __shfl_sync(ALL_LANES, my_old, owner), to = __shfl_sync(ALL_LANES, my_new, owner);
    const Row<STORED> row = Rows<STORED>{stored, scales, d}[first + owner];
    const double weight = weights[first + owner];
    const auto move = [&](i64 j, double rest) {
#pragma unroll 1
      for (int limb = 0; limb < limbs && rest != 0; ++limb) {  // float32 rows seldom reach a second limb
        const double digit = rint(rest);
        if (from >= 0) atomicAdd((u64*)sums + (from * limbs + limb) * (d + 1) + j, u64(-i64(digit)));
        atomicAdd((u64*)sums + (to * limbs + limb) * (d + 1) + j, u64(i64(digit)));
        rest = (rest - digit) * radix;
      }
    };
    // A longer batch would take so many registers that fewer warps could run.
    for_my_columns<4>(d, [&](i64 j) { return row[j] * weight * column_scales[j]; }, move);
    if (lane_index() == 0) move(d, weight * column_scales[d]);
  }
}

// Turns sums into centres, and adds to status = (empty clusters, total shift). Launch: a warp for each cluster.
KERNEL centroids(const i64* sums, i64 k, i64 d, const double* column_scales, double radix, i64 limbs,
                 const double* all_previous, i64 unit, double tolerance, double* centres, i64* status) {
  const i64 c = warp_index();
  if (c >= k) return;
  const auto total = [&](int j) {
    double sum = 0;
    for (int limb = limbs - 1; limb >= 0; --limb) sum = sum * (1 / radix) + double(sums[(c * limbs + limb) * (d + 1) + j]);
    return sum / column_scales[j];
  };
  const double* previous = all_previous + c * d;
  double* centre = centres + c * d;

  const double weight = total(d);
  for (int j = lane_index(); j < d; j += 32) centre[j] = total(j) / weight;
  __syncwarp();  // in a short row, every lane reads every column
  const double length = unit && weight > 0 ? sqrt(exact_distance(centre, Origin{}, d)) : 1.0;
  __syncwarp();
  for (int j = lane_index(); j < d; j += 32) centre[j] = weight > 0 && length > 0 ? centre[j] / length : previous[j];
  __syncwarp();

  const double shift = exact_distance(centre, previous, d);
  if (lane_index() != 0) return;
  if (weight <= 0) atomicAdd((u64*)status, 1ull);
  if (shift > 0) atomicAdd((u64*)status + 1, max(1ull, u64(ceil(fmin(shift / tolerance, 2.0) * SHIFT_UNIT))));
}
