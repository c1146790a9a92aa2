// The backward pass through the edges: from m's gradient to those of queries, entries and gates.
//
// Two threads must never add to one entry. So either each thread adds to a copy of its own while it
// visits the targets, or, where the copies would be large, the targets leave a record per row, from
// which each sender weighs its edges again.
#pragma once

#include "attention/layout.h"

namespace GNAS_ISA::attention {

class EdgeGrads {
 public:
  EdgeGrads(const Layout& call, const Weights& weights);

  // Each worker calls this before its first batch.
  void clear(int worker) const;
  // Fills `query_grad` for the contested rows. `gate_grad` is added to, and may be null.
  void at_targets(int worker, const Batch& batch, Rows query, Rows m_grad, Rows query_grad,
                  float* gate_grad) const;
  // After all targets: fills `entry_grad` [senders, 2 · packed].
  void at_senders(int worker, const SenderBatch& batch, Rows entry_grad, float* gate_grad) const;

 private:
  struct Pass;

  float* copy(int worker) const { return copies_.data() + worker * copy_size_; }

  const Layout& call_;
  const Weights& weights_;
  const bool has_copies_;
  const int64_t copy_size_, record_rows_;
  const Buffer copies_;   // [workers, entries, 2 · packed]
  const Buffer records_;  // [packs, record_rows, record]: by slot, or by worker and row of a batch
  mutable std::vector<int32_t> times_;  // [workers, T], kLine apart
};

}  // namespace GNAS_ISA::attention
