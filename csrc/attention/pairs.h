// The CPU's way through row.h's maths. A *pair* is an edge at one target time. Rows are short, so
// a loop over one row's pairs would wait on one long chain of loads and exp after another. Instead
// the pairs of many rows are listed, then weighed a full vector at a time, then summed by row.
#pragma once

#include <numeric>

#include "attention/pack.h"
#include "attention/row.h"
#include "common/matrix.h"

namespace GNAS_ISA::attention {

// One address for each pair in a vector.
struct Each {
  const float* const* base;
  int64_t offset = 0;

  GNAS_INLINE const float* operator[](int pair) const { return base[pair] + offset; }
  GNAS_INLINE Each operator+(int64_t more) const { return {base, offset + more}; }
};

// A Pack for kPairs pairs at once: lane i is head i % kHeads of pair i / kHeads.
template <class Pack>
struct Several {
  using Value = V;
  static constexpr int kHeads = Pack::kHeads, kPairs = L / kHeads;
  Pack one;

  // Joins f(0), f(1), ... into one vector, folding them on the way if they are partial sums.
  template <bool Fold, int Count = kPairs, class F>
  GNAS_INLINE static V join(F f, int first = 0) {
    if constexpr (Count == 1) {
      return f(first);
    } else {
      constexpr int kDistance = kHeads * Count / 2;
      V a = join<Fold, Count / 2>(f, first), b = join<Fold, Count / 2>(f, first + Count / 2);
      return Fold ? fold_pair<kDistance>(a, b) : shuffle<half_member<kDistance, 0>>(a, b);
    }
  }

  static constexpr int pair_of(int lane) { return lane / kHeads; }
  GNAS_INLINE static V scalars(const float* p) { return shuffle<pair_of>(load(p), load(p)); }
  GNAS_INLINE static V exp2(V x) { return Pack::exp2(x); }
  GNAS_INLINE static V heads(Each p) {
    return join<false>([&](int pair) GNAS_LAMBDA { return Pack::heads(p[pair]); });
  }
};

template <class Pack>
GNAS_INLINE V dot(Several<Pack> pack, Each a, Each b) {
  return pack.template join<true>([&](int pair)
                                      GNAS_LAMBDA { return products(pack.one, a[pair], b[pair]); });
}

// A list of pairs, in runs that share an owner: a target row, or a sender. A Plain list has
// neither gates nor weights.
template <class Pack, bool Plain>
struct Pairs {
  static constexpr int kCapacity = 256, kHeads = Pack::kHeads, kPairs = L / kHeads;

  const float *row[kCapacity + L], *key[kCapacity + L];
  float gate[kCapacity + L], weight[kCapacity + L];
  int32_t block[kCapacity + L];
  int32_t owner[kCapacity + 1], end[kCapacity + 1];
  int size, runs;

  // Lists the pairs that list(owner, add) gives for each owner, and calls drain() whenever the
  // list is full, and at the end. A pair is add(row, key, block, edge).
  template <class List, class Drain>
  GNAS_INLINE void stream(int owners, const float* gates, const float* weights, List list,
                          Drain drain) {
    int n = 0, r = 0;
    for (int i = 0; i < owners; ++i) {
      list(i, [&](const float* its_row, const float* its_key, int64_t its_block, int64_t edge)
                  GNAS_LAMBDA {
                    row[n] = its_row, key[n] = its_key;
                    if (!Plain) {
                      block[n] = int32_t(its_block), gate[n] = gates[its_block];
                      weight[n] = weights ? weights[edge] : 1.f;
                    }
                    if (++n == kCapacity) [[unlikely]] {
                      owner[r] = i, end[r] = n;
                      flush(n, r + 1, drain);
                      n = r = 0;
                    }
                  });
      owner[r] = i, end[r++] = n;
    }
    if (n) flush(n, r, drain);
  }

  // f(first pair, rows, keys, gates, weights or null) for each vector of pairs.
  template <class F>
  GNAS_INLINE void for_vectors(F f) const {
    for (int n = 0, count = size; n < count; n += kPairs) {
      const V weights = Plain ? V{} : Several<Pack>::scalars(weight + n);
      f(n, Each{row + n}, Each{key + n}, Plain ? V{} : Several<Pack>::scalars(gate + n),
        Plain ? nullptr : &weights);
    }
  }

  // f(owner, first pair, end)
  template <class F>
  GNAS_INLINE void for_owners(F f) const {
    for (int64_t r = 0, count = runs, begin = 0; r < count; begin = end[r++]) {
      f(owner[r], begin, int64_t(end[r]));
    }
  }

 private:
  template <class Drain>
  GNAS_STAGE void flush(int pairs, int owners, const Drain& drain) {
    size = pairs, runs = owners;
    for (int n = pairs; n < pairs + L; ++n)
      row[n] = row[0], key[n] = key[0], gate[n] = weight[n] = 0;
    Drain{drain}();
  }
};

// A number per pair and head.
template <class Pack>
struct PairHeads {
  float data[Pairs<Pack, true>::kCapacity * Pack::kHeads];

  GNAS_INLINE void put(int first, V x) { store(data + first * Pack::kHeads, x); }
  GNAS_INLINE V operator[](int64_t pair) const { return Pack::heads(data + pair * Pack::kHeads); }
  GNAS_INLINE float sum(int64_t pair) const {
    return std::accumulate(data + pair * Pack::kHeads, data + (pair + 1) * Pack::kHeads, 0.f);
  }
};

// A `list` for the target rows from `first` on, whose queries or records are row_of(i).
template <class Pack, class RowOf>
GNAS_INLINE auto list_incoming(Pack pack, const Incoming in, const Targets& rows, int64_t first,
                               RowOf row_of) {
  return [=, begin = rows.begin + first, end = rows.end + first](int i, auto add) GNAS_LAMBDA {
    const float* row = row_of(i);
    for (int64_t e = begin[i], last = end[i]; e < last; ++e) {
      const int32_t lane = in.lane[e], variant = in.variant[lane];
      if (variant < 0) continue;
      const float* key = in.entries + (in.entry[e] + variant) * in.entry_stride;
      prefetch(key, pack.vectors * L);
      if (in.message_offset >= 16) prefetch(key + in.message_offset, pack.vectors * L);
      add(row, key, lane, e);
    }
  };
}

}  // namespace GNAS_ISA::attention
