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

// Clears the marks of pairs within one group. Where many pairs survive, this costs a thread one round trip
// to memory, whereas matters() would cost one for each pair. A marked row or column is never padding.
template <class Goal> INLINE void strike_groups(const Goal& goal, int top, int first_point, unsigned* marks) {
  unsigned marked_points = 0;
  int marked = 0;
#pragma unroll
  for (int r = 0; r < MY_ROWS; ++r) marked_points |= marks[r], marked += __popc(marks[r]);
  if (marked < MY_ROWS) return;
  int groups[MY_POINTS];
#pragma unroll
  for (int c = 0; c < MY_POINTS; ++c)
    groups[c] = marked_points >> c & 1 ? goal.column_group(first_point + point_of(my_share(), c)) : 0;
#pragma unroll
  for (int r = 0; r < MY_ROWS; ++r) {
    const int own = marks[r] ? goal.row_group(top + my_row(r)) : 0;
#pragma unroll
    for (int c = 0; c < MY_POINTS; ++c) marks[r] &= ~(unsigned(groups[c] == own) << c);
  }
}

// A goal has limit(i), which is negative once nothing can matter to row i; matters(i, j); record(i, j, key);
// row_group(i) and column_group(j), which are equal only for a pair that does not matter; and rate(i, framed), at
// which the columns' discounts count.
template <class Goal> INLINE void answer(Join join, Goal goal) {
  __shared__ BlockRows block;
  // Low rows go first, so that later ones find their columns linked and need one recheck for each cluster.
  const int top = join.first + blockIdx.x * TILE, i = top + threadIdx.x;
  if (join.triangular) join.scan.tiles = top / TILE + 1;

  const auto factors = [&] {  // the limit is finite, so that the columns that pad a tile never pass
    const double limit = i < join.last ? goal.limit(i) : -1;
    const Terms terms = join.row_terms[block.index[threadIdx.x]];
    if (limit < 0) return RowFactors{0, 0, 0, -infinity()};
    const auto framed = [&](double key) { return float(fmin(key * join.zoom * join.zoom, 0x1p120)); };
    return radius_factors(terms, framed(limit), goal.rate(i, framed));
  };
  block.index[threadIdx.x] = join.rows[min(i, join.last - 1)];
  block.factors[threadIdx.x] = factors();
  if (!__syncthreads_or(block.factors[threadIdx.x].limit > -infinity())) return;  // the block's rows are known

  double key = 0;
  i64 column = 0;  // the owners look theirs up together, so that the warp does not wait for each in turn
  for_each_survivor(
      join.scan, block, [&](int first_point, unsigned* marks) { strike_groups(goal, top, first_point, marks); },
      [&](int j) {
        column = join.columns[j];
        return (!join.triangular || j < i) && goal.matters(i, j);
      },
      [&](int owner, i64 row, int) {
        const Row<OTHER> other = join.y[__shfl_sync(ALL_LANES, column, owner)];
        const double distance = exact_distance(join.x[row], other, int(join.x.d));
        if (lane_index() == owner) key = distance;
      },
      [&](int j) {  // the other threads read these factors only between the next tile's barriers
        if (goal.record(i, j, key)) block.factors[threadIdx.x] = factors();
      });
}

struct Entry {
  double rank;
  int name;

  INLINE bool operator<(Entry other) const { return rank < other.rank || (rank == other.rank && name < other.name); }
};

// One row's ranking, as a heap that is stored backwards: the worst entry is last, and ascending order is a heap too.
struct Heap {
  double* keys;
  int* names;
  int size;

  INLINE Entry operator[](int node) const { return {keys[size - 1 - node], names[size - 1 - node]}; }
  INLINE void put(int node, Entry entry) const { keys[size - 1 - node] = entry.rank, names[size - 1 - node] = entry.name; }

  INLINE void replace_worst(Entry entry, int used) const {
    int node = 0;
#pragma unroll 1
    for (int child = 1; child < used; node = child, child = 2 * node + 1) {
      const Entry left = (*this)[child], right = (*this)[min(child + 1, used - 1)], worse = left < right ? right : left;
      if (!(entry < worse)) break;
      child += left < right;
      put(node, worse);
    }
    put(node, entry);
  }

  INLINE void sort() const {
#pragma unroll 1
    for (int used = size - 1; used > 0; --used) {
      const Entry worst = (*this)[0];
      replace_worst((*this)[used], used);
      put(used, worst);
    }
#pragma unroll 1
    for (int node = 0; node < size / 2; ++node) {
      const Entry entry = (*this)[node];
      put(node, (*this)[size - 1 - node]);
      put(size - 1 - node, entry);
    }
  }
};

enum Blend { FLOOR, SUM, SHARE };
constexpr double MOST_SHARE = 0.5;

// Each record() returns whether the row's limit has changed.
struct Nearest {
  const int *row_groups, *column_groups, *names;
  const double *row_biases, *column_biases;
  double* keys;
  int* ranked;
  int k, blend;

  INLINE Heap ranking(i64 i) const { return {keys + i * k, ranked + i * k, k}; }
  INLINE Entry entry(int i, int j, double key) const {
    const double a = row_biases[i], b = column_biases[j];
    return {blend == FLOOR ? fmax(key, fmax(a, b)) : blend == SUM ? key + (a + b) : key / (a + b), names[j]};
  }
  INLINE double limit(int i) const {
    const double worst = ranking(i)[0].rank, widened = worst * (1 + 1e-15);  // for the blend's roundings
    return blend == FLOOR ? worst : blend == SUM ? fmax(widened - row_biases[i], 0.0) : widened * (row_biases[i] + MOST_SHARE);
  }
  template <class Framed> INLINE float rate(int i, Framed framed) const { return blend == SHARE ? framed(ranking(i)[0].rank) : 1; }
  INLINE int row_group(int i) const { return row_groups[i]; }
  INLINE int column_group(int j) const { return column_groups[j]; }
  INLINE bool matters(int i, int j) const { return row_groups[i] != column_groups[j] && entry(i, j, 0) < ranking(i)[0]; }

  INLINE bool record(int i, int j, double key) const {
    const Entry offered = entry(i, j, key);
    if (!(offered < ranking(i)[0])) return false;
    ranking(i).replace_worst(offered, k);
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

struct Unranked {
  template <class Framed> INLINE float rate(int, Framed) const { return 0; }
};

struct Pairs : Unranked {
  double reach;
  Edges edges;

  INLINE double limit(int) const { return edges.overflowed() ? -1 : reach; }
  INLINE int row_group(int) const { return 0; }
  INLINE int column_group(int) const { return 1; }
  INLINE bool matters(int, int) const { return true; }
  INLINE bool record(int i, int j, double key) const { return key <= reach && edges.collect(i, j, key); }
};

struct Links : Unranked {
  double reach;
  Edges edges;
  Forest forest;
  const i64* weights;
  i64* lacking;

  INLINE double limit(int) const { return reach; }
  // One parent means one set, and is the common case among many neighbours.
  INLINE int row_group(int i) const { return forest.parent[i]; }
  INLINE int column_group(int j) const { return forest.parent[j]; }
  INLINE bool matters(int i, int j) const { return forest.find(i) != forest.find(j); }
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
             const int* names, const double* row_biases, const double* column_biases, i64 blend, i64 k) {
  const Nearest goal{row_groups, column_groups, names, row_biases, column_biases, keys, ranked, int(k), int(blend)};
  answer(JOIN, goal);
  if (first + thread_index() < last) goal.ranking(first + thread_index()).sort();
}

KERNEL __launch_bounds__(TILE, 2)
collect_pairs(JOIN_PARAMETERS, double limit, int* ends, double* keys, i64* found, i64 capacity) {
  answer(JOIN, Pairs{{}, limit, {ends, keys, found, capacity}});
}

KERNEL __launch_bounds__(TILE, 2)
count_and_link(JOIN_PARAMETERS, double limit, int* ends, double* keys, i64* found, i64 capacity, int* parent,
               const i64* weights, i64* lacking) {
  answer(JOIN, Links{{}, limit, {ends, keys, found, capacity}, {parent}, weights, lacking});
}
