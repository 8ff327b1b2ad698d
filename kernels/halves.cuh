// A float as the sum of two float16s, which keeps 22 bits and lets tensor cores multiply it.
// A slice (codes.cuh) holds 16 numbers: their high halves, then their low halves. Numbers must be under 2^16.
#include "codes.cuh"

constexpr int SLICE_NUMBERS = SLICE / 4;
constexpr int SPAN = 1024;  // the rows that one block sums over in float32

struct Halves { unsigned short high, low; };

INLINE Halves halves_of(float x) {
  const unsigned short high = ptx::float_to_half(x);
  return {high, ptx::float_to_half(x - ptx::half_to_float(high))};
}
