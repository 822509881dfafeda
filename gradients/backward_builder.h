// Walks a trace's tape backwards, and writes each node's vector-Jacobian product into one graph.
#pragma once

#include "gradients/cut.h"
#include "gradients/term.h"
#include "gradients/trace.h"

namespace mpconvert {

// Where no rule leads through a node, its gradients are found outside the graph, and fed to it.
struct Cut {
  CutFunction gradients;
  std::vector<Value*> arguments;  // of the forward model
  // Values of the backward graph, by the names of the forward ones. The last seed is computed after the others.
  std::vector<std::pair<std::string, const Value*>> seeds, results;
};

// A backward graph, and how it connects to the forward model.
struct BackwardModel {
  Model model;
  std::map<std::string, const Value*> seeds;                // inputs, by the root's name; null if it needs none
  std::unordered_map<const Value*, Term> kept;              // inputs, by the forward value
  std::unordered_map<const Value*, Tensor> assumed;         // forward values whose elements were built in
  std::unordered_multimap<const Value*, std::string> told;  // gradients, with the wanted values that they are of
  std::vector<Cut> cuts;
};

class BackwardBuilder {
 public:
  BackwardBuilder(const Trace& trace, const RunSettings& settings) : trace_(trace), settings_(settings) {}
  BackwardModel build(const Feed& seeds) &&;

  // For Vjp. The arguments are values of the forward model.
  const Trace& trace() const { return trace_; }
  Term forward_value(const Value* value);
  Tensor known(const Value* value);
  bool needs_gradient(const Value* value) const;
  Term gradient(const Value* value) const;
  void accumulate(const Value* value, Term gradient);

 private:
  Term add_input(DType dtype, const Shape& shape);
  void differentiate(const Node& node);
  void cut_at(const Node& node, const std::vector<Value*>& targets, bool may_decompose);
  void report(const Value* value);

  const Trace& trace_;
  const RunSettings& settings_;
  BackwardModel result_;
  std::vector<Value*> inputs_;
  std::unordered_map<const Value*, Term> gradients_;
};

}  // namespace mpconvert
