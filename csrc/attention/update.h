// The ends of the layer, for a batch of rows: its queries, and LayerNorm(h + Linear(gelu(m))).
// Most rows of a real graph are idle and get only this, so it takes a single trip through memory.
#pragma once

#include "attention/layout.h"

namespace GNAS_ISA::attention {

constexpr float kNormEpsilon = 1e-5f;

// Both passes must get the same bits.
inline void project_queries(const Layout& call, const Weights& weights, const Batch& batch,
                            Rows to) {
  std::fill(to[batch.contested], to[batch.active], 0.f);
  multiply(batch.contested, call.packed, call.channels,
           call.input(batch.type, call.targets.input_row + batch.begin),
           weights.query[batch.prototype], AssignPlus{to, weights.query.bias(batch.prototype)});
}

// L rows of y = h + Linear(gelu(m)), which stay in registers if they are narrow.
template <class Count>
struct Updated {
  Count vectors;
  V* y;  // [L, vectors]

  GNAS_INLINE V& operator()(int lane, int c) const { return y[lane * vectors + c / L]; }

  // Lane i gets the mean over the channels of f(i, c), whose padding must be zero.
  template <class F>
  GNAS_INLINE V means(float share, F f) const {
    return share * sums([&](int lane) GNAS_LAMBDA {
             return over_row(vectors, [&](int c) GNAS_LAMBDA { return f(lane, c); });
           });
  }

  // Centres the rows, and returns one over their deviations.
  GNAS_INLINE V centre(int64_t channels) const {
    const float share = 1.f / float(channels);
    const int last = (vectors - 1) * L;
    const V real = only(generate<VInt>([](int i) { return i; }) < int(channels - last), splat(1));
    const V mean = means(share, *this);
    return inverse_sqrt(kNormEpsilon + means(share, [&](int lane, int c) GNAS_LAMBDA {
                          const V centred = (*this)(lane, c) -=
                              c == last ? mean[lane] * real : splat(mean[lane]);
                          return centred * centred;
                        }));
  }
};

// Calls f(first row, count, Updated) for each run of up to L rows. `linear` holds the active rows'
// products; `space` has room for a run. fetch(i) is called for the rows of the next batch.
template <class Count, class Fetch, class F>
GNAS_INLINE void for_updated(Count vectors, const Layout& call, const Weights& weights,
                             const Batch batch, Rows linear, float* space, Fetch fetch, F f) {
  const OuterRows<Count> h{
      vectors,
      {{call.tensors.h[batch.type], call.channels}, call.targets.input_row + batch.begin},
      call.channels};
  const float* bias = weights.update.bias(batch.type);
  std::fill(linear[batch.active], linear[padded(batch.active)], 0.f);
  const auto each = [&](V* y) GNAS_LAMBDA {
    const Updated<Count> rows{vectors, y};
    for_runs(0, batch.size, [&](auto run) GNAS_LAMBDA {
      for (int64_t i = run.first; i < std::min(run.first + L, batch.ahead); ++i) {
        h.fetch(batch.size + i), fetch(batch.size + i);
      }
      GNAS_UNROLL for (int lane = 0; lane < L; ++lane) {
        for (int c = 0; c < vectors * L; c += L)
          rows(lane, c) = h.get(run.at(lane), c) + load(bias + c);
      }
      if (run.first < batch.active) {
        const float* products = linear[run.first];
        for (int j = 0; j < L * vectors; ++j) y[j] += load(products + j * L);
      }
      f(run.first, run.size(), rows);
    });
  };
  if constexpr (std::is_same_v<Count, Fixed<1>>) {
    V registers[L];
    each(registers);
  } else {
    each(reinterpret_cast<V*>(space));
  }
}

}  // namespace GNAS_ISA::attention
