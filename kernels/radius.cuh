// The int8 screen's bound for pairs within a radius R, which is tighter than bound.cuh's when R is short.
//
// With y', c' and e as there, the triangle inequality gives |y' - c'| <= R + e_y + e_c. Squared and sorted,
//
//     (|c'|^2 - e_c^2) - 2 y'.c' - 2 (R + e_y) e_c  <=  R^2 + 2 R e_y - (|y'|^2 - e_y^2).
//
// The left side has the form of `score_floor`, so the same loop computes it from other terms: `square` is
// at most |c'|^2 - e_c^2, and `length` is L = |c| + e_c, which is at least |c'|. That loop's five roundings
// cost under 3u (L_c^2 + 2 (R + e_y) e_c) + 6u L_y L_c, and each part is taken off its own term at 16u.
#include "bound.cuh"

constexpr double SLACK = 16 * double(ROUNDOFF);

INLINE Terms radius_terms(Terms plain, int squared_codes) {
  const double step = plain.step, error = plain.error, length = plain.length + error;
  const double square = step * step * squared_codes - error * error - SLACK * length * length;
  return {plain.step, float(length), plain.error, float(square)};
}

// The slack on R covers its own roundings, and that of the exact distance.
INLINE RowFactors radius_factors(Terms y, float squared_radius) {
  const float slack = float(SLACK), radius = sqrtf(squared_radius) * (1 + slack) + UNDERFLOW;
  const float limit = radius * (radius + 2 * y.error) * (1 + slack) - y.square;
  return {-2 * y.step, -slack * y.length, -2 * (radius + y.error) * (1 + slack), limit};
}
