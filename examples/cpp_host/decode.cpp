// Runs MLA decode from C++ on a paged bf16 cache, and checks the result. The
// call comes from a bundle:
//
//   mla-jit export --bundle --target cpu --format bf16 --shapes 4x1k --pages 64
//
// The arrays are in host memory, so a GPU target runs in the simulator. To use
// a GPU, load on it, and pass device pointers and a stream.

#include <mla/mla.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <random>
#include <string>
#include <vector>

using Bf16 = uint16_t;

constexpr float smScale = 0.135F;

static void check(MlaError *error) {
  if (!error)
    return;
  std::cerr << mlaStringData(error) << "\n";
  mlaStringFree(error);
  std::exit(EXIT_FAILURE);
}

static Bf16 truncated(float value) {
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits >> 16;
}

static double widened(Bf16 value) {
  uint32_t bits = uint32_t{value} << 16;
  float wide = 0;
  std::memcpy(&wide, &bits, sizeof(wide));
  return wide;
}

template <typename Element>
static MlaBinding bind(const char *name, const char *dtype,
                       const std::vector<Element> &array) {
  return {name, dtype, array.data(), array.size() * sizeof(Element), 0};
}

/// The first `vWidth` values of the rows' mean, weighted by a softmax.
static std::vector<double> attend(const Bf16 *query,
                                  const std::vector<const Bf16 *> &rows,
                                  size_t width, size_t vWidth) {
  std::vector<double> mean(vWidth);
  double total = 0;
  for (const Bf16 *row : rows) {
    double score = 0;
    for (size_t i = 0; i < width; ++i)
      score += widened(query[i]) * widened(row[i]);
    double weight = std::exp(smScale * score);
    total += weight;
    for (size_t i = 0; i < vWidth; ++i)
      mean[i] += weight * widened(row[i]);
  }
  for (double &value : mean)
    value /= total;
  return mean;
}

int main(int argc, char **argv) {
  std::ifstream file(argc == 2 ? argv[1] : "");
  if (!file) {
    std::cerr << "usage: decode path/to/decode.json\n";
    return EXIT_FAILURE;
  }
  std::string text(std::istreambuf_iterator<char>(file), {});
  MlaBundle *bundle = nullptr;
  check(mlaBundleLoad(text.data(), text.size(), {MlaDeviceCpu, 0}, &bundle));

  // The bundle says what shapes it was written for, and what scratch it needs.
  size_t count = 0;
  const MlaBundleArgument *arguments = mlaBundleArguments(bundle, &count);
  std::map<std::string, std::vector<size_t>> shapes;
  std::vector<std::vector<char>> scratch;
  std::vector<MlaBinding> bindings;
  for (size_t i = 0; i < count; ++i) {
    const MlaBundleArgument &argument = arguments[i];
    shapes[argument.name] = {argument.shape, argument.shape + argument.rank};
    if (argument.role == MlaRoleScratch)
      bindings.push_back(bind(argument.name, argument.dtype,
                              scratch.emplace_back(argument.size)));
  }
  if (!shapes.count("block_table") || shapes["q"][0] != shapes["kv_lens"][0]) {
    std::cerr << "this example needs pages, and one query token a sequence\n";
    return EXIT_FAILURE;
  }
  size_t batch = shapes["q"][0], heads = shapes["q"][1], width = shapes["q"][2];
  size_t pages = shapes["kv"][0], pageSize = shapes["kv"][1];
  size_t tableWidth = shapes["block_table"][1], vWidth = shapes["out"][2];

  // Lengths and pages are read at run time, so each run may have its own.
  std::vector<Bf16> q(batch * heads * width), kv(pages * pageSize * width),
      out(batch * heads * vWidth);
  std::vector<int32_t> table(batch * tableWidth), lengths(batch);
  std::mt19937 random(0);
  auto normal = [&] {
    return truncated(std::normal_distribution<float>()(random));
  };
  std::generate(q.begin(), q.end(), normal);
  std::generate(kv.begin(), kv.end(), normal);
  std::generate(table.begin(), table.end(), [&] { return random() % pages; });
  std::generate(lengths.begin(), lengths.end(),
                [&] { return 1 + random() % (tableWidth * pageSize); });

  bindings.insert(bindings.end(), {bind("q", "bfloat16", q),
                                   bind("kv", "bfloat16", kv),
                                   bind("block_table", "int32", table),
                                   bind("kv_lens", "int32", lengths),
                                   bind("out", "bfloat16", out),
                                   {"sm_scale", nullptr, nullptr, 0, smScale}});
  check(mlaBundleRun(bundle, bindings.data(), bindings.size(), nullptr));
  mlaBundleFree(bundle);

  double errors = 0, squares = 0;
  for (size_t seq = 0; seq < batch; ++seq) {
    std::vector<const Bf16 *> rows(lengths[seq]);
    for (size_t at = 0; at < rows.size(); ++at) {
      size_t page = table[seq * tableWidth + at / pageSize];
      rows[at] = &kv[(page * pageSize + at % pageSize) * width];
    }
    for (size_t row = seq * heads; row < (seq + 1) * heads; ++row) {
      std::vector<double> mean = attend(&q[row * width], rows, width, vWidth);
      for (size_t i = 0; i < vWidth; ++i) {
        errors += std::pow(widened(out[row * vWidth + i]) - mean[i], 2);
        squares += mean[i] * mean[i];
      }
    }
  }
  double error = std::sqrt(errors / squares);
  std::cout << "Decoded " << batch << " sequences of " << heads
            << " heads, with a relative error of " << error << ".\n";
  return error < 4e-3 ? EXIT_SUCCESS : EXIT_FAILURE;
}
