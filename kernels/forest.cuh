// Union-find that the whole grid shares. A parent is never above its child, so there are no cycles, and
// a set's root is its lowest member. Reads are volatile because L1 does not see other multiprocessors' writes.
#include "rows.cuh"

struct Forest {
  volatile int* parent;

  INLINE int find(int node) const {
    int above = parent[node];
    while (above != node) {
      const int top = parent[above];
      if (top == above) break;
      parent[node] = top;  // any ancestor will do, so a race here loses nothing
      node = above, above = top;
    }
    return above;
  }

  INLINE void unite(int a, int b) const {
    while ((a = find(a)) != (b = find(b))) {
      const int low = min(a, b), high = max(a, b);
      if (atomicCAS(const_cast<int*>(parent) + high, high, low) == high) return;
    }
  }
};
