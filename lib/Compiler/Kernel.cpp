// Stores a compiled kernel as bytes, and tells which compiler made it.

#include "mla/Compiler/Kernel.h"

#include "Backend.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/xxhash.h"

#include <link.h>

using namespace llvm;
using namespace mla;

/// The ELF header of the file that holds this code; the linker defines it.
extern "C" const Elf64_Ehdr elfHeader asm("__ehdr_start");

/// A hash of this file's ELF notes, among which is the linker's build id.
static std::string codeId() {
  const char *base = reinterpret_cast<const char *>(&elfHeader);
  ArrayRef segments(
      reinterpret_cast<const Elf64_Phdr *>(base + elfHeader.e_phoff),
      elfHeader.e_phnum);
  std::string notes;
  for (const Elf64_Phdr &segment : segments)
    if (segment.p_type == PT_NOTE)
      notes.append(base + segment.p_offset, segment.p_filesz);
  return utohexstr(xxh3_64bits(notes), /*LowerCase=*/true);
}

const std::string &mla::buildId() {
  static const std::string id =
      codeId() + "-" +
      utohexstr(xxh3_64bits(hostFeatures()), /*LowerCase=*/true);
  return id;
}

/// What must match for a stored kernel to be used. GPU code suits any host.
static std::string maker(StringRef target) {
  return target == "cpu" ? buildId() : codeId();
}

std::string Kernel::serialize() const {
  std::string bytes;
  raw_string_ostream stream(bytes);
  support::endian::Writer writer(stream, endianness::little);
  std::string kinds(arguments.begin(), arguments.end());
  // Only the build that stored them reads them, so their layout may change.
  static_assert(std::has_unique_object_representations_v<TensorMap>);
  std::string maps(reinterpret_cast<const char *>(tensorMaps.data()),
                   tensorMaps.size() * sizeof(TensorMap));
  for (const std::string &field : {target, maker(target), name, signature,
                                   remarks, kinds, maps, binary, bitcode}) {
    writer.write<uint64_t>(field.size());
    stream << field;
  }
  writer.write(threads);
  writer.write(sharedBytes);
  writer.write(xxh3_64bits(bytes));
  return bytes;
}

Expected<Kernel> Kernel::deserialize(StringRef bytes) {
  constexpr size_t checksumSize = sizeof(uint64_t);
  if (bytes.size() < checksumSize ||
      xxh3_64bits(bytes.drop_back(checksumSize)) !=
          support::endian::read64le(bytes.end() - checksumSize))
    return createStringError("the stored kernel is damaged: wrong checksum");

  DataExtractor reader(bytes, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  DataExtractor::Cursor cursor(0);
  auto field = [&] { return reader.getBytes(cursor, reader.getU64(cursor)); };
  Kernel kernel;
  kernel.target = field();
  StringRef madeBy = field();
  kernel.name = field();
  kernel.signature = field();
  kernel.remarks = field();
  for (char kind : field())
    kernel.arguments.push_back(static_cast<MlaArgumentKind>(kind));
  for (StringRef maps = field(); maps.size() >= sizeof(TensorMap);
       maps = maps.drop_front(sizeof(TensorMap)))
    std::memcpy(&kernel.tensorMaps.emplace_back(), maps.data(),
                sizeof(TensorMap));
  kernel.binary = field();
  kernel.bitcode = field();
  kernel.threads = reader.getU32(cursor);
  kernel.sharedBytes = reader.getU32(cursor);
  if (errorToBool(cursor.takeError()) || madeBy != maker(kernel.target))
    return createStringError("the stored kernel was made by another build of "
                             "the compiler, or for another CPU");
  return kernel;
}
