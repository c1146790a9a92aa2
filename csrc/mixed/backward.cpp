// The mixed operation's backward pass. Each tile of targets leaves the gradients of its aggregates
// and its edges' scores; then each tile of sources collects them along the transposed index. So no
// two threads write one row.
#include "mixed/slots.h"

namespace GNAS_ISA::mixed {
namespace {

constexpr float kRoundingBound = 0x1p-20f;  // of a dot product, relative to the sum of its |terms|

// What a unit's targets leave for its sources. Arrays by target have one more row, of zeros, for
// the sources that are no target.
struct Handover {
  Rows total;           // [targets, C] the aggregate's gradient, times `scale`
  float* baseline;      // [targets] what the softmax subtracts from every edge's gradient
  float* error_bound;   // [targets] of the rounding in `baseline`
  float* score[2];      // [edges] the gradient of each term's argument, or of a channel score
  float* own_score[2];  // [targets + 1] its sum over a target's edges
  Rows own_q;           // [targets + 1, C] the gradient of a channel score's q
  Rows own_p;  // [sources, C] that of its p, which a team of one thread adds up from the targets

  Handover(Carver& carver, const Layout& call)
      : total{carver.take(call.targets * call.width), call.width},
        baseline(carver.take(call.targets)),
        error_bound(carver.take(call.targets)),
        score{carver.take(call.edges), carver.take(call.edges)},
        own_score{carver.take(call.targets + 1), carver.take(call.targets + 1)},
        own_q{carver.take((call.targets + 1) * call.width), call.width},
        own_p{carver.take(call.members == 1 ? call.sources * call.width : 0), call.width} {
    if (!carver.block) return;
    own_score[0][call.targets] = own_score[1][call.targets] = 0;
    std::fill_n(own_q[call.targets], call.width, 0.f);
  }
};

struct Scratch {
  Rows first, second;  // [tile, C]

  Scratch(Carver& carver, const Layout& call)
      : first{carver.take(kTileRows * call.width), call.width},
        second{carver.take(kTileRows * call.width), call.width} {}
};

// What all units share.
struct Shared {
  const Layout& call;
  const Tensors& wanted;
  const Slots& y_slots;
  Rows y_grad;               // [outputs · targets, C], for the shared slots
  const int32_t* target_of;  // [sources] the inverse of `own`

  bool wants_input(const Unit& unit) const {
    return wanted.x && !(call.constant_inputs && call.constant_inputs[unit.input]);
  }
  // Whether more than the unit's mix and bias want gradients.
  bool reaches_sources(const Unit& unit) const {
    return wants_input(unit) || wanted.project || wanted.attention || wanted.mlp_weight ||
           wanted.mlp_bias;
  }
};

struct Backward : Shared {
  const int k;
  const Weights &w, &transposed, &grad;
  const Handover& handover;
  const Scratch& scratch;
  const Unit& unit = call.units[k];
  const State& s = call.states[k];
  const Adjacency& g = call.graph;
  const int64_t width = call.width;

  void from_targets(Tile tile) const {
    if (unit.coefficient == kIdentity) return identity(tile);
    const Rows total = handover.total.from(tile.begin);
    deactivate(tile, unit.aggregator == kMlp ? scratch.first : total);
    if (!reaches_sources(unit)) return;
    if (unit.aggregator == kMlp) undo_mlp(tile, total);
    if (has_softmax(unit) || unit.aggregator == kMean) normalise(tile);
    if (!has_softmax(unit)) return;
    for_columns(width, [&](auto vectors, int64_t column) {
      if (unit.aggregator == kMax) {
        edge_dots<vectors, true>(tile, column);
      } else {
        edge_dots<vectors, false>(tile, column);
      }
    });
    undo_softmax(tile);
    with_score(
        unit.coefficient, [&](auto score) { sum_at_targets(score, tile); },
        [&](auto score) {
          for_columns(width, [&](auto vectors, int64_t column) {
            channels_at_targets<vectors>(score, tile, column);
          });
        });
  }

  void identity(Tile tile) const {
    const Rows y = y_grad.from(unit.output * call.targets);
    const Picked<float> x{call.input(unit), g.own};
    V mix_grad = {};
    for (int64_t v = tile.begin; v < tile.end; ++v) {
      for (int64_t c = 0; c < width; c += L) mix_grad += load(y[v] + c) * load(x[v] + c);
    }
    add_to(grad.mix, mix_grad);
  }

  void identity_at_sources(Tile tile, Rows to) const {
    const Picked<float> y{y_grad.from(unit.output * call.targets), target_of};
    const float mix = call.tensors.mix[k];
    for (int64_t u = tile.begin; u < tile.end; ++u) {
      if (target_of[u] == call.targets) continue;
      for (int64_t c = 0; c < width; c += L) add_to(to[u - tile.begin] + c, mix * load(y[u] + c));
    }
  }

  GNAS_STAGE void deactivate(Tile tile, Rows to) const {
    const Rows y =
        y_slots.is_sole(k) ? scratch.second : y_grad.from(unit.output * call.targets + tile.begin);
    if (y_slots.is_sole(k)) y_slots.read(k, tile, y);
    const Rows result = s.result.from(tile.begin);
    const float mix = call.tensors.mix[k];
    with_activation(unit.activation, [&](auto activate) {
      for (int64_t c = 0; c < width; c += L) {
        const V bias = load(w.bias + c);
        V mix_grad = {}, bias_grad = {};
        for (int64_t i = 0; i < tile.size(); ++i) {
          const auto [value, slope] = activate(load(result[i] + c) + bias);
          const V above = load(y[i] + c), below = above * mix * slope;
          mix_grad += above * value, bias_grad += below;
          store(to[i] + c, below);
        }
        add_to(grad.mix, mix_grad), add_to(grad.bias + c, bias_grad);
      }
    });
  }

  // From the result's gradient, in scratch.first, to the total's.
  void undo_mlp(Tile tile, Rows to) const {
    const int64_t count = tile.size(), C = call.channels;
    const Rows hidden = s.hidden.from(tile.begin), below = scratch.second;
    multiply(count, width, C, scratch.first, transposed.mlp[1],
             [=](int64_t i, int64_t c, V x)
                 GNAS_LAMBDA { store(below[i] + c, only(load(hidden[i] + c) > 0.f, x)); });
    multiply(count, width, C, below, transposed.mlp[0], Assign{to});
    if (wanted.mlp_bias) add_rows(grad.mlp_bias, width, count, below);
    if (!wanted.mlp_weight) return;
    add_outer(grad.mlp[1], C, width, count, hidden, scratch.first);
    add_outer(grad.mlp[0], C, width, count, s.total.from(tile.begin), below);
  }

  // Applies `scale` to the total's gradient, and fills `baseline` and `error_bound`.
  GNAS_STAGE void normalise(Tile tile) const {
    float *above = handover.total.data, *total = s.total.data, *scale = s.scale;
    const bool mean = unit.aggregator == kMean;
    with_vectors(width, [&](auto vectors) {
      for (int64_t v = tile.begin; v < tile.end; ++v) {
        const V factor = splat(scale[v]);
        float* row = above + v * vectors * L;
        for (int j = 0; j < vectors; ++j) store(row + j * L, load(row + j * L) * factor);
      }
      if (!has_softmax(unit)) return;
      for_runs(tile.begin, tile.end, [&](auto run) GNAS_LAMBDA {
        const auto sum_terms = [&](auto map) GNAS_LAMBDA {
          const V dot = run.sum_each([&](int64_t v) GNAS_LAMBDA {
            const float *a = above + v * vectors * L, *b = total + v * vectors * L;
            return over_row(vectors,
                            [&](int c) GNAS_LAMBDA { return map(load(a + c) * load(b + c)); });
          });
          if (!mean) return dot;
          return dot * __builtin_convertvector(run.get(g.in_ptr + 1) - run.get(g.in_ptr), V);
        };
        run.put(handover.baseline, sum_terms([](V term) GNAS_LAMBDA { return term; }));
        run.put(handover.error_bound,
                sum_terms([](V term) GNAS_LAMBDA { return magnitude(term); }) * kRoundingBound);
      });
    });
  }

  // The gradient of each edge's `carried`, into score[0].
  template <int N, bool Max>
  GNAS_STAGE void edge_dots(Tile tile, int64_t column) const {
    const int32_t *source = g.source, *target = g.target;
    const int32_t* winner = Max ? s.winner.data + column : nullptr;
    const float *z = s.z.data + column, *above = handover.total.data + column;
    const int64_t stride = width;
    float* const dots = handover.score[0];
    for_runs(g.in_ptr[tile.begin], g.in_ptr[tile.end], [&](auto run) GNAS_LAMBDA {
      call.fetch_sources(run.first, {z, stride}, N * L);
      const V part = run.sum_each([&](int64_t e) GNAS_LAMBDA {
        const int64_t u = source[e] * stride, v = target[e] * stride;
        return over_row(Fixed<N>{}, [&](int c) GNAS_LAMBDA {
          V a = load(above + v + c);
          if constexpr (Max) a = only(load(winner + v + c) == int32_t(e), a);
          return a * load(z + u + c);
        });
      });
      run.put(dots, column ? run.get(dots) + part : part);
    });
  }

  GNAS_STAGE void undo_softmax(Tile tile) const {
    const int terms = scalar_terms(unit);
    const auto each = [&, s = s, h = handover, target = g.target](auto run) GNAS_LAMBDA {
      const V exp_score = run.get(s.exp_score);
      V score =
          run.get(s.carried) * run.get(h.score[0]) - exp_score * run.gather(h.baseline, target);
      // In a saturated softmax the terms differ only by rounding, which large features amplify.
      score = only(~(magnitude(score) < exp_score * run.gather(h.error_bound, target)), score);
      run.put(h.score[0], terms ? score * run.get(s.slope[0]) : score);
      if (terms == 2) run.put(h.score[1], score * run.get(s.slope[1]));
    };
    for_runs(g.in_ptr[tile.begin], g.in_ptr[tile.end], each);
  }

  template <class Score>
  GNAS_STAGE void sum_at_targets(Score, Tile tile) const {
    const Handover h = handover;
    const int32_t* ptr = g.in_ptr;
    for (int64_t v = tile.begin; Score::kReadsTarget && v < tile.end; ++v) {
      float total[Score::kTerms] = {};
      for (int64_t e = ptr[v]; e < ptr[v + 1]; ++e) {
        for (int term = 0; term < Score::kTerms; ++term) total[term] += h.score[term][e];
      }
      for (int term = 0; term < Score::kTerms; ++term) h.own_score[term][v] = total[term];
    }
  }

  template <int N, class Score>
  GNAS_STAGE void channels_at_targets(Score, Tile tile, int64_t column) const {
    const int32_t *ptr = g.in_ptr, *source = g.source;
    const ConstRows z{s.z.data + column, width};
    const Rows own_q = handover.own_q.shifted(column), own_p = handover.own_p.shifted(column);
    const bool alone = call.members == 1;
    if (alone && !tile.begin && !column) std::fill(own_p[0], own_p[call.sources], 0.f);
    const float *scores = handover.score[0], *a_dst = w.a_dst + column;
    const bool far = call.outgrows_cache;
    const int64_t last = call.edges - 1;
    V a_src[N], a_out_grad[N] = {};
    for (int j = 0; j < N; ++j) a_src[j] = load(w.a_src + column + j * L);
    for (int64_t v = tile.begin; v < tile.end; ++v) {
      V q[N], q_grad[N] = {};
      for (int j = 0; j < N; ++j) q[j] = load(a_dst + j * L) * load(z[g.own[v]] + j * L);
      for (int64_t e = ptr[v]; e < ptr[v + 1]; ++e) {
        if (far) {
          const int64_t later = source[std::min(e + kAhead, last)];
          prefetch(z[later], N * L);
          if (alone) prefetch(own_p[later], N * L);
        }
        const float* from = z[source[e]];
        GNAS_UNROLL for (int j = 0; j < N; ++j) {
          const Term term = Score::f(a_src[j] * load(from + j * L), q[j]);
          if (alone) add_to(own_p[source[e]] + j * L, scores[e] * term.by_p);
          q_grad[j] += scores[e] * term.by_q;
          if (Score::kWeighted) a_out_grad[j] += scores[e] * term.value;
        }
      }
      for (int j = 0; j < N; ++j) store(own_q[v] + j * L, q_grad[j]);
    }
    for (int j = 0; j < N; ++j) add_to(grad.a_out + column + j * L, a_out_grad[j]);
  }

  // Adds to the tile's rows of the input's gradient.
  void to_sources(Tile tile, Rows to) const {
    if (!reaches_sources(unit)) return;
    if (unit.coefficient == kIdentity) return identity_at_sources(tile, to);
    const Rows z_grad = scratch.first;
    for_columns(width, [&](auto vectors, int64_t column) {
      if (unit.aggregator == kMax) {
        collect<vectors, true>(tile, column);
      } else {
        collect<vectors, false>(tile, column);
      }
    });
    with_score(
        unit.coefficient, [&](auto score) { scalars_at_sources(score, tile); },
        [&](auto score) {
          for_columns(width, [&](auto vectors, int64_t column) {
            channels_at_sources<vectors>(score, tile, column);
          });
        });
    if (!call.tensors.project) {
      for (int64_t c = 0; c < tile.size() * width; c += L) {
        add_to(to.data + c, load(z_grad.data + c));
      }
    } else if (wants_input(unit)) {
      multiply(tile.size(), call.in_width, call.channels, z_grad,
               {transposed.project.data, call.in_width}, Accumulate{to});
    }
    if (wanted.project) {
      add_outer(grad.project, call.in_channels, width, tile.size(),
                call.input(unit).from(tile.begin), z_grad);
    }
  }

  // z's gradient through the messages, into scratch.first.
  template <int N, bool Max>
  GNAS_STAGE void collect(Tile tile, int64_t column) const {
    const int32_t *ptr = g.out_ptr, *edge = g.out_edge, *target = g.out_target;
    const int32_t* winner = Max ? s.winner.data + column : nullptr;
    const float *above = handover.total.data + column, *carried = s.carried;
    const int64_t stride = width;
    const bool far = call.outgrows_cache;
    const int64_t last = call.edges - 1;
    float* to = scratch.first.data + column;
    for (int64_t u = tile.begin; u < tile.end; ++u, to += stride) {
      V total[N] = {};
      for (int64_t i = ptr[u]; i < ptr[u + 1]; ++i) {
        if (far) {
          const int64_t later = std::min(i + kAhead, last);
          prefetch(above + target[later] * stride, N * L), prefetch(carried + edge[later], 1);
          if (Max) prefetch(reinterpret_cast<const float*>(winner) + target[later] * stride, N * L);
        }
        const int64_t v = target[i] * stride;
        const V weight = splat(carried[edge[i]]);
        GNAS_UNROLL for (int j = 0; j < N; ++j) {
          V a = load(above + v + j * L);
          if constexpr (Max) a = only(load(winner + v + j * L) == edge[i], a);
          total[j] += weight * a;
        }
      }
      GNAS_UNROLL for (int j = 0; j < N; ++j) store(to + j * L, total[j]);
    }
  }

  template <class Score>
  GNAS_STAGE void scalars_at_sources(Score, Tile tile) const {
    const Handover h = handover;
    const int32_t *ptr = g.out_ptr, *edge = g.out_edge;
    float left[kTileRows], right[kTileRows];
    for (int64_t u = tile.begin; u < tile.end; ++u) {
      float total[2] = {};
      if (Score::kTerms == 2) total[0] = h.own_score[1][target_of[u]];
      if (Score::kReadsTarget) total[1] = h.own_score[0][target_of[u]];
      for (int64_t i = ptr[u]; i < ptr[u + 1]; ++i) {
        for (int term = 0; term < Score::kTerms; ++term) total[term] += h.score[term][edge[i]];
      }
      left[u - tile.begin] = total[0], right[u - tile.begin] = total[1];
    }
    const Rows z = s.z.from(tile.begin), z_grad = scratch.first;
    for_columns<2>(width, [&](auto vectors, int64_t column) {
      constexpr int N = vectors;
      V a_src[N], a_dst[N], a_src_grad[N] = {}, a_dst_grad[N] = {};
      for (int j = 0; j < N; ++j) {
        a_src[j] = load(w.a_src + column + j * L), a_dst[j] = load(w.a_dst + column + j * L);
      }
      for (int64_t i = 0; i < tile.size(); ++i) {
        GNAS_UNROLL for (int j = 0; j < N; ++j) {
          const V own = load(z[i] + column + j * L);
          V total = load(z_grad[i] + column + j * L) + left[i] * a_src[j];
          a_src_grad[j] += left[i] * own;
          if (Score::kReadsTarget) total += right[i] * a_dst[j], a_dst_grad[j] += right[i] * own;
          store(z_grad[i] + column + j * L, total);
        }
      }
      for (int j = 0; j < N; ++j) {
        add_to(grad.a_src + column + j * L, a_src_grad[j]);
        add_to(grad.a_dst + column + j * L, a_dst_grad[j]);
      }
    });
  }

  template <int N, class Score>
  GNAS_STAGE void channels_at_sources(Score, Tile tile, int64_t column) const {
    const int32_t *ptr = g.out_ptr, *edge = g.out_edge, *target = g.out_target, *own = g.own;
    const ConstRows z{s.z.data + column, width}, own_q{handover.own_q.data + column, width};
    const Rows z_grad{scratch.first.data + column, width};
    const float *scores = handover.score[0], *a_src = w.a_src + column, *a_out = w.a_out + column;
    const bool far = call.outgrows_cache;
    const int64_t last = call.edges - 1;
    const bool summed = call.members == 1 && call.targets;
    const ConstRows own_p = handover.own_p.shifted(column);
    V a_dst[N], a_src_grad[N] = {}, a_dst_grad[N] = {};
    for (int j = 0; j < N; ++j) a_dst[j] = load(w.a_dst + column + j * L);
    for (int64_t u = tile.begin; u < tile.end; ++u) {
      V p[N], p_grad[N] = {};
      for (int j = 0; j < N; ++j) {
        p[j] = load(a_src + j * L) * load(z[u] + j * L);
        if (summed) p_grad[j] = load(own_p[u] + j * L);
      }
      for (int64_t i = ptr[u]; !summed && i < ptr[u + 1]; ++i) {
        if (far) {
          __builtin_prefetch(own + target[std::min(i + 2 * kAhead, last)]);
          const int64_t later = std::min(i + kAhead, last);
          prefetch(z[own[target[later]]], N * L), prefetch(scores + edge[later], 1);
        }
        const float* to = z[own[target[i]]];
        GNAS_UNROLL for (int j = 0; j < N; ++j) {
          p_grad[j] += scores[edge[i]] * Score::f(p[j], a_dst[j] * load(to + j * L)).by_p;
        }
      }
      GNAS_UNROLL for (int j = 0; j < N; ++j) {
        const V factor = Score::kWeighted ? load(a_out + j * L) : splat(1);
        const V by_p = factor * p_grad[j], by_q = factor * load(own_q[target_of[u]] + j * L);
        add_to(z_grad[u - tile.begin] + j * L, by_p * load(a_src + j * L) + by_q * a_dst[j]);
        a_src_grad[j] += by_p * load(z[u] + j * L), a_dst_grad[j] += by_q * load(z[u] + j * L);
      }
    }
    for (int j = 0; j < N; ++j) {
      add_to(grad.a_src + column + j * L, a_src_grad[j]);
      add_to(grad.a_dst + column + j * L, a_dst_grad[j]);
    }
  }
};

void backward(const Layout& call, float* y_grad, const Tensors& wanted) {
  const Carved<AllWeights> weights(2, Buffer::kZeros, call);
  weights[0].fill(call), weights[1].fill_transposed(call);
  const Carved<AllWeights> grads(call.members, Buffer::kZeros, call);
  const Carved<Handover> handovers(call.teams.size(), Buffer::kAnything, call);
  const Carved<Scratch> scratch(call.workers, Buffer::kAnything, call);
  const Buffer y_rows(call.outputs * call.targets * call.width);
  const Slots y_slots = Slots::outputs(call, y_grad);
  const Sums x_grads(Slots::inputs(call, wanted.x), true);
  std::vector<int32_t> target_of(call.sources, int32_t(call.targets));
  for (int32_t v = 0; v < call.targets; ++v) target_of[call.graph.own[v]] = v;
  const Shared shared{call, wanted, y_slots, {y_rows.data(), call.width}, target_of.data()};
  y_slots.read_shared(shared.y_grad);
  if (wanted.x && call.sources < call.rows) {
    std::fill_n(wanted.x, call.rows * call.inputs * call.in_channels, 0.f);
  }

  const auto pass = [&](Worker worker, int k) {
    return Backward{shared,
                    k,
                    weights[0][k],
                    weights[1][k],
                    grads[worker.member][k],
                    handovers[worker.team],
                    scratch[worker.id]};
  };
  call.for_units(
      true,  // the cache still holds the last unit
      [&](Worker worker, int k) {
        if (call.saves_z || !has_softmax(call.units[k]) || !shared.reaches_sources(call.units[k]))
          return;
        call.for_tiles(worker, call.source_tiles,
                       [&](Tile tile) { call.project(k, weights[0][k], tile); });
      },
      [&](Worker worker, int k) {
        const Backward unit = pass(worker, k);
        call.for_tiles(worker, call.target_tiles, [&](Tile tile) { unit.from_targets(tile); });
      },
      [&](Worker worker, int k) {
        if (!wanted.x && !shared.reaches_sources(call.units[k])) return;
        const Backward unit = pass(worker, k);
        call.for_tiles(worker, call.source_tiles, [&](Tile tile) {
          x_grads.add(worker, k, tile, [&](Rows to) { unit.to_sources(tile, to); });
        });
      });
  if (wanted.x) x_grads.write_shared();
  grads.sum_into_first();
  grads[0].write(call, wanted);
}

}  // namespace

GNAS_EXPORT gnas_mixed_backward(const Call* call, float* saved, float* y_grad,
                                const Tensors* wanted) {
  return guarded([&] { backward(Layout(*call, saved), y_grad, *wanted); });
}

}  // namespace GNAS_ISA::mixed
