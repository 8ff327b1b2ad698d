// Where the int8 codes lie. A vector's codes are padded with zeros to `pitch`, a whole number of slices.
// Rows are row-major, so that a scan can gather any of them. Points are in the order that a scan
// reads them, [tile][slice][point][code], so that each step copies one contiguous slot.
#include "radius.cuh"

constexpr int TILE = 128, SLICE = 64, SLOT_BYTES = TILE * SLICE;

struct Codes {
  signed char* first;
  int slice_stride;
  INLINE signed char& operator[](unsigned j) const { return first[i64(j / SLICE) * slice_stride + j % SLICE]; }
};

INLINE Codes codes_of_row(signed char* all, i64 i, i64 pitch) { return {all + i * pitch, SLICE}; }

INLINE Codes codes_of_point(signed char* all, i64 c, i64 pitch) {
  return {all + c / TILE * TILE * pitch + c % TILE * SLICE, SLOT_BYTES};
}
