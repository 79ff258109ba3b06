#include "model/cpu/orthogonal.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/parallel.h"

// Unit vectors go through rounds of plane rotations, each between random pairs of coordinates
// (Kac's walk). A round nearly doubles the coordinates that a vector is spread over, so a few dozen
// give Gaussian entries, at a hundredth of the cost of a QR decomposition.

namespace rwkvtrain::cpu {
namespace {

constexpr int64_t kVectorsInTask = 16;

struct Rotation {
  int32_t first, second;
  float cosine, sine;
};

std::vector<Rotation> draw_rotations(int64_t length, Random& random) {
  // The extra rounds bring the entries' fourth moment within 1% of that of a uniformly random
  // orthogonal matrix.
  const int64_t rounds = static_cast<int64_t>(std::bit_width(uint64_t(length))) * 9 / 8 + 8;
  std::vector<int32_t> order(length);
  std::iota(order.begin(), order.end(), 0);
  std::vector<Rotation> rotations;
  rotations.reserve(rounds * length / 2);
  for (int64_t round = 0; round < rounds; ++round) {
    for (int64_t i = length - 1; i > 0; --i) std::swap(order[i], order[random.below(i + 1)]);
    for (int64_t i = 0; i + 1 < length; i += 2) {
      // Angles near 45 degrees spread fastest.
      const double sine = random.uniform(0.5, 0.87);
      const double cosine = std::sqrt(1 - sine * sine) * (random.below(2) == 0 ? 1 : -1);
      rotations.push_back(
          {order[i], order[i + 1], static_cast<float>(cosine), static_cast<float>(sine)});
    }
  }
  return rotations;
}

}  // namespace

void random_orthogonal(float* matrix, int64_t rows, int64_t cols, double gain, Random random) {
  const int64_t length = std::max(rows, cols);
  const std::vector<Rotation> rotations = draw_rotations(length, random);
  const int64_t between_vectors = rows < cols ? cols : 1;
  const int64_t between_coordinates = rows < cols ? 1 : cols;

  parallel_ranges(std::min(rows, cols), kVectorsInTask, [&](int64_t first, int64_t last) {
    std::vector<std::array<float, kVectorsInTask>> coordinates(length);
    for (int64_t i = first; i < last; ++i) coordinates[i][i - first] = static_cast<float>(gain);
    for (const Rotation rotation : rotations) {
      float* x = coordinates[rotation.first].data();
      float* y = coordinates[rotation.second].data();
#pragma omp simd
      for (int64_t i = 0; i < kVectorsInTask; ++i) {
        const float turned = rotation.cosine * x[i] - rotation.sine * y[i];
        y[i] = rotation.sine * x[i] + rotation.cosine * y[i];
        x[i] = turned;
      }
    }
    for (int64_t c = 0; c < length; ++c) {
      for (int64_t i = first; i < last; ++i) {
        matrix[i * between_vectors + c * between_coordinates] = coordinates[c][i - first];
      }
    }
  });
}

}  // namespace rwkvtrain::cpu
