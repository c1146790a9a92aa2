// What gnas_fast/ops/attention/cpu.py passes in, field for field. index.py explains the index.
#pragma once

#include <cstdint>

namespace GNAS_ISA::attention {

struct Tables {
  const int32_t *variant, *group, *variants, *query;
};

struct TargetTile {
  int32_t begin, idle, end;
};

struct Targets {
  const int32_t* task_type;
  const TargetTile* tiles;
  const int32_t *input_row, *output_row, *begin, *end, *slot, *slot_of, *entry, *lane;
  const float* weight;
};

struct SenderTile {
  int32_t type, lane, begin, end, entry;
};

struct Senders {
  const int32_t* task_ptr;
  const SenderTile* tiles;
  const int32_t *input_row, *ptr, *target;
  const float* weight;
};

// The inputs, or their gradients, which are null where not wanted.
struct Tensors {
  float* const* h;  // per type, [rows, C]
  float* query;     // [prototypes, C + 1, C]
  float* send;      // [groups, 2, H, C + 1, w]
  float* update;    // [types, C + 1, C]
  float* norm;      // [types, 2, C]; null without LayerNorm
  float* gate;      // [T, lanes]; may be null
};

struct Call {
  Tables tables;
  Targets targets;
  Senders senders;
  int64_t slots, entries, target_tasks, sender_tasks, edges;
  int64_t window, lanes, types, prototypes, groups, heads, head_width;
  const int64_t* input_rows;  // per type
  int64_t one_to_one;         // whether each input row is the input of exactly one output row
  Tensors tensors;
  int64_t threads;
};

}  // namespace GNAS_ISA::attention
