// A graph made ready to run: a slot for each value, and a step for each node.
#pragma once

#include <deque>
#include <mutex>

#include "kernels/context.h"
#include "kernels/kernel.h"
#include "runtime/interpreter.h"

namespace mpconvert {

class Execution;
struct Block;
struct Fusion;

inline constexpr size_t kNoPosition = SIZE_MAX;

struct Slot {
  size_t index = 0;              // where a run keeps its datum
  const Value* value = nullptr;  // null for a constant that fusion made
  const Block* owner = nullptr;
  bool watched = false;

  // An initializer, or the deferred result of `recipe_size` nodes on initializers.
  std::optional<Weight> constant;
  int recipe_size = 0;
  // A small constant is loaded once and stays here; others go through the process's cache.
  bool resident = false;
  mutable std::once_flag loaded;
  mutable Tensor stored, widened;

  // The value is live from before the owner's step `first` until before its step `end`.
  size_t first = 0, end = 0;
  // The step after which it is dropped: later than its last reader, if that is fused into a later step.
  size_t dropped_after = 0;
};

struct Step {
  const Node* node = nullptr;
  Traits traits = 0;
  Kernel kernel;  // empty for the nodes that run `bodies`
  KernelContext context;
  uint64_t seed = 0;
  std::vector<Slot*> inputs, outputs;  // null where omitted
  std::vector<Slot*> captures;         // what the bodies read from outer scopes
  std::vector<bool> takes;             // for each input: nothing needs it afterwards, so the kernel may overwrite it
  std::vector<const Slot*> drops;
  std::vector<const Block*> bodies;
  void (*control)(Execution&, const Step&, Call&) = nullptr;
  bool is_emulated = false;  // its kernel rounds as another machine's does, so no fused one may stand in
  bool is_deferred = false;  // its output is a constant slot
  // A fused step does its own rounding, and takes inputs in any layout. If it fails or leaves its output empty, its
  // members run instead.
  bool is_fused = false;
  const Fusion* fusion = nullptr;
};

// Steps that run as one, at the position of the last, whenever a run covers them all.
struct Fusion {
  std::vector<size_t> members;  // in rising order
  std::string operators;        // for traces: Add+Relu
  Step step;
};

struct Block {
  std::vector<Slot*> inputs, outputs;
  std::deque<Step> steps;
  std::deque<Fusion> fusions;
};

struct ExecutionPlan {
  std::deque<Slot> slots;
  std::deque<Block> blocks;  // the first is the main graph's
  std::vector<std::unique_ptr<Model>> function_bodies;
  std::vector<std::string> unsupported;
};

// Where several nodes share a fault, `unsupported` has one line for all. Such a plan must not be run.
std::unique_ptr<ExecutionPlan> plan_model(const Model& model, const RunSettings& settings, const WatchList& watched);
// A plan of one step, whose outputs are the block's.
std::unique_ptr<ExecutionPlan> plan_node(const Node& node, int64_t opset);

}  // namespace mpconvert
