// Compiles a bundle's kernels, checks a run's bindings, and launches.

#include "mla/Bundle/Bundle.h"

#include "mla/Compiler/Compiler.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace llvm;
using namespace mla;

template <typename... Values>
static Error refuse(const char *format, const Values &...values) {
  return createStringError(formatv(format, values...));
}

static const json::Array *wordsOf(const json::Value &signature) {
  const json::Object *fields = signature.getAsObject();
  return fields ? fields->getArray("words") : nullptr;
}

static Expected<Kernel> compileVariant(const BundleFile &file,
                                       const BundleFile::Variant &variant) {
  auto source = file.sources.find(variant.source);
  if (source == file.sources.end())
    return refuse("the bundle has no source '{0}'", variant.source);
  Expected<Kernel> kernel =
      compile({source->second,
               variant.source,
               {file.target, variant.entry, variant.params}});
  if (!kernel)
    return kernel;
  // Another release may find other words unused, or put them in another order.
  json::Value signature = cantFail(json::parse(kernel->signature));
  const json::Array *expected = wordsOf(variant.signature);
  if (!expected || *expected != *wordsOf(signature))
    return refuse("kernel '{0}' takes other words than when the bundle was "
                  "written; export it again with this release",
                  kernel->name);
  return kernel;
}

Expected<std::unique_ptr<Bundle>> Bundle::load(StringRef text,
                                               MlaDevice device) {
  Expected<BundleFile> file = BundleFile::parse(text);
  if (!file)
    return file.takeError();
  std::unique_ptr<Bundle> bundle(new Bundle(std::move(*file)));
  if (Error error = bundle->describeArguments())
    return error;
  std::vector<Kernel> kernels;
  for (const BundleFile::Variant &variant : bundle->file.kernels) {
    if (Error error = compileVariant(bundle->file, variant)
                          .moveInto(kernels.emplace_back()))
      return error;
    if (Error error = Function::load(kernels.back(), device)
                          .moveInto(bundle->functions.emplace_back()))
      return error;
  }
  for (const BundleFile::Launch &launch : bundle->file.launches)
    if (Error error = bundle->addLaunch(launch, kernels))
      return error;
  return bundle;
}

Error Bundle::describeArguments() {
  for (const BundleFile::Argument &argument : file.arguments) {
    if (!errorToBool(find(argument.name).takeError()))
      return refuse("the bundle has two arguments called {0}", argument.name);
    bool isNumber = argument.role == MlaRoleNumber;
    arguments.push_back({argument.name.c_str(), argument.role,
                         isNumber ? nullptr : argument.dtype.c_str(),
                         argument.shape.data(), argument.shape.size(),
                         argument.size, argument.alignment,
                         static_cast<float>(argument.number)});
  }
  return Error::success();
}

Error Bundle::addLaunch(const BundleFile::Launch &launch,
                        ArrayRef<Kernel> kernels) {
  size_t nth = launches.size();
  if (launch.kernel >= kernels.size())
    return refuse("launch {0} is of kernel {1}, but the bundle has {2}", nth,
                  launch.kernel, kernels.size());
  ArrayRef<MlaArgumentKind> kinds = kernels[launch.kernel].arguments;
  if (launch.words.size() != kinds.size())
    return refuse("launch {0} has {1} words, but its kernel takes {2}", nth,
                  launch.words.size(), kinds.size());
  Launch &added = launches.emplace_back(functions[launch.kernel].get(),
                                        uint32_t(launch.programs));
  for (auto [at, word, kind] : enumerate(launch.words, kinds)) {
    added.words.push_back(word.value);
    if (!word.argument) {
      if (kind == MlaArgumentPointer && word.value != 0)
        return refuse("word {0} of launch {1} is a constant address", at, nth);
      continue;
    }
    Expected<size_t> number = find(*word.argument);
    if (!number)
      return number.takeError();
    const MlaBundleArgument &argument = arguments[*number];
    if (kind != (argument.dtype ? MlaArgumentPointer : MlaArgumentF32) ||
        word.value > argument.size)
      return refuse("word {0} of launch {1} cannot take {2} at offset {3}", at,
                    nth, argument.name, word.value);
    added.patches.emplace_back(at, *number);
  }
  return Error::success();
}

Expected<size_t> Bundle::find(StringRef name) const {
  SmallVector<StringRef> names;
  for (const MlaBundleArgument &argument : arguments) {
    if (argument.name == name)
      return names.size();
    names.push_back(argument.name);
  }
  return refuse("the bundle has no argument '{0}', only {1}", name,
                join(names, ", "));
}

static Expected<uint64_t> bindNumber(const MlaBinding &binding) {
  if (binding.dtype || binding.data)
    return refuse("{0} is bound to an array; expected a number", binding.name);
  if (!std::isfinite(binding.number))
    return refuse("{0} is not finite", binding.name);
  return bit_cast<uint32_t>(binding.number);
}

static Expected<uint64_t> bindArray(const MlaBinding &binding,
                                    const MlaBundleArgument &argument) {
  auto address = reinterpret_cast<uint64_t>(binding.data);
  if (StringRef(binding.dtype) != argument.dtype)
    return refuse("{0} has dtype {1}; expected {2}", argument.name,
                  binding.dtype ? binding.dtype : "NULL", argument.dtype);
  if (binding.size < argument.size)
    return refuse("{0} has {1} bytes; expected {2}, for the shape ({3:$[, ]})",
                  argument.name, binding.size, argument.size,
                  make_range(argument.shape, argument.shape + argument.rank));
  if (!address && argument.size)
    return refuse("{0} is NULL; expected an array", argument.name);
  if (address % argument.alignment)
    return refuse(
        "{0} starts at address {1:x}; expected a multiple of {2} bytes",
        argument.name, address, argument.alignment);
  return address;
}

Expected<std::vector<uint64_t>>
Bundle::bind(ArrayRef<MlaBinding> bindings) const {
  std::vector<uint64_t> values(arguments.size());
  SmallVector<bool, 32> isBound(arguments.size());
  for (const MlaBinding &binding : bindings) {
    Expected<size_t> number = find(binding.name);
    if (!number)
      return number.takeError();
    const MlaBundleArgument &argument = arguments[*number];
    if (std::exchange(isBound[*number], true))
      return refuse("{0} is bound twice", argument.name);
    if (Error error = (argument.dtype ? bindArray(binding, argument)
                                      : bindNumber(binding))
                          .moveInto(values[*number]))
      return error;
  }
  for (auto [argument, value, given] : zip(arguments, values, isBound)) {
    if (given)
      continue;
    if (argument.dtype)
      return refuse("{0} is not bound; expected {1} bytes of {2}",
                    argument.name, argument.size, argument.dtype);
    value = bit_cast<uint32_t>(argument.number);
  }
  return values;
}

Error Bundle::checkApart(ArrayRef<MlaBuffer> buffers) const {
  for (auto [i, written] : enumerate(buffers))
    for (auto [j, other] : enumerate(buffers))
      if (written.writable && i != j &&
          std::max(written.address, other.address) <
              std::min(written.address + written.size,
                       other.address + other.size))
        return refuse("{0} overlaps {1}; expected memory of its own",
                      arguments[i].name, arguments[j].name);
  return Error::success();
}

Error Bundle::run(ArrayRef<MlaBinding> bindings, void *stream) const {
  Expected<std::vector<uint64_t>> values = bind(bindings);
  if (!values)
    return values.takeError();
  // A number's buffer is empty.
  SmallVector<MlaBuffer, 16> buffers;
  for (auto [argument, value] : zip(arguments, *values))
    buffers.push_back(
        {value, argument.size,
         argument.role == MlaRoleOutput || argument.role == MlaRoleScratch});
  if (Error error = checkApart(buffers))
    return error;
  for (const Launch &launch : launches) {
    SmallVector<uint64_t, 64> words(launch.words.begin(), launch.words.end());
    for (auto [word, argument] : launch.patches)
      words[word] += (*values)[argument];
    if (Error error = launch.function->launch({{launch.programs, 1, 1},
                                               words.data(),
                                               words.size(),
                                               stream,
                                               buffers.data(),
                                               buffers.size()}))
      return error;
  }
  return Error::success();
}
