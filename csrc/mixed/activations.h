// The activations, with PyTorch's constants and its derivatives at the kinks.
#pragma once

#include "common/maths.h"

namespace GNAS_ISA::mixed {

GNAS_INLINE Sloped leaky_relu(V x, float below) {
  V slope = x > 0.f ? splat(1.f) : splat(below);
  return {x * slope, slope};
}

// Calls use(activation), in the order of ACTIVATIONS in candidates.py.
template <class Use>
GNAS_INLINE void with_activation(int code, Use use) {
  switch (code) {
    case 0:  // sigmoid
      return use([](V x) GNAS_LAMBDA {
        V y = 1.f / (exp(-x) + 1.f);
        return Sloped{y, y - y * y};
      });
    case 1:  // tanh
      return use([](V x) GNAS_LAMBDA {
        V y = tanh(x);
        return Sloped{y, 1.f - y * y};
      });
    case 2:  // relu
      return use([](V x) GNAS_LAMBDA { return Sloped{at_least(x, V{}), only(x > 0.f, splat(1))}; });
    case 3:  // leaky_relu
      return use([](V x) GNAS_LAMBDA { return leaky_relu(x, .01f); });
    case 4:  // relu6
      return use([](V x) GNAS_LAMBDA {
        return Sloped{at_most(at_least(x, V{}), splat(6)), only((x > 0.f) & (x < 6.f), splat(1))};
      });
    case 5:  // elu
      return use([](V x) GNAS_LAMBDA {
        V below = at_most(x, V{});
        return Sloped{at_least(x, V{}) + expm1(below), exp(below)};
      });
    case 6:  // linear
      return use([](V x) GNAS_LAMBDA { return Sloped{x, splat(1)}; });
    case 7:  // softplus
      return use([](V x) GNAS_LAMBDA {
        V small = exp(-magnitude(x));
        return Sloped{at_least(x, V{}) + log1p(small),
                      (x > 0.f ? splat(1) : small) / (small + 1.f)};
      });
  }
}

}  // namespace GNAS_ISA::mixed
