// Activity analysis: which values need a gradient, and which a forward run must keep for that. It holds for any sample.
#pragma once

#include <unordered_map>

#include "runtime/program.h"

namespace mpconvert {

struct ValueUse {
  size_t index = 0;     // of its record in a trace
  bool active = false;  // it depends on a wanted value, and a root depends on it
  bool wanted = false, root = false;
  bool kept = false;  // a backward pass reads its elements, and not only its shape
};

class Activity {
 public:
  // An InputError if a root is no value of the main graph.
  Activity(const Model& model, const std::vector<std::string>& roots, const WatchList& wanted);

  const Model& model() const { return model_; }
  const std::map<std::string, const Value*>& roots() const { return roots_; }
  // How many values forward runs record.
  size_t size() const { return uses_.size(); }
  // Null if they don't record this one.
  const ValueUse* find(const Value* value) const;
  bool is_active(const Value* value) const { return find(value) && find(value)->active; }
  // Of an initializer, or of what the interpreter computes from those on demand. Else null.
  const Weight* constant(const Value* value) const;

 private:
  ValueUse& record(const Value* value) { return uses_.try_emplace(value, ValueUse{uses_.size()}).first->second; }
  void record_around(const Node& node);

  const Model& model_;
  std::unique_ptr<ExecutionPlan> plan_;  // computes the constants
  std::unordered_map<const Value*, const Weight*> constants_;
  std::map<std::string, const Value*> roots_;
  std::unordered_map<const Value*, ValueUse> uses_;
};

// Sequences have no gradients, so a node that reads one is differentiated together with the nodes that make it.
struct Region {
  explicit Region(const Node& last);

  std::vector<const Node*> nodes;  // in running order
  std::vector<Value*> arguments;   // the tensors that they read, each once
};

}  // namespace mpconvert
