// What gnas_fast/ops/mixed/cpu.py passes in, field for field.
#pragma once

#include <cstdint>

namespace GNAS_ISA::mixed {

// Numbered as in candidates.py.
enum Coefficient { kNone = -2, kIdentity, kConst, kGcn, kGat, kSymGat, kCos, kLinear, kGeneLinear };
enum Aggregator { kSum, kMean, kMax, kMlp };

struct Unit {
  int32_t coefficient, aggregator, activation, input, output, weights, mlp;
};

// See graph/adjacency.py.
struct Adjacency {
  const int32_t *input_row, *output_row, *own, *in_ptr, *source, *target, *id;
  const float *weight, *gcn;
  const int32_t *out_ptr, *out_edge, *out_target;
};

// The inputs, or their gradients, which are null where not wanted.
struct Tensors {
  float* x;           // [rows, inputs, in]
  float* mix;         // [units]
  float* project;     // [K, in, C]; null if x is projected already
  float* attention;   // [K, 3, C]
  float* bias;        // [K, C]
  float* mlp_weight;  // [M, 2, C, C]
  float* mlp_bias;    // [M, C]
};

struct Call {
  Adjacency graph;
  int64_t rows, sources, targets, edges;
  const Unit* units;
  int64_t num_units, inputs, outputs, in_channels, channels;
  const int64_t* dropout_key;  // null without dropout
  int64_t dropout_threshold;
  double kept_scale;
  const int64_t* constant_inputs;  // [inputs] whose gradients may be left zero; or null
  int64_t threads;                 // both passes must plan for the same number
  int64_t keep;                    // whether a backward pass follows
  Tensors tensors;
};

}  // namespace GNAS_ISA::mixed
