// row.h's Pack on vectors. Heads are interleaved: lane i belongs to head i % Heads. A dot product
// then ends in a few shuffles, which also leave its result in the lanes where it is needed.
#pragma once

#include "common/loops.h"
#include "common/maths.h"

namespace GNAS_ISA::attention {

// Count is Fixed<N>, whose sums stay in registers, or int.
template <int Heads, class Count>
struct VectorPack {
  using Value = V;
  static constexpr int kHeads = Heads, kStep = L;
  Count vectors;

  GNAS_INLINE static V load(const float* p) { return GNAS_ISA::load(p); }
  GNAS_INLINE static V fold(V x) { return GNAS_ISA::fold<Heads>(x); }
  GNAS_INLINE static V exp2(V x) { return GNAS_ISA::exp2(x); }
  GNAS_INLINE static V larger(V x, V y) { return at_least(x, y); }

  GNAS_INLINE static V heads(const float* p) {
    if constexpr (Heads == 2) {  // one 64-bit broadcast, which compilers miss in the general form
      using Pairs = uint64_t __attribute__((vector_size(4 * L)));
      uint64_t pair;
      std::memcpy(&pair, p, 8);
      return V(Pairs{} + pair);
    }
#if defined(__AVX2__) && GNAS_LANES == 8
    if constexpr (Heads == 4) return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(p));
#endif
    return generate([&](int i) GNAS_LAMBDA { return p[i % Heads]; });
  }

  GNAS_INLINE static void store_heads(float* p, V x) {
    for (int i = 0; i < Heads; ++i) p[i] = x[i];
  }

  // f(sums), which start from `row` and go back there.
  template <class F>
  GNAS_INLINE void adding_to(float* row, F f) const {
    if constexpr (std::is_same_v<Count, int>) {
      V* sums = reinterpret_cast<V*>(row);
      f(sums);
    } else {
      V sums[Count::value];
      for (int j = 0; j < vectors; ++j) sums[j] = load(row + j * L);
      f(sums);
      for (int j = 0; j < vectors; ++j) store(row + j * L, sums[j]);
    }
  }
};

// How the heads are dealt into packs.
struct Packing {
  int64_t heads;  // per pack
  int64_t width;  // floats per pack
  int64_t count;

  // The narrowest, and among those the one with the fewest packs.
  Packing(int64_t all_heads, int64_t head_width)
      : heads(1), width(padded(head_width)), count(all_heads) {
    for (int64_t more = 2; more <= L; more *= 2) {
      const int64_t wider = padded(more * head_width), fewer = divide_up(all_heads, more);
      if (wider * fewer <= width * count && fewer < count)
        heads = more, width = wider, count = fewer;
    }
  }

  int64_t column(int64_t head, int64_t component) const {
    return head / heads * width + component * heads + head % heads;
  }

  // Calls f(pack).
  template <int Heads = 1, class F>
  GNAS_INLINE void with_pack(F f) const {
    if (heads == Heads) {
      with_vectors(width, [&](auto n) { f(VectorPack<Heads, decltype(n)>{n}); });
    } else if constexpr (Heads < L) {
      with_pack<2 * Heads>(f);
    }
  }
};

}  // namespace GNAS_ISA::attention
