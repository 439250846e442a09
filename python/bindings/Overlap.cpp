// Two arrays share a byte if some sum of the first's strides, less some sum of
// the second's, makes up the distance between them. That is a knapsack problem,
// but once equal strides are merged, views of one buffer leave few choices.

#include "Overlap.h"

#include <algorithm>
#include <numeric>

namespace mla::python {
namespace {

/// Up to `steps` steps of `stride` bytes.
struct Axis {
  bool operator==(const Axis &) const = default;

  int64_t stride, steps;
};

} // namespace

/// The axes that are ever stepped along, outermost first.
static std::vector<Axis> axesOf(const ArrayLayout &array) {
  std::vector<Axis> axes;
  axes.reserve(array.rank);
  for (size_t axis = 0; axis < array.rank; ++axis)
    if (array.sizes[axis] > 1)
      axes.push_back(
          {array.steps[axis] * array.dtype->size(), array.sizes[axis] - 1});
  return axes;
}

/// Whether steps along `axes`, whose strides descend, can add up to `target`.
/// It says yes when `budget` runs out.
static bool canReach(std::span<const Axis> axes, int64_t target, int &budget) {
  --budget;
  if (axes.empty())
    return target == 0;
  auto [stride, steps] = axes.front();
  int64_t innerReach = 0, divisor = stride;
  for (Axis inner : axes.subspan(1)) {
    innerReach += inner.stride * inner.steps;
    divisor = std::gcd(divisor, inner.stride);
  }
  if (target < 0 || target % divisor != 0)
    return false;
  for (int64_t taken = std::min(steps, target / stride);
       taken >= 0 && target - taken * stride <= innerReach; --taken)
    if (budget <= 0 ||
        canReach(axes.subspan(1), target - taken * stride, budget))
      return true;
  return false;
}

bool overlap(const ArrayLayout &a, const ArrayLayout &b, int64_t distance) {
  MlaBuffer first = a.extentAt(0), second = b.extentAt(distance);
  if (first.size == 0 || second.size == 0)
    return false;
  std::vector<Axis> axes = {{1, a.dtype->size() + b.dtype->size() - 2}};
  for (const ArrayLayout *array : {&a, &b})
    for (auto [stride, steps] : axesOf(*array)) {
      auto same = std::ranges::find(axes, std::abs(stride), &Axis::stride);
      if (same != axes.end())
        same->steps += steps;
      else if (stride != 0)
        axes.push_back({std::abs(stride), steps});
    }
  std::ranges::sort(axes, std::greater(), &Axis::stride);
  // Steps go up from a's lowest byte, and down from b's highest.
  int budget = 1 << 20;
  return canReach(
      axes,
      static_cast<int64_t>(second.address + second.size - first.address) - 1,
      budget);
}

bool rowsCorrespond(const ArrayLayout &a, const ArrayLayout &b,
                    int64_t distance) {
  auto takeRow = [](std::vector<Axis> &axes, int64_t elementBytes) {
    if (axes.empty() || axes.back().stride != elementBytes)
      return elementBytes;
    int64_t bytes = (axes.back().steps + 1) * elementBytes;
    axes.pop_back();
    return bytes;
  };
  std::vector<Axis> outer = axesOf(a), other = axesOf(b);
  int64_t span = std::max(takeRow(outer, a.dtype->size()),
                          distance + takeRow(other, b.dtype->size())) -
                 std::min<int64_t>(0, distance);
  if (outer != other)
    return false;
  std::ranges::sort(outer, {}, [](Axis axis) { return std::abs(axis.stride); });
  for (auto [stride, steps] : outer) {
    if (std::abs(stride) < span)
      return false;
    span += std::abs(stride) * steps;
  }
  return true;
}

} // namespace mla::python
