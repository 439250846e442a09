//===- Block.cpp - Take a block's waves in turn from barrier to barrier ---===//

#include "Machine.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace mla::sim;

Block::Block(const Kernel &kernel, const Launch &launch,
             ArrayRef<Buffer> buffers)
    : kernel(kernel), launch(launch), buffers(buffers),
      numWaves(divideCeil(launch.threads, kernel.chip->lanes)),
      registers(size_t(numWaves) * kernel.numRows * kernel.chip->lanes) {
  // No step writes these rows, so they last from block to block.
  size_t lanes = kernel.chip->lanes;
  auto fill = [&](Row row, uint32_t value) {
    for (size_t wave = 0; wave < numWaves; ++wave)
      std::fill_n(&registers[(wave * kernel.numRows + row) * lanes], lanes,
                  value);
  };
  for (auto [row, value] : kernel.constants)
    fill(row, value);
  for (auto [rows, word] : zip_equal(kernel.arguments, launch.arguments)) {
    fill(rows[0], Lo_32(word));
    fill(rows[1], Hi_32(word));
  }
}

void Block::arrive(Wave &wave, unsigned barrierId, unsigned count, bool wait,
                   bool vote) {
  if (!wave.require(wave.live))
    return;
  Barrier &barrier = barriers[barrierId];
  barrier.clock.join(wave.clock);
  barrier.vote |= vote;
  if (wait) {
    wave.status = Wave::Status::AtBarrier;
    barrier.waiting.push_back(&wave);
  }
  if (++barrier.arrived < count)
    return;
  for (Wave *waiter : barrier.waiting) {
    waiter->clock.join(barrier.clock);
    waiter->barrierVote = barrier.vote;
    waiter->status = Wave::Status::Yielding;
  }
  barrier = Barrier();
}

void Block::checkEnd() {
  auto isDone = [](const Wave &wave) {
    return wave.status == Wave::Status::Done;
  };
  if (auto stuck = find_if_not(waves, isDone); stuck != waves.end())
    return stuck->fail(
        formatv("deadlock: the {0} never opens; {1} of {2} waves have returned",
                stuck->status == Wave::Status::Polling ? "mbarrier" : "barrier",
                count_if(waves, isDone), numWaves));
  for (const Mbarrier &mbarrier : make_second_range(mbarriers)) {
    if (!mbarrier.bytesOfPhase && !mbarrier.bytesUnclaimed)
      continue;
    Wave &issuer = waves[mbarrier.lastCopyWave];
    issuer.step = mbarrier.lastCopy;
    issuer.fail("an async copy is still in flight at the end of the kernel");
  }
}

/// Waves run far apart here and nearly in step on a GPU, so the block's figure
/// for its n-th wait is the sum of what each wave had after its own n-th wait.
void Block::countBytesInFlight(ArrayRef<const WaitLog *> logs) {
  size_t numWaits = 0;
  for (const WaitLog *log : logs)
    numWaits = std::max(numWaits, log->waitsBeforeLastCopy);
  for (size_t wait = 0; wait < numWaits; ++wait) {
    Statistics sample;
    sample.pipelinedWaits = 1;
    for (const WaitLog *log : logs)
      if (wait < log->bytesInFlight.size())
        sample.mostBytesInFlight += log->bytesInFlight[wait];
    sample.leastBytesInFlight = sample.mostBytesInFlight;
    addTo(statistics, sample);
  }
}

std::optional<std::string> Block::run(std::array<uint32_t, 3> blockId) {
  id = blockId;
  shared.reset(kernel.staticSharedBytes + launch.dynamicSharedBytes);
  barriers = {};
  mbarriers.clear();
  spareMbarriers.clear();
  mbarrierWaits = {};
  waves.clear();
  waves.reserve(numWaves);
  for (unsigned index = 0; index < numWaves; ++index)
    waves.emplace_back(*this, index,
                       registers.data() + registers.size() / numWaves * index);

  for (bool advanced = true; advanced;) {
    advanced = false;
    for (Wave &wave : waves) {
      advanced |= wave.run();
      if (error)
        return error;
    }
  }
  checkEnd();
  countBytesInFlight(to_vector(
      map_range(waves, [](const Wave &wave) { return &wave.waits; })));
  countBytesInFlight({&mbarrierWaits});
  return error;
}

void mla::sim::addTo(Statistics &total, const Statistics &part) {
  total.sharedAccesses += part.sharedAccesses;
  total.idealCycles += part.idealCycles;
  total.conflictCycles += part.conflictCycles;
  total.sharedBytesRead += part.sharedBytesRead;
  total.sharedBytesWritten += part.sharedBytesWritten;
  if (!part.pipelinedWaits)
    return;
  if (!total.pipelinedWaits ||
      part.leastBytesInFlight < total.leastBytesInFlight)
    total.leastBytesInFlight = part.leastBytesInFlight;
  total.mostBytesInFlight =
      std::max(total.mostBytesInFlight, part.mostBytesInFlight);
  total.pipelinedWaits += part.pipelinedWaits;
}
