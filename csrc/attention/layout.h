// Where an attention call's data lie. Rows in the model's order are padded to `width`; queries,
// keys and messages are in the packs' order and `packed` wide.
#pragma once

#include "attention/pairs.h"
#include "common/matrix.h"
#include "common/runtime.h"

namespace GNAS_ISA::attention {

constexpr int64_t kBatch = 48;  // rows that go through the stages together

class Layout : public Call {
 public:
  // Carves `saved`; with a null pointer, only measures it.
  Layout(const Call& call, float* saved);

  const int64_t channels, width;
  const Packing packing;
  const int64_t packed, packed_heads;
  const int workers;

  Rows entry_rows;  // [entries, 2 · packed] key and message
  Rows m;           // [slots, packed], in the order of the rows
  Rows softmax;     // [slots, 2 · packed_heads] the shift, and one over the mass
  int64_t saved_size;
  std::vector<int64_t> active_before;  // [tasks, T]

  // f(pack, its index, whether there are neither gates nor weights), with types that say so.
  template <class F>
  void for_packs(F f) const {
    packing.with_pack([&](auto pack) {
      for (int64_t index = 0; index < packing.count; ++index) {
        tensors.gate || targets.weight ? f(pack, index, Fixed<false>{})
                                       : f(pack, index, Fixed<true>{});
      }
    });
  }

  Picked<const float> input(int type, const int32_t* rows) const {
    return {{tensors.h[type], channels}, rows};
  }
};

// Matrices of one shape, each with its bias as the last row.
struct Maps {
  float* data;
  int64_t height, width;  // without the bias; padded

  Maps(Carver& carver, int64_t count, int64_t height, int64_t width)
      : data(carver.take(count * (height + 1) * width)), height(height), width(width) {}
  Rows operator[](int64_t i) const { return {data + i * (height + 1) * width, width}; }
  float* bias(int64_t i) const { return (*this)[i][height]; }
};

// The weights or their gradients, in the kernels' order. For use with Carved, on zeros.
struct Weights {
  Maps query;   // C to packed
  Maps send;    // C to 2 · packed
  Maps update;  // packed to width
  Maps norm;    // a weight and a bias of `width`
  float* gate;  // [T, lanes]

  Weights(Carver& carver, const Layout& call);
  void fill(const Layout& call) const;
  void write(const Layout& call, const Tensors& to) const;
};

inline Incoming incoming(const Layout& call, const Weights& weights, int64_t t, int64_t pack) {
  return {call.targets.entry,
          call.targets.lane,
          call.targets.weight,
          call.tables.variant + t * call.lanes,
          weights.gate + t * call.lanes,
          call.entry_rows.data + pack * call.packing.width,
          call.entry_rows.stride,
          call.packed};
}

// Up to kBatch rows of one type and time. The first `active` have edges, and the first `contested`
// more than one. A lone edge takes the whole softmax, so its row needs no query.
struct Batch {
  int type, time, prototype;
  int64_t begin, contested, active, size;
  int64_t saved_row;
  int64_t ahead;  // how many of the following rows, up to kBatch, are of the same task
};

template <class F>
void for_batches(const Layout& call, int worker, F f) {
  const Targets& rows = call.targets;
  for_share(worker, call.workers, call.target_tasks, [&](int64_t task) {
    const int type = rows.task_type[task];
    const int64_t first = task * call.window, task_end = rows.tiles[first + call.window - 1].end;
    for (int t = 0; t < call.window; ++t) {
      const TargetTile tile = rows.tiles[first + t];
      int64_t lone = tile.begin;
      while (lone < tile.idle && rows.end[lone] - rows.begin[lone] > 1) ++lone;
      for (int64_t begin = tile.begin; begin < tile.end; begin += kBatch) {
        const int64_t size = std::min(kBatch, tile.end - begin);
        const auto up_to = [&](int64_t row) { return std::clamp<int64_t>(row - begin, 0, size); };
        f(Batch{type, t, call.tables.query[t * call.types + type], begin, up_to(lone),
                up_to(tile.idle), size,
                call.active_before[first + t] + std::min<int64_t>(begin, tile.idle) - tile.begin,
                std::min(kBatch, task_end - begin - size)});
      }
    }
  });
}

// Fetches the rows of `data` that the batch after this one will use.
template <class AnyBatch>
void prefetch_next(const AnyBatch& batch, ConstRows data, const int32_t* rows) {
  rows += batch.begin + batch.size;
  for (int64_t i = 0; i < batch.ahead; ++i) prefetch(data[rows[i]], data.stride);
}

// One variant of up to kBatch senders of one lane.
struct SenderBatch {
  int type, lane, variant, group;
  int64_t begin, size, ahead;
  Rows entries;
};

template <class F>
void for_sender_batches(const Layout& call, int worker, F f) {
  const auto each_variant = [&](const SenderTile& tile, int64_t begin, int64_t task_end) {
    const int64_t size = std::min(kBatch, tile.end - begin);
    const int64_t variants = call.tables.variants[tile.lane];
    const int64_t first = tile.entry + (begin - tile.begin) * variants;
    for (int variant = 0; variant < variants; ++variant) {
      int64_t block = tile.lane;
      while (call.tables.variant[block] != variant) block += call.lanes;
      f(SenderBatch{tile.type, tile.lane, variant, call.tables.group[block], begin, size,
                    variant ? 0 : std::min(kBatch, task_end - begin - size),
                    Rows{call.entry_rows[first + variant], call.entry_rows.stride * variants}});
    }
  };
  for_share(worker, call.workers, call.sender_tasks, [&](int64_t task) {
    const int64_t end = call.senders.task_ptr[task + 1];
    for (int64_t i = call.senders.task_ptr[task]; i < end; ++i) {
      const SenderTile& tile = call.senders.tiles[i];
      for (int64_t begin = tile.begin; begin < tile.end; begin += kBatch) {
        each_variant(tile, begin, call.senders.tiles[end - 1].end);
      }
    }
  });
}

}  // namespace GNAS_ISA::attention
