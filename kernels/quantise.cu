// Frames rows and points, and rounds each to int8 with its own step (see bound.cuh).
// With `for_radius`, the terms are those of radius.cuh.
// codes.cuh gives the layout. Launch: a warp for each vector.
#include "codes.cuh"

template <class V>
INLINE void quantise(V vector, int d, const double* origin, double zoom, int pitch, bool for_radius, Codes codes,
                     Terms* terms) {
  const auto framed = [&](i64 j) { return float((vector[j] - origin[j]) * zoom); };
  float largest = 0;
  for_my_columns(d, framed, [&](i64, float y) { largest = fmaxf(largest, fabsf(y)); });
  largest = warp_max(largest);

  const float levels = fminf(127, floorf(sqrtf(2.1e9f / d)));  // d products of two codes must fit int32
  const float step = largest / levels, inverse = largest > UNDERFLOW ? levels / largest : 0;
  float square = 0, error_square = 0;
  int squared_codes = 0;
  for_my_columns(d, framed, [&](i64 j, float y) {
    const float code = rintf(y * inverse), error = fmaf(-step, code, y);
    codes[j] = (signed char)code;
    squared_codes += int(code) * int(code);
    square = fmaf(y, y, square);
    error_square = fmaf(error, error, error_square);
  });
  for (int j = d + lane_index(); j < pitch; j += 32) codes[j] = 0;
  const Terms plain = widened_terms(step, warp_sum(square), warp_sum(error_square), d);
  if (for_radius) squared_codes = warp_sum(squared_codes);
  if (lane_index() == 0) *terms = for_radius ? radius_terms(plain, squared_codes) : plain;
}

KERNEL quantise_rows(const STORED* stored, const double* scales, i64 n, i64 d, const double* origin, double zoom,
                     i64 pitch, i64 for_radius, signed char* codes, Terms* terms) {
  const i64 i = warp_index();
  const Codes mine = codes_of_row(codes, i, pitch);
  if (i < n) quantise(Rows<STORED>{stored, scales, d}[i], d, origin, zoom, pitch, for_radius != 0, mine, terms + i);
}

// A point that only fills a tile, and never wins.
INLINE void pad(int pitch, Codes codes, Terms* terms) {
  for (int j = lane_index(); j < pitch; j += 32) codes[j] = 0;
  if (lane_index() == 0) *terms = {0, 0, 0, infinity()};
}

// The rows `members`, laid out as points for a radius, and padded to `padded`.
KERNEL quantise_columns(const STORED* stored, const double* scales, const i64* members, const float* discounts, i64 k,
                        i64 padded, i64 d, const double* origin, double zoom, i64 pitch, signed char* codes,
                        Terms* terms) {
  const i64 c = warp_index();
  const Codes mine = codes_of_point(codes, c, pitch);
  if (c < k) quantise(Rows<STORED>{stored, scales, d}[members[c]], d, origin, zoom, pitch, true, mine, terms + c);
  else if (c < padded) pad(pitch, mine, terms + c);
  if (c < k && lane_index() == 0) terms[c].length = discounts[c];
}

// Also pads the points to `padded`, and writes points * zoom in float32.
KERNEL quantise_points(const double* points, i64 k, i64 padded, i64 d, const double* origin, double zoom, i64 pitch,
                       signed char* codes, Terms* terms, float* zoomed) {
  const i64 c = warp_index();
  if (c < k) {
    quantise(points + c * d, d, origin, zoom, pitch, false, codes_of_point(codes, c, pitch), terms + c);
    for (int j = lane_index(); j < d; j += 32) zoomed[c * d + j] = float(points[c * d + j] * zoom);
  } else if (c < padded) {
    pad(pitch, codes_of_point(codes, c, pitch), terms + c);
  }
}
