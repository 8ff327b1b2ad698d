// The int8 screen's bound for pairs within a radius R, which is tighter than bound.cuh's when R is short.
//
// With y', c' and e as there, the triangle inequality gives |y' - c'| <= R + e_y + e_c. Squared and sorted,
//
//     (|c'|^2 - e_c^2) - 2 y'.c' - 2 (R + e_y) e_c  <=  R^2 + 2 R e_y - (|y'|^2 - e_y^2).
//
// The left side has the form of `score_floor`, so the same loop computes it from other terms: `square` is at
// most |c'|^2 - e_c^2. With L = |c| + e_c, which is at least |c'|, that loop's five roundings cost under
// 6u (L_c^2 + L_y^2 + (R + e_y) e_c + R^2), and each part is taken off its own term at 16u. The `length` term
// is left free for a column's discount (see gpuclust/backends/queries.py), which lowers R^2.
#include "bound.cuh"

constexpr double SLACK = 16 * double(ROUNDOFF);

INLINE Terms radius_terms(Terms plain, int squared_codes) {
  const double step = plain.step, error = plain.error, length = plain.length + error;
  const double square = step * step * squared_codes - error * error - SLACK * length * length;
  return {plain.step, 0, plain.error, float(square)};
}

// The slack on R covers its own roundings, and that of the exact distance.
INLINE RowFactors radius_factors(Terms y, float squared_radius, float rate) {
  const float slack = float(SLACK), radius = sqrtf(squared_radius) * (1 + slack) + UNDERFLOW;
  const float limit = radius * (radius + 2 * y.error) * (1 + slack) - y.square;
  return {-2 * y.step, rate, -2 * (radius + y.error) * (1 + slack), limit};
}
