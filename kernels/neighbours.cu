// Neighbourhood queries (gpuclust/backends/queries.py) between some rows of x and some rows of y, the columns.
// The int8 screen discards the pairs beyond a row's limit. The row's own thread then drops those that
// cannot matter, its warp measures the rest exactly, and the thread records them.
// Defines: STORED and OTHER (x's and y's types).
// Launch: a block for each 128 of the positions from `first` to `last` (see tiles.cuh). If `triangular`,
// a row meets only the columns before it, and `first` is a multiple of 128.
#include "forest.cuh"
#include "tiles.cuh"

#define JOIN_PARAMETERS                                                                                         \
  const signed char *row_codes, const Terms *row_terms, const STORED *x_stored, const double *x_scales,        \
  const i64 *rows, i64 first, i64 last, const signed char *column_codes, const Terms *column_terms,            \
  const OTHER *y_stored, const double *y_scales, const i64 *columns, i64 tiles, i64 d, i64 pitch, i64 kept,    \
  double zoom, i64 triangular
#define JOIN                                                                                                    \
  Join{{row_codes, column_codes, column_terms, int(pitch), int(tiles), int(kept)}, row_terms,                  \
       {x_stored, x_scales, d}, {y_stored, y_scales, d}, rows, columns, int(first), int(last), zoom, triangular != 0}

struct Join {
  Scan scan;
  const Terms* row_terms;
  Rows<STORED> x;
  Rows<OTHER> y;
  const i64 *rows, *columns;
  int first, last;
  double zoom;
  bool triangular;
};

// A goal has limit(i), which is negative once nothing can matter to row i; matters(i, j); and record(i, j, key).
template <class Goal> INLINE void answer(Join join, Goal goal) {
  __shared__ BlockRows block;
  const int top = join.first + (gridDim.x - 1 - blockIdx.x) * TILE;  // the longest scans start first
  const int i = top + threadIdx.x;
  if (join.triangular) join.scan.tiles = top / TILE + 1;

  const auto screen_limit = [&] {  // finite, so that the columns that pad a tile never pass
    const double limit = i < join.last ? goal.limit(i) : -1;
    const Terms terms = join.row_terms[block.index[threadIdx.x]];
    return limit < 0 ? -infinity() : score_limit(fmin(limit * join.zoom * join.zoom, 0x1p120), terms);
  };
  block.index[threadIdx.x] = join.rows[min(i, join.last - 1)];
  const float limit = screen_limit();
  block.factors[threadIdx.x] = row_factors(join.row_terms[block.index[threadIdx.x]], limit);
  if (!__syncthreads_or(limit > -infinity())) return;  // the block's rows are known

  double key = 0;
  for_each_survivor(
      join.scan, block, [&](int j) { return (!join.triangular || j < i) && goal.matters(i, j); },
      [&](int owner, i64 row, int j) {
        const double distance = exact_distance(join.x[row], join.y[join.columns[j]], int(join.x.d));
        if (lane_index() == owner) key = distance;
      },
      [&](int j) {  // the other threads read this limit only between the next tile's barriers
        if (goal.record(i, j, key)) block.factors[threadIdx.x].limit = screen_limit();
      });
}

// Each record() returns whether the row's limit has changed.
struct Nearest {
  const int *row_groups, *column_groups, *names;
  const double *row_floors, *column_floors;
  double* keys;
  int* ranked;
  int k;

  INLINE i64 end(int i) const { return i64(i) * k + k - 1; }
  INLINE double limit(int i) const { return keys[end(i)]; }
  INLINE double floor(int i, int j) const { return fmax(row_floors[i], column_floors[j]); }
  INLINE bool before(double rank, int j, i64 place) const {
    return rank < keys[place] || (rank == keys[place] && names[j] < ranked[place]);
  }
  INLINE bool matters(int i, int j) const { return row_groups[i] != column_groups[j] && before(floor(i, j), j, end(i)); }

  INLINE bool record(int i, int j, double key) const {
    const double rank = fmax(key, floor(i, j));
    i64 place = end(i);
    if (!before(rank, j, place)) return false;
#pragma unroll 1
    for (; place > i64(i) * k && before(rank, j, place - 1); --place) keys[place] = keys[place - 1], ranked[place] = ranked[place - 1];
    keys[place] = rank, ranked[place] = names[j];
    return true;
  }
};

struct Edges {
  int* ends;
  double* keys;
  i64* found;
  i64 capacity;

  INLINE bool overflowed() const { return *(volatile i64*)found > capacity; }

  // Returns whether the edge was lost.
  INLINE bool collect(int i, int j, double key) const {
    if (overflowed()) return true;
    const i64 slot = atomicAdd((u64*)found, u64(1));
    if (slot < capacity) ends[2 * slot] = i, ends[2 * slot + 1] = j, keys[slot] = key;
    return slot >= capacity;
  }
};

struct Pairs {
  double reach;
  Edges edges;

  INLINE double limit(int) const { return edges.overflowed() ? -1 : reach; }
  INLINE bool matters(int, int) const { return true; }
  INLINE bool record(int i, int j, double key) const { return key <= reach && edges.collect(i, j, key); }
};

struct Links {
  double reach;
  Edges edges;
  Forest forest;
  const i64* weights;
  i64* lacking;

  INLINE double limit(int) const { return reach; }
  INLINE bool matters(int i, int j) const {  // one parent means one set, and is the common case among many neighbours
    return forest.parent[i] != forest.parent[j] && forest.find(i) != forest.find(j);
  }
  // Returns whether row i is now core.
  INLINE bool pay(int i, i64 weight) const {
    return *(volatile i64*)(lacking + i) <= 0 || i64(atomicAdd((u64*)lacking + i, u64(-weight))) <= weight;
  }
  INLINE bool record(int i, int j, double key) const {
    if (key > reach) return false;
    const bool row_is_core = pay(i, weights[j]), column_is_core = pay(j, weights[i]);
    if (row_is_core && column_is_core) forest.unite(i, j);
    else edges.collect(i, j, key);
    return false;
  }
};

KERNEL __launch_bounds__(TILE, 2)
rank_nearest(JOIN_PARAMETERS, const int* row_groups, const int* column_groups, double* keys, int* ranked,
             const int* names, const double* row_floors, const double* column_floors, i64 k) {
  answer(JOIN, Nearest{row_groups, column_groups, names, row_floors, column_floors, keys, ranked, int(k)});
}

KERNEL __launch_bounds__(TILE, 2)
collect_pairs(JOIN_PARAMETERS, double limit, int* ends, double* keys, i64* found, i64 capacity) {
  answer(JOIN, Pairs{limit, {ends, keys, found, capacity}});
}

KERNEL __launch_bounds__(TILE, 2)
count_and_link(JOIN_PARAMETERS, double limit, int* ends, double* keys, i64* found, i64 capacity, int* parent,
               const i64* weights, i64* lacking) {
  answer(JOIN, Links{limit, {ends, keys, found, capacity}, {parent}, weights, lacking});
}
