// If, Loop and Scan: the operators that run graphs.
#pragma once

#include "runtime/program.h"

namespace mpconvert {

struct ControlOperator {
  std::string_view name;
  // Checks the node, and returns the graphs that become Step::bodies.
  std::vector<const Graph*> (*read)(Setup&);
  void (*run)(Execution&, const Step&, Call&);
};

// Null if the node is none of them.
const ControlOperator* find_control_operator(const Node& node);

// Runs the step's only body on its inputs, for an operator that ONNX defines as a function.
void run_function_body(Execution& execution, const Step& step, Call& call);

}  // namespace mpconvert
