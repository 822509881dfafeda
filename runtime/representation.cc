#include "runtime/representation.h"

#include <algorithm>

#include "core/cast.h"
#include "core/half.h"
#include "kernels/gemm.h"
#include "kernels/operand.h"

namespace mpconvert {
namespace {

DType true_dtype(const Datum& datum) {
  return datum.weight ? datum.weight->dtype() : is_half(datum.rounded_to) ? datum.rounded_to : datum.tensor.dtype();
}

// A kernel that only moves data does not mind fp32, which saves narrowing its inputs just to widen them again.
bool computes_wide(const Step& step, std::span<const Datum> inputs) {
  if (!(step.traits & kAnyType)) return true;
  const auto is_tensor = [](const Slot* slot) { return !slot || slot->value->type.kind == ValueType::Kind::tensor; };
  return step.traits & kMovesData &&
         std::any_of(inputs.begin(), inputs.end(), [](const Datum& input) { return is_half(input.rounded_to); }) &&
         std::none_of(inputs.begin(), inputs.end(), [](const Datum& input) { return input.sequence != nullptr; }) &&
         std::all_of(step.outputs.begin(), step.outputs.end(), is_tensor);
}

void load_constant(const Slot& slot, Datum& datum, bool wide, bool caching) {
  if (slot.resident) {
    std::call_once(slot.loaded, [&] {
      // A copy, as a view would keep the file's pages around it resident.
      slot.stored = slot.constant->load().clone();
      slot.widened = dense({slot.stored});
    });
    datum.tensor = wide ? slot.widened : slot.stored;
  } else {
    datum.tensor = caching ? load_cached(*datum.weight, wide) : wide ? dense_once(datum) : datum.weight->load();
  }
}

// The rank of the channels-last images that an element-wise step can take as they are; else 0.
int64_t shared_image_rank(const Step& step, std::span<const Datum> inputs) {
  if (!(step.traits & kElementwise) || step.traits & kRandom) return 0;
  const auto image = std::find_if(inputs.begin(), inputs.end(), [](const Datum& input) { return input.channels_last; });
  if (image == inputs.end()) return 0;
  const int64_t rank = image->tensor.rank();
  for (const Datum& input : inputs) {
    if (&input == &*image || input.empty()) continue;
    const Tensor& tensor = input.tensor;
    const bool broadcasts = input.channels_last ? tensor.rank() == rank : tensor.rank() <= rank;
    const bool is_parameter = image == inputs.begin() && tensor.size() == 1 && tensor.rank() <= 1;
    if (!tensor.defined() || !(step.traits & kBroadcasts ? broadcasts : is_parameter)) return 0;
  }
  return rank;
}

void make_channels_last(Datum& datum, int64_t rank) {
  if (datum.channels_last || !datum.tensor.defined() || datum.tensor.size() == 1) return;
  Shape shape = datum.tensor.shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  datum.tensor = channels_last(datum.tensor.reshaped(shape));
  datum.channels_last = true;
}

void round_in_place(Tensor& tensor, DType format) {
  Tensor rounded = tensor.is_exclusive() ? tensor : Tensor(DType::fp32, tensor.shape());
  round_to_half(format, tensor.data<float>(), rounded.mutable_data<float>(), tensor.size());
  tensor = std::move(rounded);
}

}  // namespace

Datum canonical(const Datum& datum) {
  if (datum.weight) return {load_cached(*datum.weight, false)};
  const Tensor tensor = is_half(datum.rounded_to) ? cast(datum.tensor, datum.rounded_to) : datum.tensor;
  return {datum.channels_last ? channels_first(tensor) : tensor, datum.sequence};
}

std::string describe_all(std::span<const Datum> data) {
  constexpr size_t kMostShown = 12;
  std::vector<std::string> parts;
  for (const Datum& datum : data.first(std::min(data.size(), kMostShown))) {
    parts.push_back(datum.sequence  ? cat("sequence of ", datum.sequence->size())
                    : datum.empty() ? "none"
                                    : cat(true_dtype(datum), shape_of(datum)));
  }
  if (data.size() > kMostShown) parts.push_back(cat("and ", data.size() - kMostShown, " more"));
  return join(parts);
}

Adaptation adapt_inputs(const Step& step, std::span<Datum> inputs, bool caching) {
  Adaptation adaptation;
  const bool wide = computes_wide(step, inputs), shape_only = step.traits & kReadsShape;
  for (size_t index = 0; index < inputs.size(); ++index) {
    Datum& input = inputs[index];
    const DType dtype = true_dtype(input);
    if (wide && is_half(dtype) && !is_half(adaptation.widened)) adaptation.widened = dtype;
    if (input.weight) {
      const Slot& slot = *step.inputs[index];
      // Linear layers are given the weight so that they can cache it packed; Gather, so that it can read a part.
      const bool streams =
          step.traits & kMatMulOrGemm && input.weight->size() > kLargestWholeWeight && input.weight->loads_in_parts();
      const bool loads_itself =
          step.traits & kLoadsWeights && (caching || slot.resident || streams || !(step.traits & kLinearLayer));
      if (slot.resident || !loads_itself) load_constant(slot, input, wide, caching);
      if (!loads_itself) input.weight = nullptr;
    } else if (shape_only && input.tensor.defined()) {
      // The elements are never read, so their order and type may be misstated.
      const auto owner = std::make_shared<const Tensor>(input.tensor);
      const DType seen = wide && is_half(dtype) ? input.tensor.dtype() : dtype;
      input = {Tensor::view(seen, shape_of(input), {owner, owner->bytes()})};
    }
    if (is_half(dtype) && input.tensor.defined()) {
      input.tensor = cast(input.tensor, wide ? DType::fp32 : dtype);
      input.rounded_to = wide ? dtype : DType::undefined;
    }
  }
  adaptation.channels_last_rank = shared_image_rank(step, inputs);
  for (Datum& input : inputs) {
    if (adaptation.channels_last_rank) {
      make_channels_last(input, adaptation.channels_last_rank);
    } else if (input.channels_last &&
               !(step.traits & kAnyLayout && (step.traits & kMovesData || step.is_fused || &input == inputs.data()))) {
      input.tensor = channels_first(input.tensor);
      input.channels_last = false;
    }
  }
  return adaptation;
}

void adapt_outputs(const Step& step, const Adaptation& adaptation, std::span<Datum> outputs) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    Datum& output = outputs[index];
    if (!step.outputs[index] || !output.tensor.defined()) continue;
    if (adaptation.channels_last_rank) output.channels_last = output.tensor.rank() == adaptation.channels_last_rank;
    const DType declared = step.outputs[index]->value->dtype();
    const DType format = declared == DType::undefined ? adaptation.widened : declared;
    output.rounded_to = output.tensor.dtype() == DType::fp32 && is_half(format) ? format : DType::undefined;
    // Scatter can add, and an old Pad has its fill value in an fp32 attribute.
    const bool is_copy = step.traits & kAnyType && format == adaptation.widened && !step.node->has("reduction") &&
                         !step.node->has("value");
    if (is_half(output.rounded_to) && !step.is_fused && !is_copy) round_in_place(output.tensor, format);
  }
}

}  // namespace mpconvert
