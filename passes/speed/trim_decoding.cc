// Reshapes to provably equal shapes share the first one, and the heads of grouped-query attention are repeated by
//
//   Gather(x, [0, 0, 0, 1, 1, 1], axis=1)   in place of   Reshape(Expand(Unsqueeze(x, 2), [b, 2, 3, s, d]), [b, 6, s,
//   d])
#include "passes/speed/trim_decoding.h"

#include "graph/edit.h"
#include "graph/symbolic_shapes.h"

namespace mpconvert {
namespace {

bool gather_heads(Node& reshape, const SymbolicShapes& known) {
  constexpr int64_t kMostHeads = 1024;
  const Node* expand = reshape.input(0)->producer();
  const Node* unsqueeze = expand && expand->is("Expand") ? expand->input(0)->producer() : nullptr;
  if (!unsqueeze || !unsqueeze->is("Unsqueeze")) return false;
  const Shape *axes = known.contents_of(unsqueeze->input(1)), *source = known.shape_of(unsqueeze->input(0)),
              *expanded = known.contents_of(expand->input(1));
  if (!axes || *axes != Shape{2} || !source || source->size() != 4 || !expanded || expanded->size() != 5) return false;
  const int64_t batch = (*source)[0], heads = (*source)[1], length = (*source)[2], width = (*source)[3];
  const int64_t repeats = (*expanded)[2];
  if (std::min(heads, repeats) < 1 || repeats > kMostHeads / heads ||
      *expanded != Shape{batch, heads, repeats, length, width} ||
      *known.contents_of(reshape.input(1)) != Shape{batch, heads * repeats, length, width}) {
    return false;
  }
  Shape indices;
  for (int64_t head = 0; head < heads; ++head) indices.insert(indices.end(), repeats, head);
  reshape.op_type = "Gather";
  reshape.attributes = {{"axis", int64_t{1}}};
  reshape.set_inputs({unsqueeze->input(0), reshape.graph().add_constant("heads", Tensor::vector(indices))});
  return true;
}

}  // namespace

size_t trim_decoding(Model& model) {
  const SymbolicShapes known(*model.graph);
  std::map<Shape, Value*> first_shapes;
  for (Node* node : model.graph->nodes()) {
    const Shape* shape = node->is("Reshape") ? known.contents_of(node->input(1)) : nullptr;
    if (!shape || gather_heads(*node, known)) continue;
    node->set_input(1, first_shapes.emplace(*shape, node->input(1)).first->second);
  }
  return remove_dead_nodes(*model.graph);
}

}  // namespace mpconvert
