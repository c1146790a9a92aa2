// Small matrix products, blocked for registers. Callers say where the left factor's elements lie
// and what becomes of the result, so gathers, biases and scatters need no pass of their own.
#pragma once

#include "common/loops.h"

namespace GNAS_ISA {

// Rows of floats, `stride` apart.
template <class Element>
struct Strided {
  Element* data;
  int64_t stride;

  GNAS_INLINE Element* operator[](int64_t row) const { return data + row * stride; }
  GNAS_INLINE Strided from(int64_t row) const { return {(*this)[row], stride}; }
  GNAS_INLINE Strided shifted(int64_t columns) const { return {data + columns, stride}; }
  operator Strided<const Element>() const { return {data, stride}; }
};

using Rows = Strided<float>;
using ConstRows = Strided<const float>;

// Rows picked by an index.
template <class Element>
struct Picked {
  Strided<Element> rows;
  const int32_t* index;

  GNAS_INLINE Element* operator[](int64_t row) const { return rows[index[row]]; }
};

// Asks the cache for a row that the hardware cannot foresee.
GNAS_INLINE void prefetch(const float* row, int64_t width) {
  asm volatile("");  // or GCC deletes a function that only prefetches
  __builtin_prefetch(row);
  for (int64_t c = 16; c < width; c += 16) __builtin_prefetch(row + c);
}

// Rows of one of the caller's matrices, which are not padded, as `vectors` vectors each.
template <class Count>
struct OuterRows {
  Count vectors;
  Picked<float> rows;
  int64_t channels;

  GNAS_INLINE int64_t rest(int c) const { return c + L < vectors * L ? L : channels - c; }
  GNAS_INLINE V get(int64_t i, int c) const { return load_first(rows[i] + c, rest(c)); }
  GNAS_INLINE void put(int64_t i, int c, V x) const { store_first(rows[i] + c, x, rest(c)); }
  GNAS_INLINE void fetch(int64_t i) const { prefetch(rows[i], vectors * L); }
};

template <int Height, int Vectors, class Left, class Emit>
GNAS_INLINE void multiply_block(int64_t row, int64_t column, int64_t depth, Left left,
                                ConstRows right, Emit emit) {
  if constexpr (requires { emit.to[row]; }) {
    for (int i = 0; depth >= 32 && i < Height; ++i)
      prefetch(emit.to[row + i] + column, Vectors * L);
  }
  V total[Height][Vectors] = {};
  int64_t k = 0;
  do {
    V b[Vectors];
    GNAS_UNROLL for (int j = 0; j < Vectors; ++j) b[j] = load(right[k] + j * L);
    GNAS_UNROLL for (int i = 0; i < Height; ++i) {
      V a = splat(left(row + i, k));
      GNAS_UNROLL for (int j = 0; j < Vectors; ++j) total[i][j] += a * b[j];
    }
  } while (++k < depth);
  GNAS_UNROLL for (int i = 0; i < Height; ++i) {
    GNAS_UNROLL for (int j = 0; j < Vectors; ++j) emit(row + i, column + j * L, total[i][j]);
  }
}

// emit(i, c, Σ_k left(i, k) · right[k][c : c + L]) for i < height and c < width, which is padded.
template <class Left, class Emit>
GNAS_STAGE void multiply_each(int64_t height, int64_t width, int64_t depth, Left left,
                              ConstRows right, Emit emit) {
  constexpr int64_t kMostCopiedDepth = 256;
  if (depth <= 0) return;
  const auto piece = [&](auto vectors, int64_t column) GNAS_LAMBDA {
    constexpr int N = vectors, kTall = N == 1 ? 8 : 12 / N;  // 12 sums fill 16 registers
    ConstRows panel = right.shifted(column);
    V copy[kMostCopiedDepth][N];
    if (right.stride >= 64 && height >= 24 && depth <= kMostCopiedDepth) {
      for (int64_t k = 0; k < depth; ++k) {  // rows this far apart would evict each other
        for (int j = 0; j < N; ++j) copy[k][j] = load(panel[k] + j * L);
      }
      panel = {reinterpret_cast<const float*>(copy), N * L};
    }
    int64_t row = 0;
    const auto blocks = [&](auto rows, int64_t end) GNAS_LAMBDA {
      for (; row + rows <= end; row += rows)
        multiply_block<rows, N>(row, column, depth, left, panel, emit);
    };
    // A block of fewer than four rows waits on its own sums, so 4 + 4 beats 6 + 2.
    blocks(Fixed<kTall>{}, kTall == 6 && height % 6 == 2 ? height - 8 : height);
    if (kTall > 4) blocks(Fixed<4>{}, height);
    blocks(Fixed<1>{}, height);
  };
  const int64_t odd = width / L % 2 && width > L ? 3 * L : 0;  // a lone vector would waste loads
  if (odd) piece(Fixed<3>{}, 0);
  for_columns<2>(width - odd,
                 [&](auto vectors, int64_t column) GNAS_LAMBDA { piece(vectors, odd + column); });
}

// left [height, depth] times right [depth, width].
template <class Left, class Emit>
GNAS_INLINE void multiply(int64_t height, int64_t width, int64_t depth, Left left, ConstRows right,
                          Emit emit) {
  const auto element = [left](int64_t i, int64_t k) GNAS_LAMBDA { return left[i][k]; };
  multiply_each(height, width, depth, element, right, emit);
}

struct Assign {
  Rows to;
  GNAS_INLINE void operator()(int64_t i, int64_t c, V x) const { store(to[i] + c, x); }
};

struct AssignPlus {
  Rows to;
  const float* bias;
  GNAS_INLINE void operator()(int64_t i, int64_t c, V x) const {
    store(to[i] + c, x + load(bias + c));
  }
};

struct Accumulate {
  Rows to;
  GNAS_INLINE void operator()(int64_t i, int64_t c, V x) const { add_to(to[i] + c, x); }
};

// A weight's gradient: to [inputs, width] += xᵀ [inputs, count] times grad [count, width].
template <class Left>
GNAS_INLINE void add_outer(Rows to, int64_t inputs, int64_t width, int64_t count, Left x,
                           ConstRows grad) {
  const auto element = [x](int64_t i, int64_t k) GNAS_LAMBDA { return x[k][i]; };
  multiply_each(inputs, width, count, element, grad, Accumulate{to});
}

// A bias's gradient: to [width] += the sum of grad's rows.
inline void add_rows(float* to, int64_t width, int64_t count, ConstRows grad) {
  for (int64_t c = 0; c < width; c += L) {
    V total[4] = {};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      GNAS_UNROLL for (int j = 0; j < 4; ++j) total[j] += load(grad[i + j] + c);
    }
    for (; i < count; ++i) total[0] += load(grad[i] + c);
    add_to(to + c, total[0] + total[1] + (total[2] + total[3]));
  }
}

inline void transpose(Rows to, ConstRows from, int64_t height, int64_t width) {
  for (int64_t block = 0; block < height; block += L) {
    for (int64_t j = 0; j < width; ++j) {
      for (int64_t i = block; i < std::min(block + L, height); ++i) to[j][i] = from[i][j];
    }
  }
}

}  // namespace GNAS_ISA
