#include "data/input_settings.h"

#include <algorithm>

#include "core/string_tensor.h"
#include "data/fit_array.h"

namespace mpconvert {
namespace {

std::pair<std::string, std::string> split_pair(const std::string& text, std::string_view form) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos) throw InputError("expected ", form);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

ModelInput& input_named(std::vector<ModelInput>& inputs, const std::string& name) {
  std::vector<std::string> names;
  for (ModelInput& input : inputs) {
    if (input.name == name) return input;
    names.push_back(quote(input.name));
  }
  throw InputError("the model's inputs are ", join(names));
}

// A number, numbers with commas between them, a JSON array or a .npy file.
StoredArray parse_array(const std::string& text) {
  if (lower_case(text).ends_with(".npy")) return open_numpy(text)[0].open();
  const bool is_list = !text.starts_with('[') && text.find(',') != std::string::npos;
  if (text.starts_with('{')) throw InputError("expected numbers");
  return parse_json_arrays(is_list ? cat('[', text, ']') : lower_case(text))[0].open();
}

Tensor read_constant(const std::string& text, const ModelInput& input) {
  if (input.dtype() == DType::string) return string_tensor({}, {&text, 1});
  const StoredArray array = parse_array(text);
  const std::optional<Shape> shape = array.shape.empty() ? Shape{} : fit_shape(array.shape, input);
  if (!shape) throw mismatch(array, input);
  return fit_type(array.load().reshaped(*shape), input);
}

}  // namespace

std::pair<std::string, std::string> split_output_setting(const std::string& text, std::string_view form,
                                                         const Model& model) {
  auto sides = split_pair(text, form);
  std::vector<std::string> names;
  for (const Value* output : model.graph->outputs()) names.push_back(quote(output->name));
  if (std::ranges::count(names, quote(sides.first)) == 0) throw InputError("the model's outputs are ", join(names));
  return sides;
}

void apply_input_settings(const InputSettings& settings, const Model& model, std::vector<ModelInput>& inputs) {
  for (const std::string& text : settings.constants) {
    in_file(cat("--input ", quote(text)), [&] {
      const auto [name, value] = split_pair(text, "NAME=VALUE");
      ModelInput& input = input_named(inputs, name);
      input.constant = read_constant(value, input);
    });
  }
  for (const std::string& text : settings.carries) {
    in_file(cat("--carry ", quote(text)), [&] {
      const auto [output, name] = split_output_setting(text, "OUTPUT=INPUT", model);
      input_named(inputs, name).carried_from = output;
    });
  }
}

}  // namespace mpconvert
