// One pair's running distance, for the formula that FORMULA names (Formula in protocol.py).
#include "rows.cuh"

enum Formula { EUCLIDEAN, SQEUCLIDEAN, HALF_SQEUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, HAMMING, JACCARD };

// By bits, because a float comparison would take subnormal numbers for zero.
INLINE bool differ(float a, float b) {
  const unsigned x = __float_as_uint(a), y = __float_as_uint(b);
  return x != y && (x | y) << 1 != 0;
}
INLINE bool differ(double a, double b) { return a != b; }

INLINE float power(float x, float p) { return powf(x, p); }
INLINE double power(double x, double p) { return pow(x, p); }
INLINE float add_square(float x, float sum) { return fmaf(x, x, sum); }
INLINE double add_square(double x, double sum) { return fma(x, x, sum); }
INLINE float magnitude(float x) { return fabsf(x); }
INLINE double magnitude(double x) { return fabs(x); }

template <class Real> struct Distance {
  Real sum = 0;
  Real extra = 0;  // Jaccard's denominator; for the other sums, what rounding has lost

  INLINE void add(Real a, Real b, Real p) {
    if constexpr (FORMULA <= HALF_SQEUCLIDEAN) sum = add_square(a - b, sum);
    if constexpr (FORMULA == MANHATTAN) sum += magnitude(a - b);
    if constexpr (FORMULA == CHEBYSHEV) sum = magnitude(a - b) > sum ? magnitude(a - b) : sum;
    if constexpr (FORMULA == MINKOWSKI) sum += power(magnitude(a - b), p);
    if constexpr (FORMULA == HAMMING) sum += differ(a, b);
    if constexpr (FORMULA == JACCARD) {
      const bool in_a = differ(a, Real(0)), in_b = differ(b, Real(0));
      sum += in_a != in_b;
      extra += in_a || in_b;
    }
  }

  // Adds a few columns' worth. Kahan's compensation keeps the error independent of the row's length.
  INLINE void merge(Distance part) {
    if constexpr (FORMULA == CHEBYSHEV) {
      sum = part.sum > sum ? part.sum : sum;
    } else if constexpr (FORMULA == JACCARD) {
      sum += part.sum;
      extra += part.extra;
    } else {
      const Real term = part.sum + extra, total = sum + term;
      extra = term - (total - sum);
      sum = total;
    }
  }

  // Whether the sum is good to 1e-5: not near underflow, not overflowed, and for unit rows in float32,
  // large enough that their rounding (4 * 2^-24 of the distance between them, at most) does not show.
  INLINE bool trustworthy() const {
    if constexpr (FORMULA >= HAMMING) return true;
    const Real least = sizeof(Real) == 8 ? Real(1e-280) : FORMULA == HALF_SQEUCLIDEAN ? Real(0.01) : Real(1e-27);
    return sum >= least && sum < infinity();
  }

  INLINE Real finish(Real p, int d) const {
    if constexpr (FORMULA == EUCLIDEAN) return sizeof(Real) == 8 ? sqrt(double(sum)) : sqrtf(sum);
    if constexpr (FORMULA == HALF_SQEUCLIDEAN) return sum < 4 ? sum / 2 : 2;
    if constexpr (FORMULA == MINKOWSKI) return pow(double(sum), 1 / double(p));
    if constexpr (FORMULA == HAMMING) return sum / d;
    if constexpr (FORMULA == JACCARD) return extra > 0 ? sum / extra : 0;
    return sum;
  }
};

// The distance in float64, by one thread.
template <class A, class B> INLINE double careful_distance(A a, B b, double p, int d) {
  double unit = FORMULA == MINKOWSKI ? 0 : 1;
  if constexpr (FORMULA == MINKOWSKI) {  // measured in the largest gap, no power can overflow
    for (int j = 0; j < d; ++j) unit = fmax(unit, fabs(a[j] - b[j]));
    if (unit == 0) return 0;
  }
  Distance<double> distance;
  for (int j = 0; j < d; ++j) distance.add((a[j] - b[j]) / unit, 0, p);
  return unit * distance.finish(p, d);
}
