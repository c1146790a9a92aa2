// index_edges of gnas_fast/graph/adjacency.py for an unweighted graph, in three sweeps over the
// edges. A mini-batch loop indexes a new graph every step, where torch's many calls would dominate.
#include <cmath>

#include "graph/group.h"

namespace GNAS_ISA {
namespace {

using Ids = std::vector<int32_t>;

struct Indexing {
  const int32_t *from, *to;  // [given]
  int64_t given, inputs, outputs, loops;
  int32_t *input_row, *output_row, *own, *in_ptr, *source, *target, *id;
  float* gcn;
  int32_t *out_ptr, *out_edge, *out_target;

  // f(source, target, id) for each edge, with the given loops replaced.
  template <class F>
  void for_edges(F f) const {
    for (int32_t e = 0; e < given; ++e) {
      if (!loops || from[e] != to[e]) f(from[e], to[e], e);
    }
    for (int32_t node = 0; node < loops; ++node) f(node, node, int32_t(given + node));
  }
};

// Fills `rows` with the rows by falling size, and returns each row's position.
Ids largest_first(Ids sizes, int32_t* rows) {
  const int32_t largest = sizes.empty() ? 0 : *std::max_element(sizes.begin(), sizes.end());
  for (int32_t& size : sizes) size = largest - size;
  Ids ptr(largest + 2);
  group(sizes.data(), sizes.size(), largest + 1, rows, ptr.data());
  for (size_t position = 0; position < sizes.size(); ++position) sizes[rows[position]] = position;
  return sizes;
}

void fill_ptr(int32_t* ptr, const Ids& degree, const int32_t* rows) {
  ptr[0] = 0;
  for (size_t i = 0; i < degree.size(); ++i) ptr[i + 1] = ptr[i] + degree[rows[i]];
}

int64_t index_edges(const Indexing g) {
  const int64_t first_own = g.inputs - g.outputs;  // 0 unless the graph is bipartite
  Ids in_degree(g.outputs), out_degree(g.inputs);
  g.for_edges([&](int32_t u, int32_t v, int32_t) { ++out_degree[u], ++in_degree[v]; });
  Ids reads = out_degree;
  for (int64_t u = first_own; u < g.inputs; ++u) reads[u] = std::max(reads[u], 1);
  const Ids source_position = largest_first(reads, g.input_row);
  const Ids target_position = largest_first(in_degree, g.output_row);
  fill_ptr(g.in_ptr, in_degree, g.output_row), fill_ptr(g.out_ptr, out_degree, g.input_row);

  std::vector<float> scale(g.inputs);  // by source position
  for (int64_t u = 0; u < g.inputs; ++u) {
    const int32_t degree = u < first_own ? out_degree[u] : in_degree[u - first_own];
    scale[source_position[u]] = degree ? 1 / std::sqrt(float(degree)) : 0;
  }

  // Edges go to their sources first, and from there to their targets, lowest source id first.
  // Until then, out_edge holds their ids.
  Ids next(g.inputs);
  for (int64_t u = 0; u < g.inputs; ++u) next[u] = g.out_ptr[source_position[u]];
  g.for_edges([&](int32_t u, int32_t v, int32_t id) {
    const int32_t place = next[u]++;
    g.out_edge[place] = id, g.out_target[place] = target_position[v];
  });
  next.assign(g.in_ptr, g.in_ptr + g.outputs);
  for (int64_t node = 0; node < g.inputs; ++node) {
    const int32_t u = source_position[node];
    const int32_t later = g.out_ptr[source_position[std::min(node + 8, g.inputs - 1)]];
    __builtin_prefetch(g.out_target + later), __builtin_prefetch(g.out_edge + later);
    for (int32_t i = g.out_ptr[u]; i < g.out_ptr[u + 1]; ++i) {
      const int32_t e = next[g.out_target[i]]++;
      g.source[e] = u, g.id[e] = g.out_edge[i], g.out_edge[i] = e;
    }
  }
  for (int32_t v = 0; v < g.outputs; ++v) {
    g.own[v] = source_position[first_own + g.output_row[v]];
    for (int32_t e = g.in_ptr[v]; e < g.in_ptr[v + 1]; ++e) {
      g.target[e] = v, g.gcn[e] = scale[g.source[e]] * scale[g.own[v]];
    }
  }
  return g.inputs - std::count(reads.begin(), reads.end(), 0);
}

}  // namespace

// `sources` receives the number of input rows that are read.
GNAS_EXPORT gnas_index_edges(const void* call, int64_t* sources) {
  return guarded([&] { *sources = index_edges(*static_cast<const Indexing*>(call)); });
}

}  // namespace GNAS_ISA
