// Before:  y = Reshape(x, Concat(Unsqueeze(Gather(Shape(x), 0)), [-1, 4]))        After:  y = Reshape(x, [0, -1, 4])
//
// ONNX Runtime does this for an original whose exporter named the dimensions. A conversion does not keep those names,
// and on a small model the nodes take 5% of the time.
#include <algorithm>

#include "graph/edit.h"
#include "graph/symbolic_shapes.h"
#include "passes/speed/kernel_forms.h"

namespace mpconvert {

size_t make_reshapes_constant(Model& model) {
  const SymbolicShapes known(*model.graph);
  for (Node* node : model.graph->nodes()) {
    if (!node->is("Reshape") || node->constant_input(1) || node->integer("allowzero", 0) != 0) continue;
    const Shape *source = known.shape_of(node->input(0)), *wanted = known.contents_of(node->input(1));
    if (!source || !wanted) continue;
    Shape shape = *wanted;
    for (size_t axis = 0; axis < std::min(shape.size(), source->size()); ++axis) {
      if (SymbolicShapes::is_symbol(shape[axis]) && shape[axis] == (*source)[axis]) shape[axis] = 0;
    }
    if (std::ranges::none_of(shape, &SymbolicShapes::is_symbol))
      node->set_input(1, model.graph->add_constant("shape", Tensor::vector(shape)));
  }
  return remove_dead_nodes(*model.graph);
}

}  // namespace mpconvert
