// Matrix products to float32's precision on float16 tensor cores, from the halves of halves.cuh.
#include "halves.cuh"
#include "tiles.cuh"

// Frames the rows, and writes vectors of `slices` slices, as [group][slice][vector of the group][code]. Groups
// of TILE are the layout of points, and groups of 1 that of rows. With `columns` zero, each row is a vector.
// Otherwise each span of rows gives that many vectors, one for each column. All padding is zero.
// Launch: a thread for each of the `size` slices of the output.
KERNEL split(const STORED* stored, const double* scales, i64 n, i64 d, const double* origin, double zoom, i64 columns,
             i64 slices, i64 group, i64 size, signed char* codes) {
  const i64 t = thread_index(), vector = t / group / slices * group + t % group;
  if (t >= size) return;
  const int first = t / group % slices * SLICE_NUMBERS;
  const i64 top = columns ? vector / columns * SPAN + first : vector;
  const int left = columns ? vector % columns : first;
  struct __align__(16) { unsigned high[SLICE_NUMBERS / 2], low[SLICE_NUMBERS / 2]; } slice = {};
#pragma unroll
  for (int e = 0; e < SLICE_NUMBERS; ++e) {
    const i64 i = columns ? top + e : top;
    const int j = columns ? left : left + e;
    const Halves parts = halves_of(i < n && j < d ? float((Rows<STORED>{stored, scales, d}[i][j] - origin[j]) * zoom) : 0);
    slice.high[e / 2] |= unsigned(parts.high) << e % 2 * 16;
    slice.low[e / 2] |= unsigned(parts.low) << e % 2 * 16;
  }
  ((decltype(slice)*)codes)[t] = slice;
}

// out[batch][row][point], for `count` rows and tiles * TILE points a batch. The batches' rows are `stride`
// apart, which is zero if they share them. Launch: a block for each 128 rows of each batch (see tiles.cuh).
KERNEL __launch_bounds__(TILE, 2)
multiply(const signed char* row_codes, i64 count, i64 stride, const signed char* point_codes, i64 tiles, i64 pitch,
         float* out) {
  __shared__ BlockRows block;
  __shared__ float* lines[TILE];  // where each row's products go, if anywhere; in registers these would spill
  const int each = (count + TILE - 1) / TILE, batch = blockIdx.x / each;
  const i64 row = blockIdx.x % each * TILE + threadIdx.x, width = tiles * TILE;
  const Scan scan{row_codes, point_codes + batch * width * pitch, nullptr, int(pitch), int(tiles), 0,
                  int(count - blockIdx.x % each * TILE)};
  block.index[threadIdx.x] = batch * stride + min(row, count - 1);
  lines[threadIdx.x] = row < count ? out + (batch * count + row) * width : nullptr;
  __syncthreads();  // the block's rows are known

  struct __align__(8) Pair { float first, second; };
  for_each_tile<float>(scan, block, [&](int first_point, const Products<float>& products) {
#pragma unroll
    for (int r = 0; r < MY_ROWS; ++r) {
      if (!lines[my_row(r)]) continue;
      Pair* line = (Pair*)(lines[my_row(r)] + first_point + point_of(my_share(), 0));
#pragma unroll
      for (int c = 0; c < MY_POINTS / 2; ++c) {
        const float* pair = products[r / 2][c] + r % 2 * 2;
        line[4 * c] = {pair[0], pair[1]};
      }
    }
  });
}
