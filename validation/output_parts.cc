#include "validation/output_parts.h"

#include <algorithm>
#include <set>

#include "core/hash.h"
#include "core/text.h"
#include "validation/output_role.h"

namespace mpconvert {
namespace {

constexpr size_t kMostCachedLayouts = 16;  // with more shapes than this, few samples share one

// The nodes that carry elements to the output, in running order.
std::vector<const Node*> carriers_of(const Value& output) {
  std::set<const Value*> carried{&output};
  std::vector<const Node*> carriers;
  const std::vector<Node*> nodes = output.graph().nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const auto& results = (*node)->outputs();
    if (std::none_of(results.begin(), results.end(), [&](const Value* value) { return carried.contains(value); })) {
      continue;
    }
    const std::vector<size_t> inputs = carried_inputs(**node);
    for (const size_t index : inputs) carried.insert((*node)->input(index));
    if (!inputs.empty()) carriers.push_back(*node);
  }
  std::reverse(carriers.begin(), carriers.end());
  return carriers;
}

std::vector<PartRun> runs_of(const Tensor& numbers) {
  std::vector<PartRun> runs;
  for (const float number : numbers.values<float>()) {
    const auto part = static_cast<size_t>(number);
    if (runs.empty() || runs.back().part != part) runs.push_back({0, part});
    ++runs.back().length;
  }
  return runs;
}

}  // namespace

std::unique_ptr<PartTracer> PartTracer::make(const Model& model, const Value& output) {
  if (!is_float(output.dtype()) || output.type.kind != ValueType::Kind::tensor) return nullptr;
  auto result = std::make_unique<PartTracer>();
  Graph& graph = *result->tracer_.graph;
  std::map<const Value*, Value*> copies;
  std::vector<Value*> inputs;
  const auto add_numbers = [&](const Value& value) {
    return copies[&value] = graph.add_value(value.name, {ValueType::Kind::tensor, DType::fp32, value.type.shape});
  };
  const auto copy_of = [&](const Value& value, bool carried) {
    if (copies.contains(&value)) return copies[&value];
    Value* copy = carried ? add_numbers(value) : copies[&value] = graph.add_value(value.name, value.type);
    if (!carried && value.constant) {
      copy->set_constant(*value.constant);
      return copy;
    }
    if (value.constant) result->constant_shapes_[value.name] = value.constant->shape();
    (carried ? result->part_names_ : result->index_names_).push_back(value.name);
    return inputs.emplace_back(copy);
  };

  for (const Node* node : carriers_of(output)) {
    const std::vector<size_t> carried = carried_inputs(*node);
    const bool computes = node->is_any({"Cast", "Relu", "Clip", "Mul", "Div"});
    std::vector<Value*> operands;
    for (size_t index = 0; index < node->inputs().size(); ++index) {
      const bool is_carried = std::find(carried.begin(), carried.end(), index) != carried.end();
      if (computes && !is_carried) continue;
      operands.push_back(node->input(index) ? copy_of(*node->input(index), is_carried) : nullptr);
    }
    Node* copy = graph.add_node(nullptr, computes ? "Identity" : node->op_type, node->name, operands);
    if (!computes) copy->attributes = node->attributes;
    for (size_t index = 0; index < node->outputs().size(); ++index) {
      if (node->output(index)) copy->set_output(index, add_numbers(*node->output(index)));
    }
  }
  if (result->part_names_.size() < 2) return nullptr;
  graph.set_inputs(inputs);
  graph.set_output(0, copies.at(&output));
  result->tracer_.opsets = model.opsets;
  result->tracer_.ir_version = model.ir_version;
  result->interpreter_ = std::make_unique<Interpreter>(result->tracer_);
  return result;
}

std::vector<std::string> PartTracer::needed_values() const {
  std::vector<std::string> names = index_names_;
  names.insert(names.end(), part_names_.begin(), part_names_.end());
  return names;
}

PartLayout PartTracer::layout(const Feed& observed) const {
  const auto shape_of = [&](const std::string& name) -> const Shape& {
    return constant_shapes_.contains(name) ? constant_shapes_.at(name) : observed.at(name).shape();
  };
  Feed feed;
  uint64_t key = 0;
  for (const std::string& name : needed_values()) key = mix(key, cat(shape_of(name)));
  for (const std::string& name : index_names_) {
    const Tensor& indices = feed[name] = observed.at(name);
    key = mix(key, std::string_view(reinterpret_cast<const char*>(indices.bytes()), indices.byte_size()));
  }
  {
    const std::lock_guard lock(mutex_);
    if (layouts_.contains(key)) return layouts_.at(key);
  }
  for (size_t part = 0; part < part_names_.size(); ++part) {
    Tensor& numbers = feed[part_names_[part]] = Tensor(DType::fp32, shape_of(part_names_[part]));
    std::fill_n(numbers.mutable_data<float>(), numbers.size(), static_cast<float>(part));
  }
  auto layout = std::make_shared<const std::vector<PartRun>>(runs_of(interpreter_->run(feed)[0].tensor));
  const std::lock_guard lock(mutex_);
  if (layouts_.size() < kMostCachedLayouts) layouts_[key] = layout;
  return layout;
}

}  // namespace mpconvert
