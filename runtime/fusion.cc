#include "runtime/fusion.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "graph/edit.h"
#include "kernels/formula.h"
#include "kernels/post_ops.h"

namespace mpconvert {
namespace {

constexpr size_t kMostMembers = 24;

// A step, or a QuantizeLinear with its DequantizeLinear, as a formula on `inputs`.
struct Piece {
  Formula formula;
  std::vector<Slot*> inputs;
  std::vector<size_t> positions;
};

bool is_float_slot(const Slot* slot) { return !slot || is_compute_float(slot->value->dtype()); }
bool may_vanish(const Slot& slot) { return !slot.watched && !slot.value->is_output() && !slot.value->uses().empty(); }

std::optional<double> zero_point(const Node& node) { return node.input(2) ? scalar_constant(node.input(2)) : 0.0; }

class Fuser {
 public:
  Fuser(Block& block, int64_t opset, ConstantMaker add_constant)
      : block_(block), opset_(opset), add_constant_(add_constant), group_at_(block.steps.size(), kNoPosition) {
    positions_.reserve(block.steps.size());
    for (size_t position = 0; position < block.steps.size(); ++position)
      positions_[block.steps[position].node] = position;
  }

  // Backwards, so that a piece's readers have their groups already.
  void run() {
    for (size_t position = block_.steps.size(); position-- > 0;) {
      Piece piece = piece_at(position);
      if (piece.formula.empty()) continue;
      size_t group = group_of_readers(*block_.steps[position].outputs[0]);
      if (group == kNoPosition || groups_[group].size() >= kMostMembers) {
        group = groups_.size();
        groups_.emplace_back();
      }
      for (const size_t member : piece.positions) group_at_[member] = group;
      groups_[group].push_back(std::move(piece));
    }
    for (std::vector<Piece>& pieces : groups_) {
      std::reverse(pieces.begin(), pieces.end());
      add_fusion(pieces);
    }
  }

 private:
  size_t position_of(const Node* node) const {
    const auto found = positions_.find(node);
    return found == positions_.end() ? kNoPosition : found->second;
  }

  size_t group_of_readers(const Slot& slot) const {
    if (!may_vanish(slot)) return kNoPosition;
    const auto group_of = [&](const Use& use) {
      return position_of(use.node) == kNoPosition ? kNoPosition : group_at_[position_of(use.node)];
    };
    const std::vector<Use>& uses = slot.value->uses();
    const size_t group = group_of(uses[0]);
    return std::all_of(uses.begin(), uses.end(), [&](const Use& use) { return group_of(use) == group; }) ? group
                                                                                                         : kNoPosition;
  }

  Piece piece_at(size_t position) const {
    const Step& step = block_.steps[position];
    if (step.is_deferred || step.outputs.size() != 1 || step.inputs.empty() || !step.inputs[0] ||
        !is_float_slot(step.outputs[0]))
      return {};
    if (step.node->is("DequantizeLinear")) return requantization(position);
    if (!std::all_of(step.inputs.begin(), step.inputs.end(), is_float_slot)) return {};
    Piece piece = step.node->is("BatchNormalization") ? scale_and_shift(step) : arithmetic(step);
    if (piece.formula.empty()) return {};
    if (is_half(step.node->output()->dtype())) piece.formula.back().round_to = step.node->output()->dtype();
    piece.positions = {position};
    return piece;
  }

  Piece arithmetic(const Step& step) const {
    if (!(step.traits & kElementwise)) return {};
    Setup setup(*step.node, opset_);
    const Formula formula = step.node->is("Cast") ? Formula{{element_function("Identity")}} : formula_of(setup);
    for (const Instruction& instruction : formula) {
      for (const size_t at : {instruction.x, instruction.y}) {
        if (at < step.inputs.size() && !step.inputs[at]) return {};
      }
    }
    return {formula, step.inputs};
  }

  // BatchNormalization with constant parameters, on an input of known rank.
  Piece scale_and_shift(const Step& step) const {
    const auto& dims = step.node->input(0)->type.shape;
    if (step.inputs.size() != 5 || !dims || dims->size() < 2) return {};
    std::vector<Weight> parameters;
    for (const Slot* slot : std::span(step.inputs).subspan(1)) {
      if (!slot || !slot->constant || slot->constant->shape().size() != 1) return {};
      parameters.push_back(*slot->constant);
    }
    Shape shape(dims->size() - 1, 1);
    shape[0] = parameters[0].size();
    const auto term = [&](size_t which) {
      return add_constant_(Weight::deferred(DType::fp32, shape, [=, epsilon = step.node->real("epsilon", 1e-5F)] {
        const Datum loaded[] = {
            {parameters[0].load()}, {parameters[1].load()}, {parameters[2].load()}, {parameters[3].load()}};
        return batch_normalization_terms(loaded, epsilon)[which];
      }));
    };
    return {scale_and_shift_formula(), {step.inputs[0], term(0), term(1)}};
  }

  // The integers between a pair with one constant fp32 scale need not be stored.
  Piece requantization(size_t position) const {
    const Node& dequantize = *block_.steps[position].node;
    const Value& integers = *dequantize.input(0);
    const size_t source = position_of(integers.producer());
    if (source == kNoPosition || !integers.sole_reader() || !may_vanish(*block_.steps[position].inputs[0])) return {};
    const Node& quantize = *integers.producer();
    if (!quantize.is("QuantizeLinear") || quantize.has("precision") || !is_integer(integers.dtype())) return {};
    for (const Value* value : {quantize.input(0), quantize.input(1), dequantize.input(1), dequantize.output()}) {
      if (!value || value->dtype() != DType::fp32) return {};
    }
    const std::optional<double> scale = scalar_constant(quantize.input(1)), zero = zero_point(quantize);
    if (!scale || !zero || scale != scalar_constant(dequantize.input(1)) || zero != zero_point(dequantize) ||
        !quantize.input(1)->constant->shape().empty() || info(integers.dtype()).bits > 16) {
      return {};
    }
    const ElementFunction function = {
        .real = [](Arguments a) { return std::fmin(std::fmax(std::nearbyint(a.x / a.y), a.alpha), a.beta) * a.y; },
        .vector = VectorOp::requantize,
        .alpha = static_cast<float>(info(integers.dtype()).lowest - *zero),
        .beta = static_cast<float>(info(integers.dtype()).highest - *zero)};
    const std::vector<Slot*>& inputs = block_.steps[source].inputs;
    return {{{function, 0, 1}}, {inputs[0], inputs[1]}, {source, position}};
  }

  void add_fusion(const std::vector<Piece>& pieces) {
    Fusion fusion;
    const auto result_of = [&](const Piece& piece) { return block_.steps[piece.positions.back()].outputs[0]; };
    std::unordered_map<const Slot*, size_t> numbers;
    for (const Piece& piece : pieces) {
      for (Slot* input : piece.inputs) {
        if (input && numbers.emplace(input, fusion.step.inputs.size()).second) fusion.step.inputs.push_back(input);
      }
      numbers[result_of(piece)] = kNoPosition;
      fusion.members.insert(fusion.members.end(), piece.positions.begin(), piece.positions.end());
    }
    Formula formula;
    for (const Piece& piece : pieces) {
      const size_t first = fusion.step.inputs.size() + formula.size(), arity = piece.inputs.size();
      const auto renumber = [&](size_t at) { return at < arity ? numbers.at(piece.inputs[at]) : first + at - arity; };
      for (const Instruction& each : piece.formula)
        formula.push_back({each.function, renumber(each.x), renumber(each.y), each.round_to});
      numbers[result_of(piece)] = first + piece.formula.size() - 1;
    }
    const Step& last = block_.steps[pieces.back().positions.back()];
    fusion.step.outputs = last.outputs;
    fusion.step.is_fused = true;
    if (!absorb_convolution(fusion, formula)) {
      // A lone step that computes in fp32 gains nothing.
      if (pieces.size() == 1 && last.traits & kBroadcasts && !is_half(formula.back().round_to)) return;
      fusion.step.node = last.node;
      fusion.step.traits = kElementwise | kBroadcasts;
      fusion.step.kernel = [formula](Call& call) { call.set(0, evaluate(formula, call.inputs, false)); };
    }
    std::sort(fusion.members.begin(), fusion.members.end());
    Fusion& kept = block_.fusions.emplace_back(std::move(fusion));
    kept.step.fusion = &kept;
    for (const size_t member : kept.members) {
      block_.steps[member].fusion = &kept;
      kept.operators += cat(kept.operators.empty() ? "" : "+", block_.steps[member].node->op_type);
    }
  }

  // Makes the formula the post-ops of an fp32 Conv that nothing else reads, if there is one.
  bool absorb_convolution(Fusion& fusion, const Formula& formula) const {
    std::vector<Slot*>& inputs = fusion.step.inputs;
    for (const size_t at : {formula[0].y, formula[0].x}) {
      const Value* value = inputs[at]->value;
      const size_t position = value ? position_of(value->producer()) : kNoPosition;
      if (position == kNoPosition || !value->producer()->is("Conv") || value->dtype() != DType::fp32 ||
          value->uses().size() != 1 || !may_vanish(*inputs[at]))
        continue;
      const Step& convolution = block_.steps[position];
      if (convolution.is_emulated) continue;
      Setup setup(*convolution.node, opset_);
      fusion.step.kernel = convolution_with_post_ops(setup, formula, inputs.size(), at);
      if (!fusion.step.kernel) continue;
      inputs[at] = nullptr;
      std::vector<Slot*> leading = convolution.inputs;
      leading.resize(3);
      inputs.insert(inputs.begin(), leading.begin(), leading.end());
      fusion.members.push_back(position);
      fusion.step.node = convolution.node;
      fusion.step.traits = convolution.traits;
      fusion.step.context = convolution.context;
      return true;
    }
    return false;
  }

  Block& block_;
  int64_t opset_;
  ConstantMaker add_constant_;
  std::unordered_map<const Node*, size_t> positions_;
  std::vector<size_t> group_at_;
  std::vector<std::vector<Piece>> groups_;
};

}  // namespace

void fuse_steps(Block& block, int64_t opset, ConstantMaker add_constant) { Fuser(block, opset, add_constant).run(); }

}  // namespace mpconvert
