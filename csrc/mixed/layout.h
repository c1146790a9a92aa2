// How a call's work is cut up and where its data lie. Rows are padded to whole vectors and stand
// in the adjacency's order.
#pragma once

#include <vector>

#include "common/matrix.h"
#include "common/runtime.h"
#include "mixed/scores.h"

namespace GNAS_ISA::mixed {

// Consecutive rows, few enough that one stage's results reach the next in the first-level cache.
struct Tile {
  int32_t begin, end;
  int64_t size() const { return end - begin; }
};

constexpr int64_t kTileRows = 96, kTileEdges = 1024;
constexpr int kMostTeams = 8;   // each needs a copy of the outputs
constexpr int64_t kAhead = 24;  // edges between a prefetch and its use

// One unit's weights or their gradients, padded.
struct Weights {
  Rows project;  // [in, C]
  float *a_src, *a_dst, *a_out, *bias, *mlp_bias;
  Rows mlp[2];  // [C, C]
  float* mix;   // a gradient's lanes are still to be summed
};

// What a unit's forward pass leaves for its backward pass.
struct State {
  Rows z;                   // [sources, C]
  float* exp_score;         // [edges] the coefficient before it is normalised
  float* carried;           // [edges] that, times dropout and the edge's weight
  float* slope[2];          // [edges] of a scalar score's terms
  float* scale;             // [targets] normalises the softmax and the mean
  Rows total;               // [targets, C] the aggregate
  Strided<int32_t> winner;  // [targets, C] the edge that `max` took
  Rows hidden, result;      // [targets, C] of the MLP; without one, the result is the total
};

// A thread: a member of a team.
struct Worker {
  int id, team, member;
};

// Units are dealt to teams, and a unit's tiles to the team's members. Given enough units, each
// thread is a team of its own: it then waits for nobody, and its rows stay in its own cache.
class Layout : public Call {
 public:
  // Carves `saved`; with a null pointer, only measures it.
  Layout(const Call& call, float* saved);

  const int64_t width, in_width;  // padded
  const bool outgrows_cache;      // whether gathered rows are worth prefetching
  const bool saves_z;  // a narrow z is quicker to compute again than to fetch from memory
  int members, workers;
  std::vector<std::vector<int>> teams;  // each one's units
  std::vector<Tile> source_tiles, target_tiles;
  Rows x;  // [inputs · sources, in]
  std::vector<State> states;
  int64_t saved_size;

  Rows input(const Unit& unit) const { return x.from(unit.input * sources); }

  // Prefetches the rows that a run of edges, kAhead after the one at `edge`, will gather.
  GNAS_INLINE void fetch_sources(int64_t edge, ConstRows rows, int64_t floats) const {
    if (!outgrows_cache || edge + kAhead + L > edges) return;
    for (int i = 0; i < L; ++i) prefetch(rows[graph.source[edge + kAhead + i]], floats);
  }

  template <class F>
  void for_tiles(Worker worker, const std::vector<Tile>& tiles, F f) const {
    for_share(worker.member, members, tiles.size(), [&](int64_t i) { f(tiles[i]); });
  }

  // Each stage(worker, unit) in turn, for each unit and each member of its team.
  template <class... Stages>
  void for_units(bool reversed, Stages... stages) const {
    size_t rounds = 0;
    for (const auto& team : teams) rounds = std::max(rounds, team.size());
    const auto run = [&](int id, size_t round, auto stage) {
      const std::vector<int>& team = teams[id / members];
      if (round >= team.size()) return;
      stage(Worker{id, id / members, id % members},
            team[reversed ? team.size() - 1 - round : round]);
    };
    if (members == 1) {
      return parallel(workers, [&](int id) {
        for (size_t round = 0; round < rounds; ++round) (run(id, round, stages), ...);
      });
    }
    for (size_t round = 0; round < rounds; ++round) {
      (parallel(workers, [&](int id) { run(id, round, stages); }), ...);
    }
  }

  // Fills a tile of the unit's z.
  void project(int k, const Weights& w, Tile tile) const;

 private:
  void deal_units();
  State carve_state(Carver& carver, const Unit& unit, Rows team_z) const;

  Buffer team_z_{0};
};

// Every unit's Weights, for use with Carved.
struct AllWeights : std::vector<Weights> {
  AllWeights(Carver& carver, const Layout& call);

  void fill(const Layout& call) const;
  // Fills only the matrices, transposed.
  void fill_transposed(const Layout& call) const;
  void write(const Layout& call, const Tensors& to) const;
};

}  // namespace GNAS_ISA::mixed
