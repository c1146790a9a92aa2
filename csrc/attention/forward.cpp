// The attention's forward pass: project every sender, then take each batch of target rows from its
// queries to its outputs.
#include <cfloat>

#include "attention/update.h"

namespace GNAS_ISA::attention {
namespace {

// A row is first summed with no shift. If its mass lies within this factor of 1, nothing overflowed
// or vanished, and its maximum is never needed.
constexpr float kTameMass = 1e9f;

struct Scratch {
  Rows query, activated, linear;
  float* run;

  Scratch(Carver& carver, const Layout& call)
      : query{carver.take(kBatch * call.packed), call.packed},
        activated{carver.take(kBatch * call.packed), call.packed},
        linear{carver.take(kBatch * call.width), call.width},
        run(carver.take(L * call.width)) {}
};

// Adds one pack's messages to `sums` and their shares to `mass`, with no shift.
template <bool Plain, class Pack>
GNAS_STAGE void sum_messages(Pack pack, const Incoming& in, const Targets& rows, const Batch& batch,
                             Rows query, Rows sums, V* mass) {
  Pairs<Pack, Plain> pairs;
  const auto drain = [=, &pairs, offset = in.message_offset] {
    PairHeads<Pack> shares;
    pairs.for_vectors([&](int first, Each q, Each key, V gate, const V*) GNAS_LAMBDA {
      shares.put(first, exp2(score(Several<Pack>{pack}, q, key, gate)));
    });
    pairs.for_owners([&](int i, int64_t begin, int64_t end) GNAS_LAMBDA {
      V own_mass = mass[i];
      pack.adding_to(sums[i], [&](auto& total) GNAS_LAMBDA {
        for (int64_t n = begin; n < end; ++n) {
          own_mass += shares[n];
          add_scaled(pack, total, Plain ? shares[n] : shares[n] * pairs.weight[n],
                     pairs.key[n] + offset);
        }
      });
      mass[i] = own_mass;
    });
  };
  const auto query_of = [query](int i) GNAS_LAMBDA { return query[i]; };
  pairs.stream(batch.active, in.gate, in.weight,
               list_incoming(pack, in, rows, batch.begin, query_of), drain);
}

// Saves one pack's columns of m and of the softmax.
template <bool Plain, class Pack>
GNAS_STAGE void attend_rows(Pack pack, const Layout& call, const Incoming& in, const Batch& batch,
                            int64_t index, const Scratch& scratch) {
  const int64_t column = index * call.packing.width, heads = call.packed_heads;
  const Targets rows = call.targets;
  const Rows query = scratch.query.shifted(column), sums = scratch.activated.shifted(column);
  const Rows m = call.m.from(batch.saved_row).shifted(column);
  const Rows softmax = call.softmax.from(batch.saved_row).shifted(index * pack.kHeads);
  V masses[kBatch] = {};
  sum_messages<Plain>(pack, in, rows, batch, query, sums, masses);
  for (int64_t i = 0, row = batch.begin; i < batch.active; ++i, ++row) {
    V shift = {}, mass = masses[i];
    if (!all((mass < kTameMass) & (mass > 1 / kTameMass))) [[unlikely]] {
      V* total = reinterpret_cast<V*>(sums[i]);
      std::fill_n(total, int(pack.vectors), V{});
      shift = peak_score(pack, in, rows.begin[row], rows.end[row], query[i], splat(-FLT_MAX));
      mass = attend(pack, in, rows.begin[row], rows.end[row], query[i], shift, total);
      mass = mass == 0.f ? splat(__builtin_inff()) : mass;  // every block is off: m = 0
    }
    const V inverse = 1.f / mass;
    for (int c = 0; c < pack.vectors * L; c += L) store(m[i] + c, load(sums[i] + c) * inverse);
    pack.store_heads(softmax[i], shift), pack.store_heads(softmax[i] + heads, inverse);
  }
}

template <class Count>
GNAS_STAGE void write_rows(Count vectors, const Layout& call, const Weights& weights,
                           const Batch& batch, const Scratch& scratch, Picked<float> rows) {
  const OuterRows<Count> out{vectors, rows, call.channels};
  const float *gain = weights.norm[batch.type].data, *bias = weights.norm.bias(batch.type);
  const bool norm = call.tensors.norm;
  const auto write = [=, C = call.channels](int64_t first, int count, auto y) GNAS_LAMBDA {
    const V inverse = norm ? y.centre(C) : V{};
    GNAS_UNROLL for (int lane = 0; lane < L; ++lane) {
      for (int c = 0; lane < count && c < vectors * L; c += L) {
        out.put(first + lane, c,
                norm ? y(lane, c) * inverse[lane] * load(gain + c) + load(bias + c) : y(lane, c));
      }
    }
  };
  for_updated(
      vectors, call, weights, batch, scratch.linear, scratch.run,
      [=](int64_t i) GNAS_LAMBDA { out.fetch(i); }, write);
}

// Fills scratch.linear.
void attend_batch(const Layout& call, const Weights& weights, const Scratch& scratch,
                  const Batch& batch) {
  project_queries(call, weights, batch, scratch.query);
  std::fill(scratch.activated[0], scratch.activated[batch.active], 0.f);
  call.for_packs([&](auto pack, int64_t index, auto plain) {
    attend_rows<plain>(pack, call, incoming(call, weights, batch.time, index), batch, index,
                       scratch);
  });
  const float* m = call.m[batch.saved_row];
  for (int64_t c = 0, end = batch.active * call.packed; c < end; c += L) {
    store(scratch.activated.data + c, gelu(load(m + c)).value);
  }
  multiply(batch.active, call.width, call.packed, scratch.activated, weights.update[batch.type],
           Assign{scratch.linear});
}

void run_batch(const Layout& call, const Weights& weights, const Scratch& scratch,
               const Batch& batch, float* output) {
  const Picked<float> out{{output, call.channels}, call.targets.output_row + batch.begin};
  if (batch.prototype < 0) {
    const auto h = call.input(batch.type, call.targets.input_row + batch.begin);
    for (int64_t i = 0; i < batch.size; ++i) std::copy_n(h[i], call.channels, out[i]);
    return;
  }
  if (batch.active) attend_batch(call, weights, scratch, batch);
  with_vectors(call.width,
               [&](auto vectors) { write_rows(vectors, call, weights, batch, scratch, out); });
}

void forward(const Layout& call, float* const* outputs) {
  const Carved<Weights> carved(1, Buffer::kZeros, call);
  const Weights& weights = carved[0];
  weights.fill(call);
  const Carved<Scratch> scratch(call.workers, Buffer::kAnything, call);
  parallel(call.workers, [&](int worker) {
    for_sender_batches(call, worker, [&](const SenderBatch& batch) {
      prefetch_next(batch, {call.tensors.h[batch.type], call.channels}, call.senders.input_row);
      multiply(batch.size, 2 * call.packed, call.channels,
               call.input(batch.type, call.senders.input_row + batch.begin),
               weights.send[batch.group],
               AssignPlus{batch.entries, weights.send.bias(batch.group)});
    });
  });
  parallel(call.workers, [&](int worker) {
    for_batches(call, worker, [&](const Batch& batch) {
      run_batch(call, weights, scratch[worker], batch, outputs[batch.type]);
    });
  });
}

}  // namespace

// outputs: per type, [rows, C]
GNAS_EXPORT gnas_attention_forward(const Call* call, float* saved, float* const* outputs) {
  return guarded([&] { forward(Layout(*call, saved), outputs); });
}

}  // namespace GNAS_ISA::attention
