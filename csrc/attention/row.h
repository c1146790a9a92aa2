// The attention's maths for one row's edges, free of any layout or thread model.
//
// A `Pack` is the heads that are computed together. Its rows are `vectors` values of type `Value`,
// `kStep` floats apart, and each lane of a Value belongs to one head. It provides
//   load(p)     a row's Value            heads(p)  a per-head scalar, in each of the head's lanes
//   fold(x)     each head's sum, in each of its lanes
//   exp2(x), larger(x, y)
// `Sums` is an array of Values or a pointer to them. Scores are in base 2 and so are gates.
#pragma once

#include <cstdint>

#include "attention/call.h"

namespace GNAS_ISA::attention {

constexpr float kToBase2 = 1.4426950409f;

// The edges that enter one node, as one target time sees them.
struct Incoming {
  const int32_t *entry, *lane;
  const float* weight;
  const int32_t* variant;  // by lane
  const float* gate;       // by lane
  const float* entries;    // this pack's key in entry 0
  int64_t entry_stride, message_offset;

  // f(key, gate, weight) for each edge whose block is on.
  template <class F>
  GNAS_INLINE void for_each(int64_t begin, int64_t end, F f) const {
    for (int64_t e = begin; e < end; ++e) {
      const int32_t block = lane[e], which = variant[block];
      if (which >= 0) f(entries + (entry[e] + which) * entry_stride, gate[block], e);
    }
  }
};

// What the backward pass keeps for an active row, so that senders can recompute their edges.
template <class Address>
struct RecordAt {
  Address query, grad;      // grad: of the row's weighted sum before it is normalised
  Address shift, baseline;  // per head: subtracted from scores; grad · m
};

using Record = RecordAt<const float*>;

template <class Pack>
GNAS_INLINE auto products(Pack pack, const float* a, const float* b) {
  auto total = pack.load(a) * pack.load(b);
  for (int j = 1; j < pack.vectors; ++j) {
    total += pack.load(a + j * pack.kStep) * pack.load(b + j * pack.kStep);
  }
  return total;
}

template <class Pack>
GNAS_INLINE auto dot(Pack pack, const float* a, const float* b) {
  return pack.fold(products(pack, a, b));
}

template <class Pack, class Sums, class Value>
GNAS_INLINE void add_scaled(Pack pack, Sums& sums, Value factor, const float* row) {
  for (int j = 0; j < pack.vectors; ++j) sums[j] += factor * pack.load(row + j * pack.kStep);
}

template <class Pack, class Address, class Scalar>
GNAS_INLINE auto score(Pack pack, Address query, Address key, Scalar gate) {
  return dot(pack, query, key) * kToBase2 + gate;
}

// The larger of `peak` and the edges' scores.
template <class Pack, class Value>
GNAS_INLINE Value peak_score(Pack pack, const Incoming& in, int64_t begin, int64_t end,
                             const float* query, Value peak) {
  in.for_each(begin, end, [&](const float* key, float gate, int64_t) GNAS_LAMBDA {
    peak = pack.larger(peak, score(pack, query, key, gate));
  });
  return peak;
}

// Adds Σ 2^(score − shift) · message to `sums`, and returns Σ 2^(score − shift).
template <class Pack, class Sums, class Value>
GNAS_INLINE Value attend(Pack pack, const Incoming& in, int64_t begin, int64_t end,
                         const float* query, Value shift, Sums& sums) {
  Value mass = {};
  in.for_each(begin, end, [&](const float* key, float gate, int64_t e) GNAS_LAMBDA {
    const Value share = pack.exp2(score(pack, query, key, gate) - shift);
    mass += share;
    add_scaled(pack, sums, in.weight ? share * in.weight[e] : share, key + in.message_offset);
  });
  return mass;
}

// One edge's part in one row: the factor on its message, and the gradient of its natural score.
template <class Value>
struct EdgeGrad {
  Value carried, score;
};

template <class Pack, class Address, class Scalar>
GNAS_INLINE auto edge_grad(Pack pack, const RecordAt<Address>& row, Address key, Address message,
                           Scalar gate, const Scalar* weight) {
  using Value = typename Pack::Value;
  const Value share = pack.exp2(score(pack, row.query, key, gate) - pack.heads(row.shift));
  const Value carried = weight ? share * *weight : share;
  return EdgeGrad<Value>{carried,
                         carried * dot(pack, row.grad, message) - share * pack.heads(row.baseline)};
}

// Adds the gradient of the row's query to `sums`.
template <class Pack, class Sums>
GNAS_INLINE void query_grad(Pack pack, const Incoming& in, int64_t begin, int64_t end,
                            const Record& row, Sums& sums) {
  in.for_each(begin, end, [&](const float* key, float gate, int64_t e) GNAS_LAMBDA {
    const float* weight = in.weight ? in.weight + e : nullptr;
    add_scaled(pack, sums, edge_grad(pack, row, key, key + in.message_offset, gate, weight).score,
               key);
  });
}

// Adds one row's part in the gradients of an entry, and returns its part in the gate's.
template <class Pack, class Sums>
GNAS_INLINE auto entry_grad(Pack pack, const Record& row, const float* key, const float* message,
                            float gate, const float* weight, Sums& key_sums, Sums& message_sums) {
  const auto edge = edge_grad(pack, row, key, message, gate, weight);
  add_scaled(pack, key_sums, edge.score, row.query);
  add_scaled(pack, message_sums, edge.carried, row.grad);
  return edge.score;
}

}  // namespace GNAS_ISA::attention
