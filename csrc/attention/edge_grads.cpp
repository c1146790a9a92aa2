#include "attention/edge_grads.h"

namespace GNAS_ISA::attention {
namespace {

constexpr int64_t kCopiedEntriesPerSlot = 4;    // bounds the copies' memory by the records'
constexpr int64_t kMostCopiedFloats = 1 << 21;  // a copy pays only while the cache holds it

// The Records of one pack. A record lies in one piece, and a node's slots follow each other.
template <class Pack>
struct Records {
  Pack pack;
  float* data;

  GNAS_INLINE int64_t width() const { return pack.vectors * L; }
  GNAS_INLINE float* query(int64_t i) const { return data + i * 2 * (width() + pack.kHeads); }
  GNAS_INLINE float* grad(int64_t i) const { return query(i) + width(); }
  GNAS_INLINE float* shift(int64_t i) const { return grad(i) + width(); }
  GNAS_INLINE float* baseline(int64_t i) const { return shift(i) + pack.kHeads; }
};

// The EdgeGrads of a list of pairs whose rows are records.
template <class Pack>
struct Weighed {
  PairHeads<Pack> score, carried;

  template <bool Plain>
  GNAS_INLINE Weighed(Pack pack, const Pairs<Pack, Plain>& pairs, int64_t message_offset,
                      float* gate_grad) {
    const int64_t width = pack.vectors * L;
    pairs.for_vectors([&](int first, Each row, Each key, V gate, const V* weight) GNAS_LAMBDA {
      const RecordAt<Each> record{row, row + width, row + 2 * width,
                                  row + (2 * width + pack.kHeads)};
      const auto edge =
          edge_grad(Several<Pack>{pack}, record, key, key + message_offset, gate, weight);
      score.put(first, edge.score), carried.put(first, edge.carried);
    });
    for (int n = 0; !Plain && gate_grad && n < pairs.size; ++n) {
      gate_grad[pairs.block[n]] += score.sum(n);
    }
  }

  // Adds pair n's part in the gradients of its entry.
  template <class Sums>
  GNAS_INLINE void add_to_entry(Pack pack, int64_t n, const float* record, Sums& key,
                                Sums& message) const {
    add_scaled(pack, key, score[n], record);
    add_scaled(pack, message, carried[n], record + pack.vectors * L);
  }
};

}  // namespace

// One worker's pass over one pack.
struct EdgeGrads::Pass {
  const EdgeGrads& grads;
  const Layout& call;
  int worker;
  int64_t index;
  float* gate_grad;
  int64_t column = index * call.packing.width;

  template <class Pack>
  Records<Pack> records(Pack pack) const {
    return {pack, Records<Pack>{pack, grads.records_.data()}.query(index * grads.record_rows_)};
  }

  auto record_numbers(const Batch& batch) const {
    const int32_t* slots = grads.has_copies_ ? nullptr : call.targets.slot + batch.begin;
    return [slots, own = worker * kBatch](int64_t i)
               GNAS_LAMBDA { return slots ? slots[i] : own + i; };
  }

  template <class Pack>
  GNAS_STAGE void write_records(Pack pack, const Batch& batch, Rows query, Rows m_grad) const {
    const Records<Pack> to = records(pack);
    const auto number = record_numbers(batch);
    const Rows m = call.m.from(batch.saved_row).shifted(column);
    const Rows softmax = call.softmax.from(batch.saved_row).shifted(index * pack.kHeads);
    for (int64_t i = 0, heads = call.packed_heads; i < batch.active; ++i) {
      const int64_t r = number(i);
      const V inverse = pack.heads(softmax[i] + heads);
      for (int c = 0; c < pack.vectors * L; c += L) {
        store(to.query(r) + c, load(query[i] + c));
        store(to.grad(r) + c, load(m_grad[i] + c) * inverse);
      }
      pack.store_heads(to.shift(r), pack.heads(softmax[i]));
      pack.store_heads(to.baseline(r), inverse * dot(pack, m_grad[i], m[i]));
    }
  }

  template <bool Plain, class Pack>
  GNAS_STAGE void walk_targets(Pack pack, const Batch& batch, Rows query_grad) const {
    const Incoming in = incoming(call, grads.weights_, batch.time, index);
    float* const copy = grads.has_copies_ ? grads.copy(worker) : nullptr;
    float* const by_lane = copy && gate_grad ? gate_grad + batch.time * call.lanes : nullptr;
    Pairs<Pack, Plain> pairs;
    const auto drain = [=, &pairs, offset = call.packed, entries = call.entry_rows.data] {
      for (int n = 0; copy && n < pairs.size; ++n) {
        prefetch(copy + (pairs.key[n] - entries), pack.vectors * L);
        if (offset >= kLine) prefetch(copy + (pairs.key[n] - entries) + offset, pack.vectors * L);
      }
      const Weighed<Pack> weighed(pack, pairs, offset, by_lane);
      pairs.for_owners([&](int i, int64_t begin, int64_t end) GNAS_LAMBDA {
        pack.adding_to(query_grad[i], [&](auto& sums) GNAS_LAMBDA {
          for (int64_t n = begin; n < end; ++n)
            add_scaled(pack, sums, weighed.score[n], pairs.key[n]);
        });
      });
      for (int n = 0, count = copy ? pairs.size : 0; n < count; ++n) {
        V* key = reinterpret_cast<V*>(copy + (pairs.key[n] - entries));
        V* message = key + offset / L;
        weighed.add_to_entry(pack, n, pairs.row[n], key, message);
      }
    };
    const auto record_of = [from = records(pack), number = record_numbers(batch)](int i)
                               GNAS_LAMBDA { return from.query(number(i)); };
    pairs.stream(copy ? batch.active : batch.contested, in.gate, in.weight,
                 list_incoming(pack, in, call.targets, batch.begin, record_of), drain);
  }

  // The senders' edges at each of `count` times.
  template <bool Plain, class Pack>
  GNAS_STAGE void walk_senders(Pack pack, const SenderBatch& batch, const int32_t* times, int count,
                               Rows to) const {
    Pairs<Pack, Plain> pairs;
    float* const by_time = gate_grad ? gate_grad + batch.lane : nullptr;
    const auto drain = [=, &pairs, offset = call.packed] {
      const Weighed<Pack> weighed(pack, pairs, offset, by_time);
      pairs.for_owners([&](int i, int64_t begin, int64_t end) GNAS_LAMBDA {
        pack.adding_to(to[i], [&](auto& key) GNAS_LAMBDA {
          pack.adding_to(to[i] + offset, [&](auto& message) GNAS_LAMBDA {
            for (int64_t n = begin; n < end; ++n)
              weighed.add_to_entry(pack, n, pairs.row[n], key, message);
          });
        });
      });
    };
    const auto list = [=, from = records(pack), T = call.window, last = call.edges - 1,
                       lanes = call.lanes, slot_of = call.targets.slot_of,
                       ptr = call.senders.ptr + batch.begin, target = call.senders.target,
                       entries = batch.entries.shifted(column)](int i, auto add) GNAS_LAMBDA {
      for (int64_t e = ptr[i], end = ptr[i + 1]; e < end; ++e) {
        __builtin_prefetch(slot_of + target[std::min(e + 16, last)] * T);
        const int32_t* slots = slot_of + target[e] * T;
        for (int j = 0; j < count; ++j) {
          const int64_t slot = slots[times[j]];
          if (slot < 0) continue;
          prefetch(from.query(slot), 2 * from.width() + 1);
          add(from.query(slot), entries[i], times[j] * lanes, e);
        }
      }
    };
    pairs.stream(batch.size, grads.weights_.gate + batch.lane, call.senders.weight, list, drain);
  }
};

EdgeGrads::EdgeGrads(const Layout& call, const Weights& weights)
    : call_(call),
      weights_(weights),
      has_copies_(call.workers * call.entries <= kCopiedEntriesPerSlot * call.slots &&
                  call.entries * call.entry_rows.stride <= kMostCopiedFloats),
      copy_size_(has_copies_ ? call.entries * call.entry_rows.stride : 0),
      record_rows_(has_copies_ ? call.workers * kBatch : call.slots),
      copies_(call.workers * copy_size_),
      records_(record_rows_ * 2 * (call.packed + call.packed_heads)),
      times_(call.workers * (call.window + kLine)) {}

void EdgeGrads::clear(int worker) const { std::fill_n(copy(worker), copy_size_, 0.f); }

void EdgeGrads::at_targets(int worker, const Batch& batch, Rows query, Rows m_grad, Rows query_grad,
                           float* gate_grad) const {
  std::fill(query_grad[0], query_grad[batch.active], 0.f);
  call_.for_packs([&](auto pack, int64_t index, auto plain) {
    const Pass pass{*this, call_, worker, index, gate_grad};
    pass.write_records(pack, batch, query.shifted(pass.column), m_grad.shifted(pass.column));
    pass.walk_targets<plain>(pack, batch, query_grad.shifted(pass.column));
  });
}

void EdgeGrads::at_senders(int worker, const SenderBatch& batch, Rows entry_grad,
                           float* gate_grad) const {
  std::fill(entry_grad[0], entry_grad[batch.size], 0.f);
  if (has_copies_) {
    for (int other = 0; other < call_.workers; ++other) {
      const Rows from{copy(other) + (batch.entries.data - call_.entry_rows.data),
                      batch.entries.stride};
      for (int64_t i = 0; i < batch.size; ++i) {
        for (int64_t c = 0; c < entry_grad.stride; c += L)
          add_to(entry_grad[i] + c, load(from[i] + c));
      }
    }
    return;
  }
  int32_t* times = &times_[worker * (call_.window + kLine)];
  int count = 0;
  for (int t = 0; t < call_.window; ++t) {
    if (call_.tables.variant[t * call_.lanes + batch.lane] == batch.variant) times[count++] = t;
  }
  call_.for_packs([&](auto pack, int64_t index, auto plain) {
    const Pass pass{*this, call_, worker, index, gate_grad};
    pass.walk_senders<plain>(pack, batch, times, count, entry_grad.shifted(pass.column));
  });
}

}  // namespace GNAS_ISA::attention
