#include "mixed/slots.h"

namespace GNAS_ISA::mixed {
namespace {

constexpr int64_t kRowsAhead = 8;

// f(tile) for each thread's part of `count` rows.
template <class F>
void for_ranges(const Layout& call, int64_t count, F f) {
  parallel(call.workers, [&](int id) {
    f(Tile{int32_t(count * id / call.workers), int32_t(count * (id + 1) / call.workers)});
  });
}

}  // namespace

Slots Slots::inputs(const Layout& call, float* data) {
  return {
      call, data, &Unit::input, call.inputs, call.graph.input_row, call.sources, call.in_channels};
}

Slots Slots::outputs(const Layout& call, float* data) {
  return {call,         data,         &Unit::output, call.outputs, call.graph.output_row,
          call.targets, call.channels};
}

Slots::Slots(const Layout& call, float* data, int32_t Unit::* member, int64_t slots,
             const int32_t* order, int64_t rows, int64_t channels)
    : call_(call),
      data_(data),
      member_(member),
      order_(order),
      rows_(rows),
      channels_(channels),
      width_(padded(channels)) {
  std::vector<int> users(slots);
  for (const std::vector<int>& team : call.teams) {
    // identity reads across tiles, so its slots count as shared.
    for (int k : team) users[slot(k)] += call.units[k].coefficient == kIdentity ? 2 : 1;
  }
  for (int count : users) sole_.push_back(count == 1);
}

// f(the slot's OuterRows)
template <class F>
void Slots::with_rows(int64_t slot, F f) const {
  const Picked<float> rows{{data_ + slot * channels_, int64_t(sole_.size()) * channels_}, order_};
  with_vectors(width_,
               [&](auto vectors) { f(OuterRows<decltype(vectors)>{vectors, rows, channels_}); });
}

void Slots::read_slot(int64_t slot, Tile tile, Rows to) const {
  with_rows(slot, [=, last = rows_ - 1](auto rows) {
    for (int64_t i = 0; i < tile.size(); ++i) {
      rows.fetch(std::min(tile.begin + i + kRowsAhead, last));
      for (int c = 0; c < rows.vectors * L; c += L) store(to[i] + c, rows.get(tile.begin + i, c));
    }
  });
}

void Slots::read_shared(Rows to) const {
  for_ranges(call_, rows_, [&](Tile range) {
    for (size_t slot = 0; slot < sole_.size(); ++slot) {
      if (!sole_[slot]) read_slot(slot, range, to.from(slot * rows_ + range.begin));
    }
  });
}

Sums::Sums(const Slots& slots, bool reversed)
    : Slots(slots), part_(call_.num_units), slot_parts_(sole_.size()) {
  for (const std::vector<int>& team : call_.teams) {
    const int own = int(first_.size());  // this team's parts start here
    for (int k : team) {
      if (is_sole(k)) continue;
      std::vector<int>& parts = slot_parts_[slot(k)];
      if (parts.empty() || parts.back() < own) parts.push_back(first_.size()), first_.push_back(k);
      part_[k] = parts.back();
      if (reversed) first_[part_[k]] = k;
    }
  }
  buffer_ = Buffer(part_row(first_.size()) * width_);
}

// Each of `parts` starts at the tile's first row.
void Sums::write(int64_t slot, Tile tile, const float* const* parts, int count) const {
  with_rows(slot, [=, last = rows_ - 1](auto rows) {
    for (int64_t i = 0; i < tile.size(); ++i) {
      rows.fetch(std::min(tile.begin + i + kRowsAhead, last));
      for (int c = 0; c < rows.vectors * L; c += L) {
        V total = {};
        for (int part = 0; part < count; ++part)
          total += load(parts[part] + i * rows.vectors * L + c);
        rows.put(tile.begin + i, c, total);
      }
    }
  });
}

void Sums::write_shared() const {
  for_ranges(call_, rows_, [&](Tile range) {
    for (size_t slot = 0; slot < sole_.size(); ++slot) {
      const float* parts[kMostTeams];
      int count = 0;
      for (int part : slot_parts_[slot]) {
        parts[count++] = buffer_.data() + (part_row(part) + range.begin) * width_;
      }
      if (!sole_[slot]) write(slot, range, parts, count);
    }
  });
}

}  // namespace GNAS_ISA::mixed
