#include "attention/layout.h"

namespace GNAS_ISA::attention {
namespace {

constexpr int64_t kFloatsPerWorker = 1 << 13;  // less is not worth waking a thread

int count_workers(const Call& call) {
  int64_t rows = call.edges;
  for (int type = 0; type < call.types; ++type) rows += call.input_rows[type];
  const int64_t worthwhile = rows * call.heads * call.head_width / kFloatsPerWorker;
  return int(std::clamp<int64_t>(std::min(worthwhile, call.target_tasks), 1, call.threads));
}

// Calls f(our float, the same float in `tensors`) for each weight that `tensors` has.
template <class F>
void for_weights(const Layout& call, const Weights& ours, const Tensors& tensors, F f) {
  const int64_t C = call.channels, H = call.heads, w = call.head_width;
  std::vector<int64_t> column(C);
  for (int64_t c = 0; c < C; ++c) column[c] = call.packing.column(c / w, c % w);

  for (int64_t row = 0; tensors.query && row < call.prototypes * (C + 1); ++row) {
    for (int64_t c = 0; c < C; ++c) f(ours.query[0][row][column[c]], tensors.query[row * C + c]);
  }
  float* send = tensors.send;
  for (int64_t map = 0; send && map < call.groups * 2 * H; ++map) {
    const Rows rows{ours.send[map / H / 2].data + map / H % 2 * call.packed, ours.send.width};
    const int64_t* head = &column[map % H * w];
    for (int64_t row = 0; row <= C; ++row) {
      for (int64_t i = 0; i < w; ++i) f(rows[row][head[i]], *send++);
    }
  }
  for (int64_t type = 0; type < call.types; ++type) {
    for (int64_t row = 0; tensors.update && row <= C; ++row) {
      float* mine = ours.update[type][row < C ? column[row] : call.packed];
      for (int64_t c = 0; c < C; ++c) f(mine[c], tensors.update[(type * (C + 1) + row) * C + c]);
    }
    for (int64_t i = 0; tensors.norm && i < 2 * C; ++i) {
      f(ours.norm[type][i / C][i % C], tensors.norm[type * 2 * C + i]);
    }
  }
}

}  // namespace

Layout::Layout(const Call& call, float* saved)
    : Call(call),
      channels(heads * head_width),
      width(padded(channels)),
      packing(heads, head_width),
      packed(packing.count * packing.width),
      packed_heads(packing.count * packing.heads),
      workers(count_workers(call)) {
  Carver carver{saved};
  entry_rows = {carver.take(entries * 2 * packed), 2 * packed};
  m = {carver.take(slots * packed), packed};
  softmax = {carver.take(slots * 2 * packed_heads), 2 * packed_heads};
  saved_size = carver.used;
  active_before.resize(target_tasks * window + 1);
  for (int64_t i = 0; i < target_tasks * window; ++i) {
    active_before[i + 1] = active_before[i] + targets.tiles[i].idle - targets.tiles[i].begin;
  }
}

Weights::Weights(Carver& carver, const Layout& call)
    : query(carver, call.prototypes, call.channels, call.packed),
      send(carver, call.groups, call.channels, 2 * call.packed),
      update(carver, call.types, call.packed, call.width),
      norm(carver, call.types, 1, call.width),
      gate(carver.take(call.window * call.lanes)) {}

void Weights::fill(const Layout& call) const {
  for_weights(call, *this, call.tensors, [](float& ours, float theirs) { ours = theirs; });
  for (int64_t block = 0; call.tensors.gate && block < call.window * call.lanes; ++block) {
    gate[block] = call.tensors.gate[block] * kToBase2;
  }
}

void Weights::write(const Layout& call, const Tensors& to) const {
  for_weights(call, *this, to, [](float ours, float& theirs) { theirs = ours; });
  if (to.gate) std::copy_n(gate, call.window * call.lanes, to.gate);
}

GNAS_EXPORT gnas_attention_saved_size(const Call* call, int64_t* size) {
  return guarded([&] { *size = Layout(*call, nullptr).saved_size; });
}

}  // namespace GNAS_ISA::attention
