#include "runtime/execution.h"

#include <utility>

#include "core/hash.h"
#include "core/log.h"
#include "kernels/operand.h"
#include "runtime/layout_observer.h"
#include "runtime/multiply_adds.h"
#include "runtime/representation.h"
#include "runtime/trace.h"

namespace mpconvert {
namespace {

constexpr int64_t kMostIterations = 1'000'000;

// Call it in a catch block. Keeps the error's class, which decides the exit code.
[[noreturn]] void rethrow_at(const Step& step, std::span<const Datum> inputs) {
  const auto message = [&](const std::exception& error) {
    return cat(*step.node, " on (", describe_all(inputs), "): ", error.what());
  };
  try {
    throw;
  } catch (const UnsupportedError& error) {
    throw UnsupportedError(message(error));
  } catch (const InputError& error) {
    throw InputError(message(error));
  } catch (const SystemError& error) {
    throw SystemError(message(error));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw InternalError(message(error));
  }
}

void run_kernel(const Step& step, Call& call, bool caching) {
  KernelContext context = step.context;
  call.context = &context;
  const Adaptation adaptation = adapt_inputs(step, call.inputs, caching);
  step.kernel(call);
  adapt_outputs(step, adaptation, call.outputs);
}

}  // namespace

Datum Execution::read(const Slot* slot) const {
  if (!slot) return {};
  return slot->constant ? Datum{.weight = &*slot->constant} : data_[slot->index];
}

void Execution::write(const Slot& slot, Datum datum) {
  // Only the step that reads a constant's slot can load it.
  if (datum.weight) datum = canonical(datum);
  report(slot, datum);
  data_[slot.index] = std::move(datum);
}

void Execution::report(const Slot& slot, const Datum& datum) const {
  if (!slot.watched || !observer_ || datum.empty()) return;
  if (datum.channels_last && datum.tensor.dtype() == DType::fp32) {
    auto* flexible = dynamic_cast<LayoutObserver*>(observer_);
    if (flexible && flexible->on_channels_last(*slot.value, datum.tensor)) return;
  }
  if (!datum.sequence) return observer_->on_value(*slot.value, dense(datum));
  for (const Tensor& tensor : *datum.sequence) observer_->on_value(*slot.value, dense({tensor}));
}

void Execution::count_iteration() {
  if (++iterations_ > kMostIterations)
    throw InputError("loops did not end within the limit of ", kMostIterations, " iterations");
}

bool Execution::run_step(const Step& step) {
  if (step.is_deferred) {
    report(*step.outputs[0], read(step.outputs[0]));
    return true;
  }
  const bool traced = is_tracing();
  const double started = traced ? now_seconds() : 0;
  std::vector<Datum> arguments = std::exchange(spare_arguments_, {});
  arguments.resize(step.inputs.size() + step.outputs.size());
  Call call = {.inputs = std::span(arguments).first(step.inputs.size()),
               .outputs = std::span(arguments).subspan(step.inputs.size()),
               .seed = mix(step.seed, salt_)};
  for (size_t index = 0; index < step.inputs.size(); ++index) {
    call.inputs[index] = step.takes[index] ? std::move(data_[step.inputs[index]->index]) : read(step.inputs[index]);
  }
  const std::string described = traced ? describe_all(call.inputs) : "";
  try {
    step.kernel ? run_kernel(step, call, caching_) : step.control(*this, step, call);
  } catch (...) {
    // One at a time, the member that is at fault will name itself.
    if (!step.is_fused) rethrow_at(step, call.inputs);
  }
  if (step.is_fused && call.outputs[0].empty()) {
    for (size_t index = 0; index < step.inputs.size(); ++index) {
      if (step.takes[index]) data_[step.inputs[index]->index] = std::move(call.inputs[index]);
    }
    return false;
  }
  if (traced) trace_step(step, described, call.outputs, started);
  if (observer_ && step.traits & kLinearLayer) observer_->on_work(*step.node, multiply_adds(*step.node, call));
  for (size_t index = 0; index < step.outputs.size(); ++index) {
    if (step.outputs[index]) write(*step.outputs[index], std::move(call.outputs[index]));
  }
  arguments.clear();
  spare_arguments_ = std::move(arguments);
  return true;
}

void Execution::run_steps(const Block& block, size_t begin, size_t end) {
  for (size_t position = begin; position < end; ++position) {
    const Step& step = block.steps[position];
    if (!step.fusion || step.fusion->members.front() < begin || step.fusion->members.back() >= end) {
      run_step(step);
    } else if (position == step.fusion->members.back() && !run_step(step.fusion->step)) {
      for (const size_t member : step.fusion->members) run_step(block.steps[member]);
    }
    for (const Slot* slot : step.drops) data_[slot->index] = {};
  }
}

std::vector<Datum> Execution::run_body(const Block& body, std::vector<Datum> inputs, uint64_t iteration) {
  if (inputs.size() != body.inputs.size()) {
    throw InputError("its graph takes ", counted(body.inputs.size(), "input"), ", not ", inputs.size());
  }
  for (size_t index = 0; index < inputs.size(); ++index) write(*body.inputs[index], std::move(inputs[index]));
  const uint64_t outer_salt = salt_;
  salt_ = mix(salt_, iteration);
  run_steps(body, 0, body.steps.size());
  salt_ = outer_salt;
  std::vector<Datum> outputs;
  for (const Slot* slot : body.outputs) outputs.push_back(slot && slot->constant ? canonical(read(slot)) : read(slot));
  for (const auto* slots : {&body.inputs, &body.outputs}) {
    for (const Slot* slot : *slots) {
      if (slot && slot->owner == &body) data_[slot->index] = {};
    }
  }
  return outputs;
}

std::vector<Datum> run_on_constants(const Step& step) {
  std::vector<Datum> inputs, outputs(step.outputs.size());
  for (const Slot* slot : step.inputs) inputs.push_back({.weight = slot ? &*slot->constant : nullptr});
  Call call = {inputs, outputs};
  try {
    run_kernel(step, call, false);
  } catch (...) {
    rethrow_at(step, inputs);
  }
  for (Datum& output : outputs) output = canonical(output);
  return outputs;
}

}  // namespace mpconvert
