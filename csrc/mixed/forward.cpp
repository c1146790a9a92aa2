// The mixed operation's forward pass. Each unit projects the sources, tile by tile; then each
// tile of targets is scored, aggregated, activated and added to the output.
#include <cmath>

#include "mixed/slots.h"

namespace GNAS_ISA::mixed {
namespace {

// Up to this size, scores go into exp as they are, which saves finding each row's maximum.
constexpr float kTameScore = 20.f;

// The scalars of a scalar score, by source position and, for a target's own, by target position.
struct NodeScalars {
  float *left, *right, *own_left, *own_right;

  NodeScalars(Carver& carver, const Layout& call)
      : left(carver.take(call.sources)),
        right(carver.take(call.sources)),
        own_left(carver.take(call.targets)),
        own_right(carver.take(call.targets)) {}
};

// The generator of dropout.py.
template <class Word>
GNAS_INLINE Word scramble(Word word) {
  word = (word ^ word >> 16) * 0x7feb352du;
  word = (word ^ word >> 15) * 0x846ca68bu;
  return word ^ word >> 16;
}

struct Forward {
  const Layout& call;
  const int k;
  const Weights& w;
  const NodeScalars& scalars;
  const Unit& unit = call.units[k];
  const State& s = call.states[k];
  const Adjacency& g = call.graph;
  const int64_t width = call.width;

  void project(Tile tile) const {
    if (unit.weights < 0) return;
    if (call.tensors.project) call.project(k, w, tile);
    const auto scalar = [&](auto score) {
      row_dots(tile, w.a_src, scalars.left);
      if (score.kReadsTarget) row_dots(tile, w.a_dst, scalars.right);
    };
    with_score(unit.coefficient, scalar, [](auto) {});
  }

  GNAS_STAGE void row_dots(Tile tile, const float* a, float* to) const {
    with_vectors(width, [&, z = s.z](auto vectors) {
      for_runs(tile.begin, tile.end, [&](auto run) GNAS_LAMBDA {
        run.put(to, run.sum_each([&](int64_t u) GNAS_LAMBDA {
          const float* row = z.data + u * vectors * L;
          return over_row(vectors, [&](int c) GNAS_LAMBDA { return load(row + c) * load(a + c); });
        }));
      });
    });
  }

  void add_to_output(Tile tile, Rows out) const {
    const float mix = call.tensors.mix[k];
    if (unit.coefficient == kIdentity) return add_own_rows(tile, mix, out);
    weigh_edges(tile);
    aggregate(tile);
    if (unit.aggregator == kMlp) run_mlp(tile);
    with_activation(unit.activation, [&, result = s.result](auto activate) {
      for (int64_t c = 0; c < width; c += L) {
        const V bias = load(w.bias + c);
        for (int64_t v = tile.begin; v < tile.end; ++v) {
          add_to(out[v - tile.begin] + c, mix * activate(load(result[v] + c) + bias).value);
        }
      }
    });
  }

  GNAS_STAGE void add_own_rows(Tile tile, float mix, Rows out) const {
    const Picked<float> own{call.input(unit), g.own};
    for (int64_t v = tile.begin; v < tile.end; ++v) {
      for (int64_t c = 0; c < width; c += L)
        add_to(out[v - tile.begin] + c, mix * load(own[v] + c));
    }
  }

  // Fills exp_score and carried.
  void weigh_edges(Tile tile) const {
    const int64_t begin = g.in_ptr[tile.begin], end = g.in_ptr[tile.end];
    if (unit.coefficient == kConst) std::fill(s.exp_score + begin, s.exp_score + end, 1.f);
    with_score(
        unit.coefficient, [&](auto score) { scalar_scores(score, tile, begin, end); },
        [&](auto score) { channel_scores(score, tile, begin, end); });
    if (has_softmax(unit)) exponentiate(tile, begin, end);
    if (s.carried != s.exp_score) carry(begin, end);
  }

  template <class Score>
  GNAS_STAGE void scalar_scores(Score, Tile tile, int64_t begin, int64_t end) const {
    const float *left = scalars.left, *right = scalars.right;
    float *own_left = scalars.own_left, *own_right = scalars.own_right;
    for (int64_t v = tile.begin; Score::kReadsTarget && v < tile.end; ++v) {
      own_right[v] = right[g.own[v]];
      if (Score::kTerms == 2) own_left[v] = left[g.own[v]];
    }
    const int32_t *source = g.source, *target = g.target;
    for_runs(begin, end, [&, s = s](auto run) GNAS_LAMBDA {
      V argument = run.gather(left, source);
      if (Score::kReadsTarget) argument += run.gather(own_right, target);
      auto [score, slope] = Score::f(argument);
      run.put(s.slope[0], slope);
      if (Score::kTerms == 2) {
        const Sloped back = Score::f(run.gather(right, source) + run.gather(own_left, target));
        run.put(s.slope[1], back.slope);
        score += back.value;
      }
      run.put(s.exp_score, score);
    });
  }

  template <class Score>
  GNAS_STAGE void channel_scores(Score, Tile tile, int64_t begin, int64_t end) const {
    const int32_t *source = g.source, *target = g.target;
    float* const scores = s.exp_score;
    for_columns(width, [&](auto vectors, int64_t column) {
      constexpr int N = vectors;
      const ConstRows z{s.z.data + column, width};
      V a_src[N], a_out[N], q[kTileRows][N];
      for (int j = 0; j < N; ++j) {
        a_src[j] = load(w.a_src + column + j * L), a_out[j] = load(w.a_out + column + j * L);
        const V a_dst = load(w.a_dst + column + j * L);
        for (int64_t i = 0; i < tile.size(); ++i) {
          q[i][j] = a_dst * load(z[g.own[tile.begin + i]] + j * L);
        }
      }
      for_runs(begin, end, [&](auto run) GNAS_LAMBDA {
        call.fetch_sources(run.first, z, N * L);
        const V part = run.sum_each([&](int64_t e) GNAS_LAMBDA {
          const float* from = z[source[e]];
          const V* to = q[target[e] - tile.begin];
          return over_row(vectors, [&](int c) GNAS_LAMBDA {
            const V term = Score::f(a_src[c / L] * load(from + c), to[c / L]).value;
            return Score::kWeighted ? a_out[c / L] * term : term;
          });
        });
        run.put(scores, column ? run.get(scores) + part : part);
      });
    });
  }

  GNAS_STAGE void exponentiate(Tile tile, int64_t begin, int64_t end) const {
    float* const scores = s.exp_score;
    VInt tame = ~VInt{};
    for_runs(begin, end,
             [&](auto run) GNAS_LAMBDA { tame &= magnitude(run.get(scores)) < kTameScore; });
    for (int64_t v = tile.begin; !all(tame) && v < tile.end; ++v) {
      float peak = -INFINITY;
      for (int64_t e = g.in_ptr[v]; e < g.in_ptr[v + 1]; ++e) peak = std::max(peak, scores[e]);
      for (int64_t e = g.in_ptr[v]; e < g.in_ptr[v + 1]; ++e) scores[e] -= peak;
    }
    for_runs(begin, end, [&](auto run) GNAS_LAMBDA { run.put(scores, exp(run.get(scores))); });
  }

  GNAS_STAGE void carry(int64_t begin, int64_t end) const {
    const bool drops = call.dropout_key;
    const uint32_t stream =
        drops ? scramble(scramble(uint32_t(*call.dropout_key)) + uint32_t(k)) : 0;
    const int32_t threshold = int32_t(call.dropout_threshold);
    const V kept_scale = splat(float(call.kept_scale));
    for_runs(begin, end, [&, g = g, s = s](auto run) GNAS_LAMBDA {
      V carried = run.get(s.exp_score);
      if (g.weight) carried *= run.get(g.weight);
      if (drops) {
        const VWord draw = scramble(VWord(run.get(g.id)) * 0x9e3779b1u + stream) >> 8;
        carried *= only(VInt(draw) >= threshold, kept_scale);
      }
      run.put(s.carried, carried);
    });
  }

  // Fills scale, total and winner.
  void aggregate(Tile tile) const {
    for_columns(width, [&](auto vectors, int64_t column) {
      if (unit.aggregator == kMax) {
        aggregate_columns<vectors, true>(tile, column);
      } else {
        aggregate_columns<vectors, false>(tile, column);
      }
    });
  }

  template <int N, bool Max>
  GNAS_STAGE void aggregate_columns(Tile tile, int64_t column) const {
    const int32_t *ptr = g.in_ptr, *source = g.source;
    const State state = s;
    const ConstRows z{s.z.data + column, width};
    const int64_t last = call.edges - 1;
    const bool far = call.outgrows_cache, softmax = has_softmax(unit),
               mean = unit.aggregator == kMean;
    for (int64_t v = tile.begin; v < tile.end; ++v) {
      const int32_t begin = ptr[v], end = ptr[v + 1];
      V total[N] = {};
      VInt winner[N] = {}, edge = VInt{} + begin;
      float mass = 0;
      for (int64_t e = begin; e < end; ++e, edge += 1) {
        if (far) prefetch(z[source[std::min(e + kAhead, last)]], N * L);
        const float* from = z[source[e]];
        const V weight = splat(state.carried[e]);
        mass += state.exp_score[e];
        GNAS_UNROLL for (int j = 0; j < N; ++j) {
          const V message = weight * load(from + j * L);
          if (!Max) {
            total[j] += message;
          } else if (e == begin) {
            total[j] = message, winner[j] = edge;
          } else {  // a tie keeps the earlier edge, and NaN stays once it is in
            winner[j] = message > total[j] ? edge : winner[j];
            total[j] = V(VInt(at_least(total[j], message)) | (message != message));
          }
        }
      }
      const float divisor = (softmax ? mass : 1.f) * (mean ? float(end - begin) : 1.f);
      const float scale = state.scale[v] = begin < end ? 1 / divisor : 0;
      GNAS_UNROLL for (int j = 0; j < N; ++j) {
        store(state.total[v] + column + j * L, total[j] * scale);
        if (Max) store(state.winner[v] + column + j * L, winner[j]);
      }
    }
  }

  void run_mlp(Tile tile) const {
    const Rows hidden = s.hidden.from(tile.begin);
    multiply(tile.size(), width, call.channels, s.total.from(tile.begin), w.mlp[0],
             [hidden, bias = w.mlp_bias](int64_t i, int64_t c, V x)
                 GNAS_LAMBDA { store(hidden[i] + c, at_least(x + load(bias + c), V{})); });
    multiply(tile.size(), width, call.channels, hidden, w.mlp[1],
             Assign{s.result.from(tile.begin)});
  }
};

void forward(const Layout& call, float* y) {
  const Carved<AllWeights> weights(1, Buffer::kAnything, call);
  weights[0].fill(call);
  const Carved<NodeScalars> scalars(call.teams.size(), Buffer::kAnything, call);
  const Slots x = Slots::inputs(call, call.tensors.x);
  const Sums sums(Slots::outputs(call, y), false);
  x.read_shared(call.x);
  call.for_units(
      false,
      [&](Worker worker, int k) {
        const Forward pass{call, k, weights[0][k], scalars[worker.team]};
        call.for_tiles(worker, call.source_tiles, [&](Tile tile) {
          if (x.is_sole(k)) x.read(k, tile, call.input(call.units[k]).from(tile.begin));
          pass.project(tile);
        });
      },
      [&](Worker worker, int k) {
        const Forward pass{call, k, weights[0][k], scalars[worker.team]};
        call.for_tiles(worker, call.target_tiles, [&](Tile tile) {
          sums.add(worker, k, tile, [&](Rows to) { pass.add_to_output(tile, to); });
        });
      });
  sums.write_shared();
}

}  // namespace

// y: [targets, outputs, C]
GNAS_EXPORT gnas_mixed_forward(const Call* call, float* saved, float* y) {
  return guarded([&] { forward(Layout(*call, saved), y); });
}

}  // namespace GNAS_ISA::mixed
