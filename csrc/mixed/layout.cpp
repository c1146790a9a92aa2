#include "mixed/layout.h"

#include <cmath>

namespace GNAS_ISA::mixed {
namespace {

constexpr int64_t kFloatsPerWorker = 1 << 14;  // less is not worth waking a thread

constexpr int64_t kCacheFloats = 1 << 17;
constexpr int64_t kWidestRecomputed = 32;

// Roughly, a unit's cycles per channel, forward and backward.
double cost(const Call& call, const Unit& unit) {
  if (unit.weights < 0) return unit.coefficient == kIdentity ? .3 * call.targets : 0;
  double per_edge = unit.aggregator == kMax ? 1.1 : .6;
  with_score(
      unit.coefficient, [&](auto score) { per_edge += .6 + .3 * score.kTerms; },
      [&](auto score) { per_edge += score.kWeighted ? 3.5 : 1.3; });
  const double products = (call.tensors.project ? call.sources * call.in_channels : 0) +
                          (unit.aggregator == kMlp ? 2 * call.targets * call.channels : 0);
  const bool constant = call.constant_inputs && call.constant_inputs[unit.input];
  return (constant ? .5 : 1) * (per_edge * call.edges + 2.5 * call.targets + .27 * products);
}

std::vector<Tile> cut(const int32_t* ptr, int64_t rows, int workers) {
  const int64_t most = std::clamp<int64_t>(divide_up(rows, 4 * workers * 24) * 24, 24, kTileRows);
  std::vector<Tile> tiles;
  for (int32_t begin = 0; begin < rows; begin = tiles.back().end) {
    const int32_t* limit = ptr + std::min(begin + most, rows);
    const int32_t* end = std::lower_bound(ptr + begin + 1, limit, ptr[begin] + kTileEdges);
    tiles.push_back({begin, int32_t(end - ptr)});
  }
  return tiles;
}

// Calls f(padded rows, the same rows in `tensors`, height) for each weight that `tensors` has.
template <class F>
void for_weights(const Layout& call, const Unit& unit, const Weights& w, const Tensors& tensors,
                 F f) {
  const int64_t C = call.channels;
  const auto visit = [&](float* own, float* all, int64_t index, int64_t height) {
    if (all) f(Rows{own, call.width}, Rows{all + index * height * C, C}, height);
  };
  if (unit.weights < 0) return;
  visit(w.project.data, tensors.project, unit.weights, call.in_channels);
  visit(w.a_src, tensors.attention, 3 * unit.weights, 1);
  visit(w.a_dst, tensors.attention, 3 * unit.weights + 1, 1);
  visit(w.a_out, tensors.attention, 3 * unit.weights + 2, 1);
  visit(w.bias, tensors.bias, unit.weights, 1);
  if (unit.mlp < 0) return;
  visit(w.mlp[0].data, tensors.mlp_weight, 2 * unit.mlp, C);
  visit(w.mlp[1].data, tensors.mlp_weight, 2 * unit.mlp + 1, C);
  visit(w.mlp_bias, tensors.mlp_bias, unit.mlp, 1);
}

}  // namespace

Layout::Layout(const Call& call, float* saved)
    : Call(call),
      width(padded(channels)),
      in_width(padded(in_channels)),
      outgrows_cache(sources * width > kCacheFloats),
      saves_z(!tensors.project || in_channels > kWidestRecomputed) {
  deal_units();
  source_tiles = cut(graph.out_ptr, sources, members);
  target_tiles = cut(graph.in_ptr, targets, members);

  Carver carver{saved};
  x = {carver.take(inputs * sources * in_width), in_width};
  states.resize(num_units);
  if (saved && !saves_z) team_z_ = Buffer(teams.size() * sources * width);
  for (const std::vector<int>& team : teams) {
    const Rows team_z{
        saved && !saves_z ? team_z_.data() + (&team - teams.data()) * sources * width : nullptr,
        width};
    const Carver start = carver;
    for (int k : team) {  // with no backward pass to come, a team's units reuse one state
      Carver own = keep ? carver : start;
      if (units[k].weights >= 0) states[k] = carve_state(own, units[k], team_z);
      carver.used = std::max(carver.used, own.used);
    }
  }
  saved_size = carver.used;
}

// The dearest unit goes to the idlest team, for as many teams as finish soonest.
void Layout::deal_units() {
  std::vector<std::pair<double, int>> dearest;
  for (int k = 0; k < num_units; ++k) {
    if (units[k].coefficient != kNone) dearest.emplace_back(-cost(*this, units[k]), k);
  }
  std::sort(dearest.begin(), dearest.end());
  const int64_t floats = (sources + edges / 4) * width * num_units;
  const int64_t limit = std::clamp<int64_t>(floats / kFloatsPerWorker, 1, threads);
  double soonest = INFINITY;
  for (int count = 1; count <= std::min<int64_t>(limit, kMostTeams); ++count) {
    std::vector<std::vector<int>> dealt(count);
    std::vector<double> loads(count);
    for (const auto& [minus_cost, k] : dearest) {
      const auto idlest = std::min_element(loads.begin(), loads.end());
      *idlest -= minus_cost, dealt[idlest - loads.begin()].push_back(k);
    }
    const int size = int(limit / count);
    const double speed = 1 + .6 * (size - 1);  // members lose time fetching each other's rows
    const double time = *std::max_element(loads.begin(), loads.end()) / speed;
    if (time < soonest) soonest = time, teams = std::move(dealt), members = size;
  }
  workers = int(teams.size()) * members;
}

State Layout::carve_state(Carver& carver, const Unit& unit, Rows team_z) const {
  const auto matrix = [&](int64_t height) { return Rows{carver.take(height * width), width}; };
  State s{};
  s.z = !saves_z ? team_z : tensors.project ? matrix(sources) : carver.block ? input(unit) : Rows{};
  s.exp_score = unit.coefficient == kGcn ? const_cast<float*>(graph.gcn) : carver.take(edges);
  s.carried = dropout_key || graph.weight ? carver.take(edges) : s.exp_score;
  for (int term = 0; term < scalar_terms(unit); ++term) s.slope[term] = carver.take(edges);
  s.scale = carver.take(targets);
  s.result = s.total = matrix(targets);
  if (unit.aggregator == kMax) s.winner = {reinterpret_cast<int32_t*>(matrix(targets).data), width};
  if (unit.aggregator == kMlp) s.hidden = matrix(targets), s.result = matrix(targets);
  return s;
}

void Layout::project(int k, const Weights& w, Tile tile) const {
  multiply(tile.size(), width, in_channels, input(units[k]).from(tile.begin), w.project,
           Assign{states[k].z.from(tile.begin)});
}

AllWeights::AllWeights(Carver& carver, const Layout& call) : vector(call.num_units) {
  const auto matrix = [&](int64_t height) {
    return Rows{carver.take(height * call.width), call.width};
  };
  for (int64_t k = 0; k < call.num_units; ++k) {
    Weights& w = (*this)[k];
    w.mix = carver.take(L);
    if (call.units[k].weights < 0) continue;
    if (call.tensors.project) w.project = matrix(call.in_width);
    for (float** row : {&w.a_src, &w.a_dst, &w.a_out, &w.bias, &w.mlp_bias}) *row = matrix(1).data;
    if (call.units[k].mlp >= 0) w.mlp[0] = matrix(call.width), w.mlp[1] = matrix(call.width);
  }
}

void AllWeights::fill(const Layout& call) const {
  const auto pad = [&](Rows to, Rows from, int64_t height) {
    for (int64_t i = 0; i < height; ++i) pad_row(to[i], from[i], call.channels);
  };
  for (size_t k = 0; k < size(); ++k) for_weights(call, call.units[k], at(k), call.tensors, pad);
}

void AllWeights::fill_transposed(const Layout& call) const {
  const Tensors matrices{.project = call.tensors.project, .mlp_weight = call.tensors.mlp_weight};
  const auto turn = [&](Rows to, Rows from, int64_t height) {
    transpose({to.data, padded(height)}, from, height, call.channels);
  };
  for (size_t k = 0; k < size(); ++k) for_weights(call, call.units[k], at(k), matrices, turn);
}

void AllWeights::write(const Layout& call, const Tensors& to) const {
  const auto unpad = [&](Rows own, Rows theirs, int64_t height) {
    for (int64_t i = 0; i < height; ++i) unpad_row(theirs[i], own[i], call.channels);
  };
  for (size_t k = 0; k < size(); ++k) {
    for_weights(call, call.units[k], at(k), to, unpad);
    if (to.mix) to.mix[k] = sum(load(at(k).mix));
  }
}

GNAS_EXPORT gnas_mixed_saved_size(const Call* call, int64_t* size) {
  return guarded([&] { *size = Layout(*call, nullptr).saved_size; });
}

}  // namespace GNAS_ISA::mixed
