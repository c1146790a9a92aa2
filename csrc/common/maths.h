// Elementary functions on vectors, good to a few float32 roundings. All pass NaN on.
// Unless a source is named, the coefficients are minimax fits over the stated range.
#pragma once

#include "common/vector.h"

namespace GNAS_ISA {

constexpr float kLog2E = 1.4426950409f;

template <class... Higher>
GNAS_INLINE V polynomial(V x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(lowest);
  } else {
    return polynomial(x, higher...) * x + lowest;
  }
}

// 2^x = scale · (1 + fraction · slope). Exactly 0 below 2^-126.5; saturates at 2^127.
struct Power {
  V scale, fraction, slope;

  GNAS_INLINE explicit Power(V x) {
    constexpr float kRounder = 12582912.f + 127.f;  // leaves round(x) + 127 in the low bits
    x = at_most(at_least(x, splat(-127.f)), splat(127.f));
    V rounded = x + kRounder;
    scale = V(VWord(rounded) << 23);
    fraction = x - (rounded - kRounder);  // in [-1/2, 1/2]
    slope =
        polynomial(fraction, .6931471435f, .2402235128f, .0555050021f, .0096662502f, .0013333548f);
  }
};

GNAS_INLINE V exp2(V x) {
  Power p(x);
  return p.scale * (p.fraction * p.slope + 1.f);
}

GNAS_INLINE V exp(V x) { return exp2(x * kLog2E); }

GNAS_INLINE V expm1(V x) {
  Power p(x * kLog2E);
  return p.scale * (p.fraction * p.slope) + (p.scale - 1.f);
}

// For x in [0, 1].
GNAS_INLINE V log1p(V x) {
  return x * polynomial(x, .9999998059f, -.4999740599f, .3327548526f, -.2449548452f, .1774528393f,
                        -.1076821334f, .0440898224f, -.0085392357f);
}

// Fitted on [-8, 8]; beyond that the ratio grows past 1 and is cut off.
GNAS_INLINE V tanh(V x) {
  V s = at_most(x * x, splat(64.f));
  V above = polynomial(s, 1.f, 1.2930352325e-1f, 2.9558050187e-3f, 1.1475083050e-5f);
  V below =
      polynomial(s, 1.f, 4.6263606523e-1f, 2.3835774581e-2f, 2.3931453724e-4f, 2.4732225552e-7f);
  return at_most(at_least(x * above / below, splat(-1.f)), splat(1.f));
}

GNAS_INLINE V inverse_sqrt(V x) {
  return 1.f / generate([&](int i) GNAS_LAMBDA { return __builtin_sqrtf(x[i]); });
}

// A function's value and derivative. The compiler drops whichever goes unused.
struct Sloped {
  V value, slope;
};

// The exact GELU, with the normal tail of Abramowitz and Stegun, 26.2.17.
GNAS_INLINE Sloped gelu(V x) {
  V density = exp2(x * x * (-.5f * kLog2E) - 1.3257480647f);  // the constant is log2 √(2π)
  V t = 1.f / (magnitude(x) * .2316419f + 1.f);
  V tail = density * t *
           polynomial(t, .319381530f, -.356563782f, 1.781477937f, -1.821255978f, 1.330274429f);
  V below = x > 0.f ? 1.f - tail : tail;
  return {x * below, x * density + below};
}

}  // namespace GNAS_ISA
