// The attention scores. They come in two families, each with its own loops.
#pragma once

#include "mixed/activations.h"
#include "mixed/call.h"

namespace GNAS_ISA::mixed {

// Scalar scores need only left = a_src · z and right = a_dst · z for each node. With one term the
// score is f(left_u + right_v); with two, f(left_v + right_u) is added.
template <int Terms>
struct Gat {
  static constexpr int kTerms = Terms;
  static constexpr bool kReadsTarget = true;
  GNAS_INLINE static Sloped f(V x) { return leaky_relu(x, .2f); }
};

struct Linear {
  static constexpr int kTerms = 1;
  static constexpr bool kReadsTarget = false;
  GNAS_INLINE static Sloped f(V x) {
    V y = tanh(x);
    return {y, 1.f - y * y};
  }
};

// Channel scores sum f(p, q) over the channels, with p = a_src ⊙ z_u and q = a_dst ⊙ z_v, and
// times a_out if kWeighted.
struct Term {
  V value, by_p, by_q;
};

struct Cos {
  static constexpr bool kWeighted = false;
  GNAS_INLINE static Term f(V p, V q) { return {p * q, q, p}; }
};

struct GeneLinear {
  static constexpr bool kWeighted = true;
  GNAS_INLINE static Term f(V p, V q) {
    V y = tanh(p + q), slope = 1.f - y * y;
    return {y, slope, slope};
  }
};

// Calls scalar(score) or channel(score), or neither for a coefficient without a softmax.
template <class Scalar, class Channel>
GNAS_INLINE void with_score(int coefficient, Scalar scalar, Channel channel) {
  switch (coefficient) {
    case kGat: return scalar(Gat<1>{});
    case kSymGat: return scalar(Gat<2>{});
    case kLinear: return scalar(Linear{});
    case kCos: return channel(Cos{});
    case kGeneLinear: return channel(GeneLinear{});
  }
}

inline bool has_softmax(const Unit& unit) { return unit.coefficient > kGcn; }

// How many terms a scalar score has; 0 for other coefficients.
inline int scalar_terms(const Unit& unit) {
  int terms = 0;
  with_score(unit.coefficient, [&](auto score) { terms = score.kTerms; }, [](auto) {});
  return terms;
}

}  // namespace GNAS_ISA::mixed
