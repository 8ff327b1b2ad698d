// The membership step of fuzzy c-means (gpuclust/backends/fuzzy.py). Launch: a thread for each row. A tile has a
// line for each centre, so a warp's reads are contiguous.
#include "halves.cuh"

INLINE float raised(float ratio, float power) { return exp2f(power * log2f(ratio)); }
INLINE double raised(double ratio, double power) { return exp2(power * log2(ratio)); }

// One row, whose squared distance to centre c is distance(c).
template <class Real> struct Shares {
  Real power, least, total;

  template <class Distance> INLINE Shares(Distance distance, int k, double m) : power(1 / (m - 1)), least(infinity()), total(0) {
#pragma unroll 8
    for (int c = 0; c < k; ++c) least = distance(c) < least ? distance(c) : least;
#pragma unroll 4
    for (int c = 0; c < k; ++c) total += raised(ratio(distance(c)), power);
  }
  INLINE Real ratio(Real distance) const { return distance > least ? least / distance : 1; }
  INLINE Real membership(Real distance) const { return raised(ratio(distance), power) / total; }
  // The pull on a centre is this times `factor`, and the row's cost is `least * total` times it.
  INLINE Real pull(Real distance) const { return raised(ratio(distance), power + 1); }
  INLINE double factor(double weight, double m) const { return weight * raised(double(total), -m); }
};

// Writes the (n, k) memberships, from (k, n) squared distances.
KERNEL memberships(const double* tile, i64 k, i64 n, double m, double* out) {
  const i64 i = thread_index();
  if (i >= n) return;
  const Shares<double> shares([&](int c) { return tile[c * n + i]; }, k, m);
  for (int c = 0; c < k; ++c) out[i * k + c] = shares.membership(tile[c * n + i]);
}

// Turns (k, n) squared distances into pulls, and writes each row's cost.
KERNEL pulls(double* tile, i64 k, i64 n, double m, const double* weights, double* costs) {
  const i64 i = thread_index();
  if (i >= n) return;
  const Shares<double> shares([&](int c) { return tile[c * n + i]; }, k, m);
  const double factor = shares.factor(weights[i], m);
  for (int c = 0; c < k; ++c) tile[c * n + i] = shares.pull(tile[c * n + i]) * factor;
  costs[i] = shares.least * shares.total * factor;
}

// The same from framed dot products, [span][centre][row], with whole spans of threads. The pulls go out in that order
// as halves, times `gain`. `totals` is [span][k + 1][warp]: each centre's pull, then the cost. `squares` are the
// rows' squared lengths from the frame's origin, before its zoom.
KERNEL rough_pulls(const float* dots, i64 k, i64 n, double m, const double* weights, const double* squares,
                   const float* centre_squares, double zoom, double share, double floor, double gain, signed char* codes,
                   float* totals, unsigned char* unsure) {
  const i64 i = thread_index(), span = i / SPAN, real = min(i, n - 1);
  const int place = i % SPAN;
  const float* mine = dots + span * k * SPAN + place;
  const float square = squares[real] * zoom * zoom;
  const auto distance = [&](int c) { return fmaxf(fmaf(-2, mine[i64(c) * SPAN], centre_squares[c]) + square, 0); };
  const Shares<float> shares(distance, k, m);
  const bool left_out = shares.least <= share * (square + shares.least) + floor;
  if (i < n) unsure[i] = left_out;
  const float factor = i < n && !left_out ? shares.factor(weights[real], m) : 0, scale = gain;

  auto* out = (unsigned short*)(codes + span * k * (4 * SPAN) + place / SLICE_NUMBERS * SLICE) + place % SLICE_NUMBERS;
  float* sums = totals + span * (k + 1) * (SPAN / 32) + place / 32;
#pragma unroll 4
  for (i64 c = 0; c < k; ++c) {
    const float pull = shares.pull(distance(c)) * factor, sum = warp_sum(pull);
    const Halves parts = halves_of(pull * scale);
    out[c * (2 * SPAN)] = parts.high;
    out[c * (2 * SPAN) + SLICE_NUMBERS] = parts.low;
    if (lane_index() == 0) sums[c * (SPAN / 32)] = sum;
  }
  const float cost = warp_sum(shares.least * shares.total * factor);
  if (lane_index() == 0) sums[k * (SPAN / 32)] = cost;
}

// Adds the (spans, width) parts to the float64 totals. Launch: a thread for each total.
KERNEL add_spans(const float* parts, i64 spans, i64 width, double* totals) {
  const i64 t = thread_index();
  if (t >= width) return;
  double sum = 0;
#pragma unroll 8
  for (i64 span = 0; span < spans; ++span) sum += to_double(parts[span * width + t]);
  totals[t] += sum;
}
