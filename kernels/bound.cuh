// The int8 screen's error bound.
//
// A row y and a point c, in the frame, are each rounded to integer codes times their own step: y' and
// c'. Then y.c - y'.c' = (y - y').c + y'.(c - c'), so with e for the length of a rounding error,
//
//     |y.c - y'.c'| <= e_y |c| + (|y| + e_y) e_c = E.
//
// A pair's *score* is |c|^2 - 2 y.c: its squared distance less |y|^2. The tensor cores give the codes'
// dot product exactly, so the score is within 2E of |c|^2 - 2 y'.c' on any card.
//
// Float32 rounding is paid for by widening the terms. With u = 2^-24, a sum of squares is off by under
// `sum_error` of itself. Framing, and the five roundings in `score_floor`, cost under 64u |y| |c| in E
// (as e <= the length, no partial result exceeds |c|^2 + 14 |y| |c|). UNDERFLOW covers what flushes to zero.
#include "rows.cuh"

constexpr float ROUNDOFF = 0x1p-24f, UNDERFLOW = 0x1p-50f;

struct __align__(16) Terms {
  float step;    // one code's worth
  float length;  // at least the vector's length
  float error;   // at least e
  float square;  // at most the squared length; infinity for a point that only pads a tile
};

// A row's terms, as the inner loop wants them.
struct __align__(16) RowFactors {
  float of_product, of_length, of_error;
  float limit;  // for scans that have one: a point with a higher score does not matter
};

INLINE float sum_error(int d) { return (d / 32 + 32) * 2 * ROUNDOFF; }

INLINE Terms widened_terms(float step, float square, float error_square, int d) {
  const float length = sqrtf(square) * (1 + sum_error(d)) + UNDERFLOW;
  const float error = sqrtf(error_square) * (1 + sum_error(d)) + 64 * ROUNDOFF * length + UNDERFLOW;
  return {step, length, error, square * (1 - sum_error(d))};
}

INLINE RowFactors row_factors(Terms y, float limit) {
  return {-2 * y.step, -2 * y.error, -2 * (y.length + y.error), limit};
}

INLINE float score_floor(RowFactors y, Terms c, int dot) {
  return fmaf(y.of_product, c.step * float(dot), fmaf(y.of_length, c.length, fmaf(y.of_error, c.error, c.square)));
}

// The most that a score with this floor can be. The last term covers the rounding of the exact
// distance itself, which can make a tie of two points that the screen could tell apart.
INLINE float score_ceiling(float floor, Terms y, Terms c, int d) {
  const float spread = 4 * (y.error * c.length + (y.length + y.error) * c.error);
  return floor + spread + sum_error(d) * (3 * c.length * c.length + ROUNDOFF * y.length * y.length);
}

// A score above this puts a point farther from the row than `squared_distance`, in the frame.
INLINE float score_limit(double squared_distance, Terms y) {
  return float(squared_distance * (1 + 16 * ROUNDOFF) - y.square * (1 - 16 * double(ROUNDOFF))) + UNDERFLOW * UNDERFLOW;
}
