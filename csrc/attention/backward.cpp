// The attention's backward pass. Each batch of target rows goes back from its outputs to its
// queries; then each batch of senders goes back from its entries.
#include "attention/edge_grads.h"
#include "attention/update.h"

namespace GNAS_ISA::attention {
namespace {

struct Transposed {
  Maps query, send, update;

  Transposed(Carver& carver, const Layout& call)
      : query(carver, call.prototypes, call.packed, call.width),
        send(carver, call.groups, 2 * call.packed, call.width),
        update(carver, call.types, call.width, call.packed) {}

  void fill(const Layout& call, const Weights& w) const {
    const int64_t C = call.channels;
    for (int i = 0; i < call.prototypes; ++i) transpose(query[i], w.query[i], C, call.packed);
    for (int i = 0; i < call.groups; ++i) transpose(send[i], w.send[i], C, 2 * call.packed);
    for (int i = 0; i < call.types; ++i) transpose(update[i], w.update[i], call.packed, C);
  }
};

struct Scratch {
  Rows query, activated, slope, query_grad, linear, y_grad, entry_grad;
  float* run;

  Scratch(Carver& carver, const Layout& call) {
    const auto rows = [&](int64_t width) { return Rows{carver.take(kBatch * width), width}; };
    for (Rows* part : {&query, &activated, &slope, &query_grad}) *part = rows(call.packed);
    run = carver.take(L * call.width);
    linear = rows(call.width), y_grad = rows(call.width), entry_grad = rows(2 * call.packed);
  }
};

// Adds a product to rows that are not padded.
struct AddTo {
  Picked<float> to;
  GNAS_INLINE void operator()(int64_t i, int64_t c, V x) const {
    store_first(to[i] + c, load_first(to[i] + c, to.rows.stride - c) + x, to.rows.stride - c);
  }
};

struct Backward {
  const Layout& call;
  float* const* output_grads;
  const Tensors& wanted;
  const Weights &weights, &grad;
  const Transposed& transposed;
  const Scratch& scratch;
  const EdgeGrads& edges;
  const int worker;
  const int64_t C = call.channels;
  float* const gate_grad = wanted.gate ? grad.gate : nullptr;

  Picked<float> h_grad(int type, const int32_t* rows) const { return {{wanted.h[type], C}, rows}; }

  void from_targets(const Batch& batch) const {
    const Picked<float> above{{output_grads[batch.type], C}, call.targets.output_row + batch.begin};
    const Picked<float> to = h_grad(batch.type, call.targets.input_row + batch.begin);
    if (batch.prototype < 0) {
      for (int64_t i = 0; to.rows.data && i < batch.size; ++i) {
        if (call.one_to_one) std::fill_n(to[i], C, 0.f);
        for (int64_t c = 0; c < C; c += L) AddTo{to}(i, c, load_first(above[i] + c, C - c));
      }
      return;
    }
    activate(batch);
    multiply(call.tensors.norm ? batch.active : 0, call.width, call.packed, scratch.activated,
             weights.update[batch.type], Assign{scratch.linear});
    with_vectors(call.width, [&](auto vectors) { undo_norm(vectors, batch, above, to); });
    if (!batch.active) return;
    undo_update(batch);
    undo_attention(batch, to);
  }

  void activate(const Batch& batch) const {
    const float* m = call.m[batch.saved_row];
    float *values = scratch.activated.data, *slopes = scratch.slope.data;
    for (int64_t c = 0, end = batch.active * call.packed; c < end; c += L) {
      const auto [value, slope] = gelu(load(m + c));
      store(values + c, value), store(slopes + c, slope);
    }
  }

  // The gradient of LayerNorm's input goes to h's, and to scratch.y_grad.
  template <class Count>
  GNAS_STAGE void undo_norm(Count vectors, const Batch& batch, Picked<float> output_grad,
                            Picked<float> h_grad) const {
    const OuterRows<Count> above{vectors, output_grad, C}, to{vectors, h_grad, C};
    const float* gain = weights.norm[batch.type].data;
    float *gain_grad = grad.norm[batch.type].data, *bias_grad = grad.norm.bias(batch.type);
    float* update_bias_grad = grad.update.bias(batch.type);
    const bool norm = call.tensors.norm, writes = h_grad.rows.data, adds = !call.one_to_one;
    const auto fetch = [=](int64_t i) GNAS_LAMBDA {
      above.fetch(i);
      if (writes) to.fetch(i);
    };
    const auto each = [=, C = C, y_grad = scratch.y_grad](int64_t first, int count,
                                                          auto y) GNAS_LAMBDA {
      const Updated<Count> g{vectors, reinterpret_cast<V*>(y_grad[first])};
      const V inverse = norm ? y.centre(C) : V{};
      for (int c = 0; c < vectors * L; c += L) {
        V by_gain = {}, by_bias = {};
        GNAS_UNROLL for (int lane = 0; lane < L; ++lane) {
          const V own = lane < count ? above.get(first + lane, c) : V{};
          by_gain += own * (y(lane, c) *= inverse[lane]), by_bias += own;
          g(lane, c) = norm ? own * load(gain + c) : own;
        }
        add_to(gain_grad + c, by_gain), add_to(bias_grad + c, by_bias);
      }
      const float share = 1.f / float(C);
      const V mean = g.means(share, g);
      const V along =
          g.means(share, [&](int lane, int c) GNAS_LAMBDA { return g(lane, c) * y(lane, c); });
      for (int c = 0; c < vectors * L; c += L) {  // what this leaves in the padding is never used
        V by_bias = {};
        GNAS_UNROLL for (int lane = 0; lane < L; ++lane) {
          if (lane >= count) continue;
          V& own = g(lane, c);
          if (norm) own = (own - mean[lane] - along[lane] * y(lane, c)) * inverse[lane];
          by_bias += own;
          if (writes) to.put(first + lane, c, adds ? own + to.get(first + lane, c) : own);
        }
        add_to(update_bias_grad + c, by_bias);
      }
    };
    for_updated(vectors, call, weights, batch, scratch.linear, scratch.run, fetch, each);
  }

  // Leaves m's gradient in scratch.slope.
  void undo_update(const Batch& batch) const {
    if (wanted.update) {
      add_outer(grad.update[batch.type], call.packed, call.width, batch.active, scratch.activated,
                scratch.y_grad);
    }
    multiply(batch.active, call.packed, C, scratch.y_grad, transposed.update[batch.type],
             [slope = scratch.slope](int64_t i, int64_t c, V x)
                 GNAS_LAMBDA { store(slope[i] + c, x * load(slope[i] + c)); });
  }

  // Adds the queries' part to h's gradient.
  void undo_attention(const Batch& batch, Picked<float> to) const {
    project_queries(call, weights, batch, scratch.query);
    edges.at_targets(worker, batch, scratch.query, scratch.slope, scratch.query_grad, gate_grad);
    if (wanted.query) {
      add_outer(grad.query[batch.prototype], C, call.packed, batch.contested,
                call.input(batch.type, call.targets.input_row + batch.begin), scratch.query_grad);
      add_rows(grad.query.bias(batch.prototype), call.packed, batch.contested, scratch.query_grad);
    }
    if (!wanted.h[batch.type]) return;
    multiply(batch.contested, call.width, call.packed, scratch.query_grad,
             transposed.query[batch.prototype], AddTo{to});
  }

  void to_senders(const SenderBatch& batch) const {
    prefetch_next(batch, {call.tensors.h[batch.type], C}, call.senders.input_row);
    edges.at_senders(worker, batch, scratch.entry_grad, gate_grad);
    if (wanted.h[batch.type])
      prefetch_next(batch, {wanted.h[batch.type], C}, call.senders.input_row);
    const int32_t* rows = call.senders.input_row + batch.begin;
    if (wanted.send) {
      add_outer(grad.send[batch.group], C, 2 * call.packed, batch.size,
                call.input(batch.type, rows), scratch.entry_grad);
      add_rows(grad.send.bias(batch.group), 2 * call.packed, batch.size, scratch.entry_grad);
    }
    if (!wanted.h[batch.type]) return;
    multiply(batch.size, call.width, 2 * call.packed, scratch.entry_grad,
             transposed.send[batch.group], AddTo{h_grad(batch.type, rows)});
  }
};

void backward(const Layout& call, float* const* output_grads, const Tensors& wanted) {
  const Carved<Weights> weights(1, Buffer::kZeros, call), grads(call.workers, Buffer::kZeros, call);
  const Carved<Transposed> transposed(1, Buffer::kZeros, call);
  weights[0].fill(call), transposed[0].fill(call, weights[0]);
  const Carved<Scratch> scratch(call.workers, Buffer::kAnything, call);
  const EdgeGrads edges(call, weights[0]);
  const auto pass = [&](int worker) {
    return Backward{call,          output_grads,    wanted, weights[0], grads[worker],
                    transposed[0], scratch[worker], edges,  worker};
  };

  if (!call.one_to_one) {
    parallel(call.workers, [&](int worker) {
      for (int type = 0; type < call.types; ++type) {
        const int64_t size = wanted.h[type] ? call.input_rows[type] * call.channels : 0;
        std::fill(wanted.h[type] + size * worker / call.workers,
                  wanted.h[type] + size * (worker + 1) / call.workers, 0.f);
      }
    });
  }
  parallel(call.workers, [&](int worker) {
    edges.clear(worker);
    for_batches(call, worker, [&](const Batch& batch) { pass(worker).from_targets(batch); });
  });
  parallel(call.workers, [&](int worker) {
    for_sender_batches(call, worker,
                       [&](const SenderBatch& batch) { pass(worker).to_senders(batch); });
  });
  grads.sum_into_first();
  grads[0].write(call, wanted);
}

}  // namespace

GNAS_EXPORT gnas_attention_backward(const Call* call, float* saved, float* const* output_grads,
                                    const Tensors* wanted) {
  return guarded([&] { backward(Layout(*call, saved), output_grads, *wanted); });
}

}  // namespace GNAS_ISA::attention
