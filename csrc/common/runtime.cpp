#include "common/runtime.h"

#include <sys/mman.h>

#include <string_view>

namespace GNAS_ISA {
namespace {

// A stable C export of torch's CPU library. Python passes its address in, so that the
// build needs none of torch's headers and one binary serves every torch version.
int (*torch_parallel_for)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*);

}  // namespace

void run_on_threads(int count, void (*work)(int64_t, int64_t, void*), void* context) {
  torch_parallel_for(0, count, 1, work, context);
}

// Page faults would cost a large new buffer more than the kernel that fills it.
void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t begin = (uintptr_t(memory) + kHuge - 1) & -kHuge;
  const uintptr_t end = (uintptr_t(memory) + bytes) & -kHuge;
  if (begin + kHuge < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

Buffer::Buffer(int64_t size, Contents contents) {
  const int64_t bytes = 4 * whole_lines(std::max<int64_t>(size, 1));
  data_.reset(static_cast<float*>(std::aligned_alloc(4 * kLine, bytes)));
  if (!data_) throw std::bad_alloc();
  prefer_huge_pages(data(), bytes);
  if (contents == kZeros) std::memset(data(), 0, bytes);
}

GNAS_EXPORT gnas_use_threads(decltype(torch_parallel_for) loop) {
  torch_parallel_for = loop;
  // glibc hands freed memory back to the system, to be faulted in again by the next step, until it
  // has seen a block as large as that step's buffers. This block is never touched.
  void* volatile block = std::malloc(31 << 20);
  std::free(block);
  return 0;
}

struct Region {
  void* memory;
  int64_t bytes;
};

GNAS_EXPORT gnas_prefer_huge_pages(const Region* region) {
  prefer_huge_pages(region->memory, region->bytes);
  return 0;
}

// Called on the baseline build, which runs anywhere.
GNAS_EXPORT gnas_processor_runs(const char* instruction_set) {
  const std::string_view name = instruction_set;
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (name == "avx2") return avx2;
#ifdef GNAS_EMULATE_AVX512
  if (name == "avx512") return avx2;
#endif
  if (name == "avx512") {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  }
#endif
  return name == "baseline";
}

}  // namespace GNAS_ISA
