// Each row's exactly nearest point, in two launches of the tile loop (see tiles.cuh for the shape).
// `screen_nearest` settles the rows whose best point the int8 bound separates from all the others.
// `recheck_nearest` scans the rest again, and compares their few contenders directly.
// If `excluding`, row i may not have point excluded[i].
#include "tiles.cuh"

// The two lowest score floors so far, and the point with the lowest.
struct Leaders {
  float best, second;
  int point;

  INLINE void add(float floor, int candidate) {
    point = floor < best ? candidate : point;
    second = fminf(second, fmaxf(best, floor));
    best = fminf(best, floor);
  }
  INLINE void merge(Leaders other) {
    add(other.best, other.point);
    second = fminf(second, other.second);
  }
};

// Writes labels, and appends the rows that it cannot settle to `unsure`, in no fixed order, with the
// score that a contender must not exceed. Launch: a block for each 128 rows.
KERNEL __launch_bounds__(TILE, 2)
screen_nearest(const signed char* row_codes, const Terms* row_terms, i64 n, i64 d, const signed char* point_codes,
               const Terms* point_terms, i64 pitch, i64 tiles, i64 kept, i64 excluding, const int* excluded,
               int* labels, i64* unsure, float* limits, i64* unsure_count) {
  __shared__ BlockRows block;
  __shared__ int banned[TILE];
  __shared__ Leaders halves[2][TILE];
  const Scan scan{row_codes, point_codes, point_terms, int(pitch), int(tiles), int(kept)};
  const i64 row = min(thread_index(), n - 1);
  block.index[threadIdx.x] = row;
  block.factors[threadIdx.x] = row_factors(row_terms[row], 0);
  banned[threadIdx.x] = excluding ? excluded[row] : -1;
  __syncthreads();  // the block's rows are known

  Leaders leaders[MY_ROWS];
#pragma unroll
  for (int r = 0; r < MY_ROWS; ++r) leaders[r] = {infinity(), infinity(), 0};
  for_each_tile(scan, block, [&](int first_point, const Dots& dots) {
    if (excluding) {
      for_each_floor(scan, block, first_point, dots, [&](int r, int, int point, float floor) {
        leaders[r].add(point == banned[my_row(r)] ? infinity() : floor, point);
      });
    } else {
      for_each_floor(scan, block, first_point, dots, [&](int r, int, int point, float floor) { leaders[r].add(floor, point); });
    }
  });

  // Merge the four lanes that share a row, then the two warps.
#pragma unroll
  for (int r = 0; r < MY_ROWS; ++r) {
    Leaders& mine = leaders[r];
#pragma unroll
    for (int apart = 1; apart < 4; apart *= 2)
      mine.merge({__shfl_xor_sync(ALL_LANES, mine.best, apart), __shfl_xor_sync(ALL_LANES, mine.second, apart),
                  __shfl_xor_sync(ALL_LANES, mine.point, apart)});
    if (my_share() % 4 == 0) halves[my_share() / 4][my_row(r)] = mine;
  }
  __syncthreads();  // both halves are written
  Leaders result = halves[0][threadIdx.x];
  result.merge(halves[1][threadIdx.x]);

  const float limit = score_ceiling(result.best, row_terms[row], point_terms[result.point], d);
  const bool real = thread_index() < n, contested = real && result.second <= limit;
  if (real) labels[row] = result.point;
  const unsigned votes = __ballot_sync(ALL_LANES, contested);  // one atomic for the warp
  const u64 first_slot = lane_index() == 0 && votes ? atomicAdd((u64*)unsure_count, u64(__popc(votes))) : 0;
  const i64 slot = __shfl_sync(ALL_LANES, first_slot, 0) + __popc(votes & ((1u << lane_index()) - 1));
  if (contested) unsure[slot] = row, limits[slot] = limit;
}

// Where the distance (not squared, times zoom) from a row to a point lies, by float32 differences.
// Each side is rounded by at most 3u of its length, which is at most reach + the distance. A gain
// that float32 cannot hold gives infinity or NaN, which decides nothing.
struct Range { float low, high; };

INLINE float zoomed_value(double stored, double gain) { return float(stored * gain); }
template <class T> INLINE float zoomed_value(T stored, double gain) { return to_float(stored) * float(gain); }

INLINE Range distance_range(Row<STORED> row, double zoom, const float* point, float reach, int d) {
  const double gain = row.scale * zoom;
  float sum = 0;
  for_my_columns(
      d, [&](i64 j) { return zoomed_value(row.stored[j], gain) - point[j]; },
      [&](i64, float gap) { sum = fmaf(gap, gap, sum); });
  const float distance = sqrtf(warp_sum(sum));
  const float flushed = sizeof(STORED) == 8 ? 0 : gain < 0x1p-120 ? infinity() : float(gain) * 0x1p-125f * sqrtf(d);
  const float blur = sum_error(d) * distance + 6 * ROUNDOFF * reach + flushed + UNDERFLOW;
  return {distance - blur, distance + blur};
}

// Corrects the labels of the unsure rows. `origin_length` is the frame's origin's, times zoom.
// Launch: a block for each 128 of all n rows, since only the device knows how many are unsure.
KERNEL __launch_bounds__(TILE, 2)
recheck_nearest(const signed char* row_codes, const Terms* row_terms, const STORED* stored, const double* scales, i64 d,
                const signed char* point_codes, const Terms* point_terms, const double* points, const float* zoomed,
                i64 pitch, i64 tiles, i64 kept, double zoom, double origin_length, i64 excluding, const int* excluded,
                const i64* unsure, const float* limits, const i64* unsure_count, int* labels) {
  __shared__ BlockRows block;
  const i64 count = *unsure_count;
  if (i64(blockIdx.x) * TILE >= count) return;
  const Scan scan{row_codes, point_codes, point_terms, int(pitch), int(tiles), int(kept)};
  const bool real = thread_index() < count;
  const i64 slot = min(thread_index(), count - 1), my_index = unsure[slot];
  block.index[threadIdx.x] = my_index;
  block.factors[threadIdx.x] = row_factors(row_terms[my_index], real ? limits[slot] : -infinity());
  __syncthreads();  // the block's rows are known

  int my_best = -1;
  Range my_range{};
  for_each_survivor(scan, block, [&](int owner, i64 i, int rival) {
    if (excluding && rival == excluded[i]) return;
    const Row<STORED> row = Rows<STORED>{stored, scales, d}[i];
    const int best = __shfl_sync(ALL_LANES, my_best, owner);
    const Range held{__shfl_sync(ALL_LANES, my_range.low, owner), __shfl_sync(ALL_LANES, my_range.high, owner)};
    const Range range = distance_range(row, zoom, zoomed + rival * d, float(origin_length) + row_terms[i].length, d);
    bool nearer = best < 0 || range.high < held.low;
    if (!nearer && !(range.low > held.high)) {
      const double to_rival = exact_distance(row, points + rival * d, d), to_best = exact_distance(row, points + best * d, d);
      nearer = to_rival < to_best || (to_rival == to_best && rival < best);
    }
    if (nearer && lane_index() == owner) my_best = rival, my_range = range;
  }, [](int) {});
  if (real) labels[my_index] = my_best;
}
