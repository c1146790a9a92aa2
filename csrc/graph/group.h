// The counting sort behind gnas_fast.graph.sorting.group.
#pragma once

#include "common/runtime.h"

namespace GNAS_ISA {

// order: [size]; ptr: [count + 1]
void group(const int32_t* keys, int64_t size, int64_t count, int32_t* order, int32_t* ptr);

}  // namespace GNAS_ISA
