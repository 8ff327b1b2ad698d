// Force-included before a .cu file so that g++ compiles it. Add intrinsics as kernels need them:
// a missing one is a compile error.
#pragma once
#include <cmath>
#include <utility>
#include "runtime.h"
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// Fibers share one OS thread, so this means "static". It also gathers all static shared memory,
// templates' too, in this library's TLS block, where the runtime can find, poison and watch it.
#define __shared__ thread_local
#define threadIdx emu::builtin(0)
#define blockIdx emu::builtin(1)
#define blockDim emu::builtin(2)
#define gridDim emu::builtin(3)
#define __syncthreads() emu::syncthreads(__LINE__)
#define __syncthreads_or(vote) emu::syncthreads_or(__LINE__, vote)
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
#define __popc __builtin_popcount
#define EMU_RAW __attribute__((no_sanitize("thread"), noinline))  // not seen by the access checker

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return (1ull * high << 32 | low) << by % 32 >> 32; }
inline unsigned __brev(unsigned bits) {
  unsigned reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= (bits >> i & 1) << (31 - i);
  return reversed;
}
inline void __syncwarp(unsigned mask = ~0u) { emu::syncwarp(mask); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emu::ballot(mask, vote); }

namespace emu {
inline int lane() { dim3 t = threadIdx, b = blockDim; return ((t.z * b.y + t.y) * b.x + t.x) & 31; }
template <class T> T shuffle_as(unsigned mask, T v, int src) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &v, sizeof v);
  bits = shuffle(mask, bits, src);
  __builtin_memcpy(&v, &bits, sizeof v);
  return v;
}
}  // namespace emu
// Width 32 only.
template <class T> T __shfl_sync(unsigned m, T v, int src) { return emu::shuffle_as(m, v, src & 31); }
template <class T> T __shfl_xor_sync(unsigned m, T v, int x) { return emu::shuffle_as(m, v, (emu::lane() ^ x) & 31); }

// Fibers are never pre-empted, so a plain read-modify-write is atomic.
template <class T> EMU_RAW T atomicAdd(T* p, T v) { emu::atomic_access(p, sizeof v); T o = *p; *p = o + v; return o; }
template <class T> EMU_RAW T atomicMin(T* p, T v) { emu::atomic_access(p, sizeof v); T o = *p; *p = v < o ? v : o; return o; }
template <class T> EMU_RAW T atomicMax(T* p, T v) { emu::atomic_access(p, sizeof v); T o = *p; *p = v > o ? v : o; return o; }
template <class T> EMU_RAW T atomicCAS(T* p, T old, T v) { emu::atomic_access(p, sizeof v); T o = *p; if (o == old) *p = v; return o; }

#define GPUCLUST_PTX_CUH  // disables kernels/ptx.cuh; its CPU twin follows
namespace ptx {
// By way of integers below 2^-126, because the runtime has the processor flush subnormal floats.
inline double float_to_double(float x) {
  const unsigned bits = __float_as_uint(x);
  return bits << 1 >> 24 ? x : (bits & 0x7fffff) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}
inline float double_to_float(double x) {
  return fabs(x) < 0x1p-126 ? __uint_as_float(unsigned(rint(fabs(x) * 0x1p149)) | unsigned(x < 0) << 31) : x;
}
inline float half_to_float(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                          : exponent == 0 ? ldexpf(fraction, -24)
                                          : ldexpf(fraction + 1024, exponent - 25);
  return bits >> 15 ? -magnitude : magnitude;
}
inline unsigned short float_to_half(float x) {
  const float magnitude = fabsf(x);
  const int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);  // a rounding up carries into it
  const int bits = magnitude < 65520 ? (exponent + 14) * 1024 + int(rintf(ldexpf(magnitude, 10 - exponent))) : 0x7c00;
  return bits | (x < 0) << 15;
}
using emu::cp_async16;
using emu::dynamic_smem;
inline void cp_async_commit() { emu::cp_commit(); }
template <int N> void cp_async_wait() { emu::cp_wait(N); }
inline void ldmatrix_x4(unsigned (&r)[4], const void* row) { emu::ldmatrix_x4(r, row); }
inline void mma_s8(int (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { emu::mma_s8(c, a, b0, b1); }
inline void mma_f16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { emu::mma_f16(c, a, b0, b1); }
}  // namespace ptx

// Entry points. The signature ("*i1 *f4 i4 ...") comes from the compiler, not from parsing source.
namespace emu {
template <class T> char* describe(char* s) {
  using V = std::remove_cv_t<std::remove_pointer_t<T>>;
  constexpr bool is_terms = std::is_class_v<V> && sizeof(V) == 16;  // four floats; the other structs are 16-bit floats
  if (std::is_pointer_v<T>) *s++ = '*';
  *s++ = std::is_floating_point_v<V> || is_terms ? 'f' : std::is_signed_v<V> ? 'i' : 'u';
  *s++ = '0' + (is_terms ? 4 : sizeof(V));
  *s++ = ' ';
  return s;
}
template <class... A> void signature(void (*)(A...), char* s) { ((s = describe<A>(s)), ...); *s = 0; }
template <class... A, std::size_t... I>
EMU_RAW void unpack(void (*f)(A...), void** args, std::index_sequence<I...>) { f(*(A*)args[I]...); }
template <class... A> void call(void (*f)(A...), void** args) { unpack(f, args, std::index_sequence_for<A...>{}); }
}  // namespace emu
#define EMU_EXPORT(name)                                                 \
  extern "C" void name##_entry(void** args) { emu::call(name, args); } \
  extern "C" void name##_signature(char* out) { emu::signature(name, out); }
