// One vector type for every instruction set, on the compiler's vector extensions.
// The build compiles all of csrc/ once per set, with its own GNAS_LANES and GNAS_ISA.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define GNAS_INLINE inline __attribute__((always_inline))
#define GNAS_LAMBDA __attribute__((always_inline))
#define GNAS_UNROLL _Pragma("GCC unroll 16")
// A hot loop keeps the registers, and a line in the profile, to itself.
#define GNAS_STAGE __attribute__((noinline))

namespace GNAS_ISA {

constexpr int L = GNAS_LANES;
using V = float __attribute__((vector_size(4 * L)));
using VInt = int32_t __attribute__((vector_size(4 * L)));
using VWord = uint32_t __attribute__((vector_size(4 * L)));

// Unlike memcpy, these types tell the compiler that storing floats leaves indices alone.
typedef float UnalignedV __attribute__((vector_size(4 * L), aligned(4)));
typedef int32_t UnalignedVInt __attribute__((vector_size(4 * L), aligned(4)));

template <int N>
using Fixed = std::integral_constant<int, N>;

constexpr int64_t divide_up(int64_t n, int64_t by) { return (n + by - 1) / by; }
constexpr int64_t padded(int64_t n) { return divide_up(n, L) * L; }

GNAS_INLINE V splat(float x) { return x - V{}; }
GNAS_INLINE V load(const float* p) { return *reinterpret_cast<const UnalignedV*>(p); }
GNAS_INLINE VInt load(const int32_t* p) { return *reinterpret_cast<const UnalignedVInt*>(p); }
GNAS_INLINE void store(float* p, V x) { *reinterpret_cast<UnalignedV*>(p) = x; }
GNAS_INLINE void store(int32_t* p, VInt x) { *reinterpret_cast<UnalignedVInt*>(p) = x; }
GNAS_INLINE void add_to(float* p, V x) { store(p, load(p) + x); }

// The vector whose lane i is f(i).
template <class Vector = V, class F>
GNAS_INLINE Vector generate(F f) {
  return [&]<int... I>(std::integer_sequence<int, I...>)
             GNAS_LAMBDA { return Vector{f(I)...}; }(std::make_integer_sequence<int, L>{});
}

// Lane i of the result is lane Pick(i) of a followed by b.
template <auto Pick>
GNAS_INLINE V shuffle(V a, V b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) GNAS_LAMBDA {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, Pick(I)...);
#else
    return __builtin_shuffle(a, b, VInt{Pick(I)...});
#endif
  }(std::make_integer_sequence<int, L>{});
}

// The first `count` floats at p, and zeros; `count` may exceed L.
GNAS_INLINE V load_first(const float* p, int64_t count) {
  if (count >= L) [[likely]]
    return load(p);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), p);
#elif defined(__AVX2__) && GNAS_LANES == 8
  return _mm256_maskload_ps(p, __m256i(VInt{0, 1, 2, 3, 4, 5, 6, 7} < int(count)));
#else
  return generate([&](int i) GNAS_LAMBDA { return i < count ? p[i] : 0.f; });
#endif
}

GNAS_INLINE void store_first(float* p, V x, int64_t count) {
  if (count >= L) [[likely]]
    return store(p, x);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(p, __mmask16((1u << count) - 1), x);
#else  // AVX2's masked store is slow on AMD processors
  float lanes[L];
  store(lanes, x);
  const float* from = lanes;
  GNAS_UNROLL for (int piece = L / 2; piece; piece /= 2) {
    if (!(count & piece)) continue;
    GNAS_UNROLL for (int i = 0; i < piece; ++i) p[i] = from[i];
    p += piece, from += piece;
  }
#endif
}

// These return x where it is NaN. x86 has an instruction for each, which GCC does not always find.
GNAS_INLINE V at_least(V x, V low) {
#if defined(__AVX512F__)
  return _mm512_max_ps(low, x);
#elif defined(__AVX2__) && GNAS_LANES == 8
  return _mm256_max_ps(low, x);
#else
  return low > x ? low : x;
#endif
}

GNAS_INLINE V at_most(V x, V high) {
#if defined(__AVX512F__)
  return _mm512_min_ps(high, x);
#elif defined(__AVX2__) && GNAS_LANES == 8
  return _mm256_min_ps(high, x);
#else
  return high < x ? high : x;
#endif
}

GNAS_INLINE V magnitude(V x) { return V(VInt(x) & 0x7fffffff); }
GNAS_INLINE V only(VInt mask, V x) { return V(mask & VInt(x)); }

GNAS_INLINE bool all(VInt mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask)) == 0xffff;
#elif defined(__AVX2__) && GNAS_LANES == 8
  return _mm256_movemask_ps(V(mask)) == 0xff;
#else
  int32_t every = -1;
  for (int i = 0; i < L; ++i) every &= mask[i];
  return every;
#endif
}

template <int Distance>
constexpr int across(int i) {
  return i ^ Distance;
}

// Every lane gets the sum of the lanes that are a multiple of Period away from it.
template <int Period>
GNAS_INLINE V fold(V x) {
  if constexpr (Period >= L) {
    return x;
  } else {
    return fold<2 * Period>(x + shuffle<across<Period>>(x, x));
  }
}

GNAS_INLINE float sum(V x) { return fold<1>(x)[0]; }

template <int Odd>
constexpr int pair_member(int i) {
  return (i & ~3) + (i & 1) * 2 + Odd + (i & 2 ? L : 0);
}

template <int Distance, int Swapped>
constexpr int half_member(int i) {
  return (Swapped ? i ^ Distance : i) + (i & Distance ? L : 0);
}

// One step of `fold` for two vectors at once: the lanes with bit Distance set take b's sums.
template <int Distance>
GNAS_INLINE V fold_pair(V a, V b) {
  return shuffle<half_member<Distance, 0>>(a, b) + shuffle<half_member<Distance, 1>>(a, b);
}

// Lane i gets the sum of f(i), at three instructions each instead of a whole `sum`.
template <int Count = L, class F>
GNAS_INLINE V sums(F f, int first = 0) {
  if constexpr (Count == 1) {
    return f(first);
  } else {
    V a = sums<Count / 2>(f, first), b = sums<Count / 2>(f, first + Count / 2);
    if constexpr (Count <= 4) {
      return shuffle<pair_member<0>>(a, b) + shuffle<pair_member<1>>(a, b);
    } else {
      return fold_pair<Count / 2>(a, b);
    }
  }
}

}  // namespace GNAS_ISA
