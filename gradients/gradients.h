// Reverse-mode gradients of a model's activations, in fp32. See docs/gradients.md.
#pragma once

#include "runtime/interpreter.h"

namespace mpconvert {

// Which branch each If took, by node name: true for then_branch.
using Branches = std::map<std::string, bool>;

class Gradients {
  class Engine;
  struct Recording;

 public:
  // `model` must outlive this, and be fit for an Interpreter, with unique names. `roots` are float values of its main
  // graph, usually outputs. `wanted` picks the float values that passes keep and report.
  Gradients(const Model& model, std::vector<std::string> roots, WatchList wanted, const RunSettings& settings = {});

  // One sample's forward run.
  class Pass {
   public:
    // The roots, and every wanted value (graph inputs too) that this sample computes, by name: dense, floats as fp32.
    // Values inside an If are here if their branch was taken; those inside Loop and Scan never are.
    const Feed& values() const;
    // Of the If nodes that ran, other than inside Loop and Scan.
    const Branches& branches() const;
    // `seeds` has a cotangent for some of the roots. Calls `visit` once for each wanted value that they depend on, as
    // soon as its gradient is complete, so that gradients need not all be held at once. May be called many times.
    // Gradients are finite. Empty values get none, nor do those that follow from constants alone.
    void backward(const Feed& seeds, FunctionRef<void(const std::string& value, const Tensor& gradient)> visit) const;

   private:
    friend class Gradients;
    explicit Pass(std::shared_ptr<const Recording> recording) : recording_(std::move(recording)) {}

    std::shared_ptr<const Recording> recording_;
  };

  // From any thread. An InputError if the model fails.
  Pass forward(const Feed& feed, uint64_t sample = 0) const;

 private:
  std::shared_ptr<const Engine> engine_;
};

// A clone in which these If nodes, nested ones too, are replaced by the branch that was taken. Inner nodes and values
// keep their names (an If's outputs become Identity nodes). It works on converted clones of the model as well.
Model with_branches_inlined(const Model& model, const Branches& branches);

// Null if the node is none of these.
const Graph* taken_branch(const Node& node, const Branches& branches);

}  // namespace mpconvert
