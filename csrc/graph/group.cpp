#include "graph/group.h"

namespace GNAS_ISA {

void group(const int32_t* keys, int64_t size, int64_t count, int32_t* order, int32_t* ptr) {
  std::fill_n(ptr, count + 1, 0);
  for (int64_t i = 0; i < size; ++i) ++ptr[keys[i]];
  for (int64_t key = 0; key < count; ++key) ptr[key + 1] += ptr[key];
  for (int64_t i = size - 1; i >= 0; --i) order[--ptr[keys[i]]] = int32_t(i);
}

struct Grouping {
  const int32_t* keys;
  int64_t size, count;
  int32_t *order, *ptr;
};

GNAS_EXPORT gnas_group(const Grouping* call) {
  group(call->keys, call->size, call->count, call->order, call->ptr);
  return 0;
}

}  // namespace GNAS_ISA
