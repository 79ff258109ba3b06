#pragma once

#include <cstdint>

#include "base/random.h"

namespace rwkvtrain::cpu {

// Fills a row-major matrix with random rows or columns, whichever are fewer, that are orthonormal
// times `gain`.
void random_orthogonal(float* matrix, int64_t rows, int64_t cols, double gain, Random random);

}  // namespace rwkvtrain::cpu
