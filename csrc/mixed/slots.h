// Rows on their way between the caller's tensors and the adjacency's order. A *slot* is one of a
// call's inputs or outputs. One that a single unit uses is moved by that unit, a tile at a time,
// while the tile is in the cache. The others are moved before or after all units.
#pragma once

#include "mixed/layout.h"

namespace GNAS_ISA::mixed {

// x, y or the gradient of either: [rows, slots, channels].
class Slots {
 public:
  static Slots inputs(const Layout& call, float* data);
  static Slots outputs(const Layout& call, float* data);

  bool is_sole(int k) const { return sole_[slot(k)]; }
  void read(int k, Tile tile, Rows to) const { read_slot(slot(k), tile, to); }
  // Reads the slots that are not sole into `to` [slots · rows, width].
  void read_shared(Rows to) const;

 protected:
  Slots(const Layout& call, float* data, int32_t Unit::* member, int64_t slots,
        const int32_t* order, int64_t rows, int64_t channels);

  int slot(int k) const { return call_.units[k].*member_; }
  template <class F>
  void with_rows(int64_t slot, F f) const;
  void read_slot(int64_t slot, Tile tile, Rows to) const;

  const Layout& call_;
  float* data_;
  int32_t Unit::* member_;
  const int32_t* order_;
  int64_t rows_, channels_, width_;
  std::vector<bool> sole_;
};

// Slots that units add to. A team has a *part*, rows of its own, for each shared slot that it uses.
class Sums : private Slots {
 public:
  // `reversed` is the order in which a team runs its units.
  Sums(const Slots& slots, bool reversed);

  // Calls f(the tile's rows) for unit k to add to.
  template <class F>
  void add(Worker worker, int k, Tile tile, F f) const {
    const int64_t row = is_sole(k) ? worker.id * kTileRows : part_row(part_[k]) + tile.begin;
    const Rows rows = Rows{buffer_.data(), width_}.from(row);
    if (is_sole(k) || first_[part_[k]] == k) std::fill(rows[0], rows[tile.size()], 0.f);
    f(rows);
    if (is_sole(k) && data_) write(slot(k), tile, &rows.data, 1);
  }

  void write_shared() const;

 private:
  int64_t part_row(int64_t part) const { return call_.workers * kTileRows + part * rows_; }
  void write(int64_t slot, Tile tile, const float* const* parts, int count) const;

  std::vector<int> part_, first_;  // each unit's part; each part's first unit
  std::vector<std::vector<int>> slot_parts_;
  Buffer buffer_{0};
};

}  // namespace GNAS_ISA::mixed
