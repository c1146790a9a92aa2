// Loops in the shapes that the vector units like.
#pragma once

#include "common/vector.h"

namespace GNAS_ISA {

// Up to L consecutive elements of flat arrays. Lanes past the end repeat the last index, load
// zeros and store nothing.
template <bool Whole>
struct Run {
  int64_t first;
  int count;

  GNAS_INLINE int size() const { return Whole ? L : count; }
  GNAS_INLINE int64_t at(int lane) const {
    return first + (Whole ? lane : std::min(lane, count - 1));
  }
  GNAS_INLINE V get(const float* p) const { return load_first(p + first, size()); }
  GNAS_INLINE void put(float* p, V x) const { store_first(p + first, x, size()); }
  GNAS_INLINE VInt get(const int32_t* p) const {
    if constexpr (Whole) return load(p + first);
    return generate<VInt>([&](int lane) GNAS_LAMBDA { return p[at(lane)]; });
  }
  GNAS_INLINE V gather(const float* values, const int32_t* index) const {
    return generate([&](int lane) GNAS_LAMBDA { return values[index[at(lane)]]; });
  }
  // For each element i, the sum of the lanes of f(i).
  template <class F>
  GNAS_INLINE V sum_each(F f) const {
    return sums([&](int lane) GNAS_LAMBDA { return f(at(lane)); });
  }
};

template <class F>
GNAS_INLINE void for_runs(int64_t begin, int64_t end, F f) {
  for (; begin + L <= end; begin += L) f(Run<true>{begin, L});
  if (begin < end) f(Run<false>{begin, int(end - begin)});
}

// Calls f(vectors, first column) for pieces of a padded row that are narrow enough for registers.
template <int Most = 4, class F>
GNAS_INLINE void for_columns(int64_t width, F f) {
  int64_t column = 0;
  for (; column + Most * L <= width; column += Most * L) f(Fixed<Most>{}, column);
  const int64_t rest = (width - column) / L;
  if constexpr (Most > 3) {
    if (rest == 3) f(Fixed<3>{}, column);
  }
  if constexpr (Most > 2) {
    if (rest == 2) f(Fixed<2>{}, column);
  }
  if (rest == 1) f(Fixed<1>{}, column);
}

// Calls f with the number of vectors in a padded row, as a constant where that is common.
template <class F>
GNAS_INLINE void with_vectors(int64_t width, F f) {
  switch (width / L) {
    case 1: return f(Fixed<1>{});
    case 2: return f(Fixed<2>{});
    case 4: return f(Fixed<4>{});
    default: return f(int(width / L));
  }
}

// f(0) + f(L) + ... over a row's vectors.
template <class Count, class F>
GNAS_INLINE V over_row(Count vectors, F f) {
  V total = f(0);
  for (int j = 1; j < vectors; ++j) total += f(j * L);
  return total;
}

// Copies a row of `width` floats into a padded one.
GNAS_INLINE void pad_row(float* to, const float* from, int64_t width) {
  for (int64_t c = 0; c < width; c += L) store(to + c, load_first(from + c, width - c));
}

GNAS_INLINE void unpad_row(float* to, const float* from, int64_t width) {
  for (int64_t c = 0; c < width; c += L) store_first(to + c, load(from + c), width - c);
}

}  // namespace GNAS_ISA
