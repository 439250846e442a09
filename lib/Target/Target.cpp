// Look-ups in the target tables.

#include "Chips.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;

namespace mla {

std::vector<SharedAccess> chips::plainAccesses() {
  std::vector<SharedAccess> accesses;
  for (unsigned bytes : {16u, 8u, 4u, 2u, 1u})
    accesses.push_back({"", bytes, neighbours(128 / std::max(bytes, 4u)), 32});
  return accesses;
}

template <typename Entries, typename Predicate>
static auto *findEntry(const Entries &entries, Predicate matches) {
  auto found = find_if(entries, matches);
  return found == std::end(entries) ? nullptr : &*found;
}

unsigned SharedAccess::unitCountBits() const {
  return count_if(addressLanes, [](Source source) {
    return source.kind == Source::Register;
  });
}

bool GpuTarget::pairs(NumberFormat format) const {
  return is_contained(pairedFormats, format);
}

const MatrixInstruction *
GpuTarget::findMatrixInstruction(StringRef name) const {
  return findEntry(matrixInstructions,
                   [&](auto &entry) { return entry.name == name; });
}

const Conversion *GpuTarget::findConversion(NumberFormat from,
                                            NumberFormat to) const {
  return findEntry(conversions, [&](auto &entry) {
    return entry.from == from && entry.to == to;
  });
}

static ArrayRef<GpuTarget> allTargets() {
  static const GpuTarget targets[] = {chips::gfx950(), chips::gfx942(),
                                      chips::sm90(), chips::sm80()};
  return targets;
}

const GpuTarget *findGpuTarget(StringRef name) {
  return findEntry(allTargets(), [&](auto &target) {
    return target.name.equals_insensitive(name);
  });
}

SmallVector<StringRef> gpuTargetNames() {
  SmallVector<StringRef> names;
  for (const GpuTarget &target : allTargets())
    names.push_back(target.name);
  return names;
}

} // namespace mla
