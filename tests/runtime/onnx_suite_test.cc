// Runs the operator tests that the installed onnx package ships, against the list in onnx_exclusions.txt.
#include <glob.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>

#include "core/cast.h"
#include "core/error.h"
#include "core/random.h"
#include "graph/onnx_io.h"
#include "graph/onnx_tools.h"
#include "graph/schema.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

std::vector<std::string> find_paths(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::string test_folders_pattern(const std::string& group = "node") {
  FILE* python = popen("python -c \"import importlib.util as u; print(u.find_spec('onnx').origin)\"", "r");
  std::string path(4096, '\0');
  path.resize(fread(path.data(), 1, path.size(), python));
  pclose(python);
  return path.substr(0, path.rfind('/')) + "/backend/test/data/" + group + "/test_*";
}

struct Exclusion {
  std::string pattern, outcome;
  bool used = false;
};

std::vector<Exclusion> read_exclusions() {
  std::ifstream file(MPCONVERT_SOURCE_DIR "/tests/runtime/onnx_exclusions.txt");
  std::vector<Exclusion> exclusions;
  for (std::string pattern, outcome, reason; file >> pattern;) {
    if (pattern[0] != '#') file >> outcome;
    std::getline(file, reason);
    if (pattern[0] == '#') continue;
    EXPECT_FALSE(reason.empty()) << pattern << " is excluded without a reason";
    exclusions.push_back({pattern, outcome});
  }
  return exclusions;
}

// Sequences and optionals come in files that are no tensors; strings are not computed with.
bool has_numeric_interface(const Model& model) {
  for (const auto* values : {&model.graph->inputs(), &model.graph->outputs()}) {
    for (const Value* value : *values) {
      if (value->type.kind != ValueType::Kind::tensor || value->dtype() == DType::string) return false;
    }
  }
  return true;
}

// Empty if they agree.
std::string find_difference(const Tensor& expected, const Tensor& actual) {
  if (expected.dtype() != actual.dtype() || expected.shape() != actual.shape()) return cat(actual, " for ", expected);
  const Tensor wanted = cast(expected, DType::fp64), found = cast(actual, DType::fp64);
  const double *want = wanted.data<double>(), *got = found.data<double>();
  const double looseness = is_half(expected.dtype()) ? 10 : is_float(expected.dtype()) ? 1 : 0;
  double largest = 0;
  for (const double value : wanted.values<double>()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (want[i] == got[i] || (std::isnan(want[i]) && std::isnan(got[i]))) continue;
    if (std::isfinite(want[i]) && std::abs(want[i] - got[i]) <= looseness * (1e-3 * std::abs(want[i]) + 1e-4 * largest))
      continue;
    return cat("element ", i, " is ", got[i], " for ", want[i]);
  }
  return {};
}

Feed load_feed(const Model& model, const std::string& data) {
  Feed feed;
  for (const Value* input : model.graph->required_inputs()) {
    Tensor tensor = load_tensor_file(cat(data, "/input_", feed.size(), ".pb")).tensor;
    feed.emplace(input->name, std::move(tensor));
  }
  return feed;
}

std::string find_difference(const Model& model, const std::string& data, const RunSettings& settings) {
  const Interpreter interpreter(model, settings);
  const std::vector<Datum> outputs = interpreter.run(load_feed(model, data));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string difference =
        find_difference(load_tensor_file(cat(data, "/output_", i, ".pb")).tensor, outputs[i].tensor);
    if (!difference.empty()) return cat("output ", i, ": ", difference);
  }
  return {};
}

struct Outcome {
  std::string name, detail;  // passes, refused, differs or fails; empty if the test is not for us
};

Outcome run_test(const std::string& folder, int64_t opset = kOldestRunOpset) {
  try {
    Model model = load_model(folder + "/model.onnx");
    if (!has_numeric_interface(model) || model.opsets.size() > 1 || model.opset() == 0) return {};
    infer_types(model);
    raise_opset(model, opset);
    for (const KernelChoice kernels : {KernelChoice::fast, KernelChoice::reference}) {
      const std::string difference = find_difference(model, folder + "/test_data_set_0", {.kernels = kernels});
      if (!difference.empty()) return {"differs", difference};
    }
    return {"passes"};
  } catch (const InputError& error) {
    return {"refused", printable(error.what())};
  } catch (const std::exception& error) {
    return {"fails", error.what()};
  }
}

TEST(OnnxSuite, EveryOperatorTestPassesOrIsExcluded) {
  std::vector<Exclusion> exclusions = read_exclusions();
  int total = 0, passed = 0;
  for (const std::string& folder : find_paths(test_folders_pattern())) {
    const std::string name = folder.substr(folder.rfind('/') + 1);
    const Outcome outcome = run_test(folder);
    if (outcome.name.empty()) continue;
    const auto exclusion = std::find_if(exclusions.begin(), exclusions.end(),
                                        [&](const Exclusion& entry) { return matches_glob(entry.pattern, name); });
    if (exclusion != exclusions.end()) exclusion->used = true;
    EXPECT_TRUE(outcome.name == (exclusion == exclusions.end() ? "passes" : exclusion->outcome))
        << name << ' ' << outcome.name << ": " << outcome.detail;
    ++total;
    passed += outcome.name == "passes";
  }
  for (const Exclusion& exclusion : exclusions) EXPECT_TRUE(exclusion.used) << exclusion.pattern << " matches no test";
  std::printf("%d of %d operator tests pass\n", passed, total);
  EXPECT_GT(total, 1500);
  EXPECT_GE(passed, 0.95 * total);
}

TEST(OnnxSuiteRaised, WhatPassesStillDoesAtTheNewestOpset) {
  int count = 0;
  // The folders beside `node` hold models of old opsets, as PyTorch exported them.
  for (const std::string& folder : find_paths(test_folders_pattern("*"))) {
    if (matches_glob("*_expanded*", folder) || run_test(folder).name != "passes") continue;
    const Outcome outcome = run_test(folder, newest_opset());
    EXPECT_EQ(outcome.name, "passes") << folder << ": " << outcome.detail;
    ++count;
  }
  EXPECT_GT(count, 1300);
}

// Small, or so large that it is refused before anything is allocated.
int64_t odd_integer(Random& random) {
  constexpr int64_t kValues[] = {0, 1, -1, 2, -2, 3, 5, -7, 20, int64_t{1} << 40, INT64_MAX, INT64_MIN};
  return kValues[random.below(std::size(kValues))];
}

// The same elements, repeated or cut off.
Tensor resized(const Tensor& tensor, Shape shape) {
  Tensor result = Tensor::zeros(tensor.dtype(), std::move(shape));
  for (size_t i = 0; tensor.size() > 0 && i < result.byte_size(); ++i)
    result.mutable_bytes()[i] = tensor.bytes()[i % tensor.byte_size()];
  return result;
}

void spoil_input(Feed& feed, Random& random) {
  Tensor& tensor = std::next(feed.begin(), static_cast<int64_t>(random.below(feed.size())))->second;
  Shape shape = tensor.shape();
  const uint64_t way = random.below(6), axis = random.below(shape.size() + 1);
  if (way < 2 && tensor.size() > 0) {
    constexpr float kFloats[] = {0, -3, 1e30F, -INFINITY, NAN};
    const Tensor odd =
        is_float(tensor.dtype()) ? Tensor::scalar(kFloats[random.below(5)]) : Tensor::scalar(odd_integer(random));
    const Tensor element = cast(odd, tensor.dtype());
    tensor = tensor.clone();
    std::memcpy(tensor.mutable_bytes() + random.below(tensor.byte_size() / element.byte_size()) * element.byte_size(),
                element.bytes(), element.byte_size());
  } else if (axis == shape.size() || way == 2) {
    axis == shape.size() ? shape.push_back(2) : shape.resize(axis);
    tensor = resized(tensor, shape);
  } else if (const int64_t size = shape[axis], other = std::min<int64_t>(random.below(4), 2) * (size + 1) / 2;
             way == 3) {
    // In all inputs alike, which often leaves them sound.
    for (auto& [name, each] : feed) {
      shape = each.shape();
      std::replace(shape.begin(), shape.end(), size, other);
      each = resized(each, shape);
    }
  } else {
    shape[axis] = other;
    tensor = resized(tensor, shape);
  }
}

void spoil_attribute(Node& node, Random& random) {
  Attribute& attribute =
      std::next(node.attributes.begin(), static_cast<int64_t>(random.below(node.attributes.size())))->second;
  if (auto* number = std::get_if<int64_t>(&attribute)) *number = odd_integer(random);
  if (auto* list = std::get_if<Shape>(&attribute); list && !list->empty()) {
    if (random.below(4) == 0) return list->pop_back();
    (*list)[random.below(list->size())] = odd_integer(random);
  }
}

TEST(OnnxSuiteSpoiled, OddShapesIndicesAndAttributesRunOrAreInputErrors) {
  const char* rounds = std::getenv("MPCONVERT_SPOIL_ROUNDS");
  int refused = 0;
  for (const std::string& folder : find_paths(test_folders_pattern())) {
    const std::string name = folder.substr(folder.rfind('/') + 1);
    if (matches_glob("*_expanded*", name) || matches_glob("*loop*", name) || run_test(folder).name != "passes")
      continue;
    Model original = load_model(folder + "/model.onnx");
    const Feed sound = load_feed(original, folder + "/test_data_set_0");
    for (Value* value : original.graph->all_values()) {
      if (!value->constant) value->type.shape.reset();
    }
    for (int round = 0; round < (rounds ? std::atoi(rounds) : 6) && !sound.empty(); ++round) {
      if (rounds) std::fprintf(stderr, "%s, round %d\n", name.c_str(), round);
      Random random(seed_of(round, name));
      const Model model = original.clone();
      Node& node = *model.graph->first_node();
      Feed feed = sound;
      random.below(4) == 0 && !node.attributes.empty() ? spoil_attribute(node, random) : spoil_input(feed, random);
      try {
        Interpreter(model).run(feed);
      } catch (const InputError&) {
        ++refused;
      } catch (const std::exception& error) {
        ADD_FAILURE() << name << ", round " << round << ": " << error.what();
      }
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace mpconvert
