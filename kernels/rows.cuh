// Stored rows and the exact distance, as gpuclust/backends/protocol.py defines them.
// Every file is compiled with --fmad=false, so products and sums round as they do on the CPU, and with
// STORED set to the type of the rows' numbers. Scalar arguments are all i64 or double, as CuPy sends them.
#include "ptx.cuh"

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void

using i64 = long long;
using u64 = unsigned long long;
using Int8 = signed char;
using UInt8 = unsigned char;

constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int SHORT_ROW = 16;

struct Half { unsigned short bits; };
struct BFloat { unsigned short bits; };

INLINE float to_float(Half x) { return ptx::half_to_float(x.bits); }
INLINE float to_float(BFloat x) { return __uint_as_float(unsigned(x.bits) << 16); }
template <class T> INLINE float to_float(T x) { return float(x); }

INLINE double to_double(double x) { return x; }
template <class T> INLINE double to_double(T x) { return ptx::float_to_double(to_float(x)); }

INLINE float infinity() { return __uint_as_float(0x7f800000u); }

template <class T> struct Row {
  const T* stored;
  double scale;
  INLINE double operator[](i64 j) const { return to_double(stored[j]) * scale; }
};

template <class T> struct Rows {
  const T* stored;
  const double* scales;
  i64 d;
  INLINE Row<T> operator[](i64 i) const { return {stored + i * d, scales[i]}; }
};

INLINE int lane_index() { return threadIdx.x & 31; }
INLINE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE i64 warp_index() { return thread_index() >> 5; }

// Every lane gets the same total, folded in halves.
template <class T> INLINE T warp_sum(T x) {
#pragma unroll
  for (int half = 16; half > 0; half /= 2) x += __shfl_xor_sync(ALL_LANES, x, half);
  return x;
}

template <class T> INLINE T warp_max(T x) {
#pragma unroll
  for (int half = 16; half > 0; half /= 2) {
    const T other = __shfl_xor_sync(ALL_LANES, x, half);
    x = other > x ? other : x;
  }
  return x;
}

struct Origin {
  INLINE double operator[](i64) const { return 0; }
};

// Calls use(j, read(j)) for this lane's columns, j % 32 == lane, in order. A warp that works on one row mostly
// waits for memory, so a batch of reads goes out before any is used: 384 columns cost one round trip, not 12.
template <int BATCH = 12, class Read, class Use> INLINE void for_my_columns(int d, Read read, Use use, int done = 0) {
#pragma unroll 1
  for (; done + (BATCH > 1 ? 32 * BATCH - 1 : lane_index()) < d; done += 32 * BATCH) {
    const i64 first = done + lane_index();  // in 64 bits, the batch shares one address
    decltype(read(0)) values[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; ++b) values[b] = read(first + 32 * b);
#pragma unroll
    for (int b = 0; b < BATCH; ++b) use(first + 32 * b, values[b]);
  }
  if constexpr (BATCH > 1) for_my_columns<BATCH / 3>(d, read, use, done);
}

// Called by a whole warp. Every lane gets the result.
template <class A, class B> INLINE double exact_distance(A a, B b, int d) {
  double sum = 0;
  const auto gap_at = [&](i64 j) { return a[j] - b[j]; };
  const auto add = [&](i64, double gap) { sum += gap * gap; };
  if (d > SHORT_ROW) return for_my_columns(d, gap_at, add), warp_sum(sum);
#pragma unroll 1
  for (int j = 0; j < d; ++j) add(j, gap_at(j));
  return sum;
}
