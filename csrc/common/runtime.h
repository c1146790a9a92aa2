// Threads, working memory and the edge of the C interface.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "common/vector.h"

// Arguments arrive as structs of 64-bit fields. The result is nonzero if memory ran out.
#define GNAS_EXPORT extern "C" __attribute__((visibility("default"))) int

namespace GNAS_ISA {

template <class F>
int guarded(F f) noexcept {
  try {
    f();
    return 0;
  } catch (const std::bad_alloc&) {
    return 1;
  }
}

// torch's pool, so torch.set_num_threads holds and no second pool competes for the cores.
void run_on_threads(int count, void (*work)(int64_t, int64_t, void*), void* context);

// f(0), ..., f(count - 1), spread over the threads. f must not throw.
template <class F>
void parallel(int count, F f) {
  const auto work = [](int64_t begin, int64_t end, void* context) {
    for (int64_t i = begin; i < end; ++i) (*static_cast<F*>(context))(int(i));
  };
  count == 1 ? f(0) : run_on_threads(count, work, &f);
}

// Calls f(job) for a worker's share of jobs whose sizes fall. The share is fixed, so that sums
// have the same bits in every run, and dealt back and forth, so that it is fair.
template <class F>
GNAS_INLINE void for_share(int worker, int workers, int64_t jobs, F f) {
  for (int64_t round = 0; round * workers < jobs; ++round) {
    const int64_t job = round * workers + (round % 2 ? workers - 1 - worker : worker);
    if (job < jobs) f(job);
  }
}

void prefer_huge_pages(void* memory, int64_t bytes);

constexpr int64_t kLine = 16;  // floats in a cache line

constexpr int64_t whole_lines(int64_t floats) { return divide_up(floats, kLine) * kLine; }

// Floats on the heap, aligned to a cache line.
class Buffer {
 public:
  enum Contents { kAnything, kZeros };

  explicit Buffer(int64_t size, Contents contents = kAnything);
  float* data() const { return data_.get(); }

 private:
  struct Free {
    void operator()(float* p) const { std::free(p); }
  };
  std::unique_ptr<float, Free> data_;
};

// Hands out consecutive parts of one block. Without a block, it only measures them.
struct Carver {
  float* block = nullptr;
  int64_t used = 0;

  float* take(int64_t floats) {
    used += whole_lines(floats);
    return block ? block + used - whole_lines(floats) : nullptr;
  }
};

// `count` values of Parts, each made by Parts(carver, arguments...) from one shared block.
template <class Parts>
class Carved {
 public:
  template <class... Arguments>
  Carved(int64_t count, Buffer::Contents contents, const Arguments&... arguments)
      : size_(measure(arguments...)), buffer_(count * size_, contents) {
    Carver carver{buffer_.data()};
    parts_.reserve(count);
    for (int64_t i = 0; i < count; ++i) parts_.emplace_back(carver, arguments...);
  }

  const Parts& operator[](int64_t i) const { return parts_[i]; }

  // Adds every value's floats to the first's, in a fixed order.
  void sum_into_first() const {
    for (int64_t i = 1; i < int64_t(parts_.size()); ++i) {
      for (int64_t c = 0; c < size_; c += L) {
        add_to(buffer_.data() + c, load(buffer_.data() + i * size_ + c));
      }
    }
  }

 private:
  template <class... Arguments>
  static int64_t measure(const Arguments&... arguments) {
    Carver carver;
    Parts(carver, arguments...);
    return carver.used;
  }

  int64_t size_;
  Buffer buffer_;
  std::vector<Parts> parts_;
};

}  // namespace GNAS_ISA
