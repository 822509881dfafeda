#include "pipeline/raise_checked.h"

#include <cmath>

#include "core/cast.h"
#include "core/error.h"
#include "data/dataset.h"
#include "graph/onnx_tools.h"
#include "runtime/interpreter.h"

namespace mpconvert {
namespace {

// 60 dB, as fp32's default budget. An upgrade may reorder sums, but no more.
constexpr double kMostRelativeNoise = 1e-6;

bool agree(const Tensor& expected, const Tensor& actual) {
  if (expected.dtype() != actual.dtype() || expected.shape() != actual.shape()) return false;
  if (!expected.defined() || expected.dtype() == DType::string) return true;
  const Tensor left = cast(expected, DType::fp32), right = cast(actual, DType::fp32);
  double signal = 0, noise = 0;
  for (int64_t i = 0; i < left.size(); ++i) {
    const double wanted = left.data<float>()[i];
    if (!std::isfinite(wanted)) continue;
    signal += wanted * wanted;
    noise += std::pow(wanted - right.data<float>()[i], 2);
  }
  return noise <= kMostRelativeNoise * signal;
}

void compare(const Model& before, const Model& after, const Options& options) {
  Feed feed;
  std::vector<Datum> expected, actual;
  try {
    feed = synthetic_dataset(before, options.synthetic)->load(0);
    expected = Interpreter(before).run(feed);
  } catch (const InputError&) {
    return;  // validation on the user's samples is then the only check
  }
  try {
    actual = Interpreter(after).run(feed);
  } catch (const InputError& error) {
    throw UnsupportedError("the model does not run at opset ", after.opset(), ": ", error.what());
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    if (agree(expected[i].tensor, actual[i].tensor)) continue;
    throw UnsupportedError("opset ", after.opset(), " would change output ", quote(before.graph->outputs()[i]->name));
  }
}

}  // namespace

void raise_opset_checked(Model& model, int64_t opset, const Options& options) {
  if (opset <= model.opset()) return;
  Model raised = model.clone();
  if (raise_opset(raised, opset) > 0 && options.validate) compare(model, raised, options);
  model = std::move(raised);
}

}  // namespace mpconvert
