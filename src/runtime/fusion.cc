#include "runtime/fusion.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "graph/edit.h"
#include "kernels/formula.h"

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
  Fuser(Block& block, int64_t opset) : block_(block), opset_(opset), group_at_(block.steps.size(), kNoPosition) {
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
      if (pieces.size() > 1 || pieces[0].positions.size() > 1 || is_half(pieces[0].formula.back().round_to) ||
          pieces[0].formula.back().function.vector == VectorOp::copy) {
        add_fusion(pieces);
      }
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
    if (step.is_deferred || !(step.traits & kElementwise) || step.outputs.size() != 1 || step.inputs.empty() ||
        !step.inputs[0] || !is_float_slot(step.outputs[0])) {
      return {};
    }
    if (step.node->is("DequantizeLinear")) return requantization(position);
    if (!std::all_of(step.inputs.begin(), step.inputs.end(), is_float_slot)) return {};
    Setup setup(*step.node, opset_);
    Formula formula = step.node->is("Cast") ? Formula{{element_function("Identity")}} : formula_of(setup);
    for (const Instruction& instruction : formula) {
      for (const size_t at : {instruction.x, instruction.y}) {
        if (at < step.inputs.size() && !step.inputs[at]) return {};
      }
    }
    if (!formula.empty() && is_half(step.node->output()->dtype()))
      formula.back().round_to = step.node->output()->dtype();
    return {formula, step.inputs, {position}};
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
        quantize.input(1)->constant->shape().size() > 0 || info(integers.dtype()).bits > 16) {
      return {};
    }
    const ElementFunction function = {
        .real = [](Arguments a) { return std::clamp(std::nearbyint(a.x / a.y), a.alpha, a.beta) * a.y; },
        .vector = VectorOp::requantize,
        .alpha = static_cast<float>(info(integers.dtype()).lowest - *zero),
        .beta = static_cast<float>(info(integers.dtype()).highest - *zero)};
    const std::vector<Slot*>& inputs = block_.steps[source].inputs;
    return {{{function, 0, 1}}, {inputs[0], inputs[1]}, {source, position}};
  }

  void add_fusion(const std::vector<Piece>& pieces) {
    Fusion& fusion = block_.fusions.emplace_back();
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
    std::sort(fusion.members.begin(), fusion.members.end());
    for (const size_t member : fusion.members) {
      block_.steps[member].fusion = &fusion;
      fusion.operators += cat(fusion.operators.empty() ? "" : "+", block_.steps[member].node->op_type);
    }
    fusion.step.node = block_.steps[fusion.members.back()].node;
    fusion.step.traits = kElementwise | kBroadcasts;
    fusion.step.outputs = {result_of(pieces.back())};
    fusion.step.rounds_itself = true;
    fusion.step.fusion = &fusion;
    fusion.step.kernel = [formula](Call& call) { call.set(0, evaluate(formula, call.inputs, false)); };
  }

  Block& block_;
  int64_t opset_;
  std::unordered_map<const Node*, size_t> positions_;
  std::vector<size_t> group_at_;
  std::vector<std::vector<Piece>> groups_;
};

}  // namespace

void fuse_steps(Block& block, int64_t opset) { Fuser(block, opset).run(); }

}  // namespace mpconvert
