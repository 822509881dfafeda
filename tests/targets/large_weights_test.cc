// ONNX Runtime folds no node with a result over 1 GiB. These weights are never loaded.
#include "support/small_graphs.h"
#include "targets/profile.h"

namespace mpconvert {
namespace {

TEST(LargeWeights, AHugeTableIsWidenedAfterItsLookup) {
  for (const auto& [rows, expected] : {std::pair(1 << 16, "Cast Gather"), std::pair((1 << 16) + 1, "Gather Cast")}) {
    Model model = small_graph(cat("g (int64[3] ids, float16[", rows,
                                  ",4096] t) => (float[3,4096] y) { w = Cast<to=1>(t) y = Gather(w, ids) }"));
    const std::vector<Value*> inputs = model.graph->inputs();
    inputs[1]->set_constant(Weight::deferred(DType::fp16, {rows, 4096}, [] { return Tensor(); }, rows));
    model.graph->set_inputs({inputs[0]});
    target_profile(Target::generic).legalize(model, {});
    verify(model, "legalize");
    EXPECT_EQ(operators(model), expected);
  }
}

}  // namespace
}  // namespace mpconvert
