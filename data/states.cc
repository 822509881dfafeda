#include "data/states.h"

#include <algorithm>
#include <cctype>

#include "core/text.h"
#include "data/input_trace.h"
#include "graph/data_flow.h"
#include "graph/declared_shapes.h"

namespace mpconvert {
namespace {

bool can_feed(const ValueType& output, const ValueType& input) {
  if (output.kind != ValueType::Kind::tensor || output.dtype != input.dtype) return false;
  return !output.shape || !input.shape ||
         std::ranges::equal(*output.shape, *input.shape,
                            [](const Dim& a, const Dim& b) { return a.size < 0 || b.size < 0 || a.size == b.size; });
}

// Stronger evidence comes later.
enum class StateForm : uint8_t { none, cell_output, buffer, cell_state };

StateForm form_in_cell(const Value& input, const MovedFrom& output) {
  constexpr size_t kInitialHidden = 5;
  StateForm form = StateForm::none;
  for (const Reading& reading : trace_input(input)) {
    const Node& node = *reading.node;
    const auto gives = [&](size_t index) { return output.sources.contains(node.output(index)); };
    if (has_trait(node, kRecurrent) && reading.index >= kInitialHidden && reading.index <= kInitialHidden + 1) {
      if (gives(reading.index - kInitialHidden + 1)) return StateForm::cell_state;
      if (reading.index == kInitialHidden && gives(0)) form = StateForm::cell_output;
    }
    const bool is_scan_state =
        node.is("Scan") && std::cmp_less(reading.index, std::ssize(node.inputs()) - node.integer("num_scan_inputs", 0));
    if (is_scan_state && gives(reading.index)) return StateForm::cell_state;
  }
  return form;
}

// New elements are joined to the input, and old ones dropped. A flow's coupling layer also hands on a part of its
// input, but cuts it first and computes the rest from it.
bool is_shifted_buffer(const Value& input, const ValueSet& affected, const MovedFrom& output) {
  const auto is_cut = [&](const Value* value) { return value->producer() && value->producer()->is("Slice"); };
  if (!output.sources.contains(&input)) return false;
  return std::ranges::any_of(output.path, [&](const Value* joined) {
    const Node* node = joined->producer();
    if (!node || !node->is("Concat")) return false;
    bool has_old = false, is_cut_first = false, has_new = false, has_independent = false;
    for (const Value* part : node->inputs()) {
      if (!part) continue;
      const MovedFrom moved(*part);
      const bool is_old = moved.sources.contains(&input);
      const bool is_new = !is_old && std::ranges::any_of(moved.sources, [](auto* own) { return !own->constant; });
      has_old |= is_old;
      is_cut_first |= is_old && std::ranges::any_of(moved.path, is_cut);
      has_new |= is_new;
      has_independent |= is_new && !affected.contains(part);
    }
    const bool is_cut_after = std::ranges::any_of(joined->uses(), [&](const Use& use) {
      return use.node->is("Slice") && output.path.contains(use.node->output());
    });
    return has_old && has_new && (is_cut_after || (is_cut_first && has_independent));
  });
}

// A name in lower-case words and numbers, less those that say which side of the call it is on.
struct StateName {
  explicit StateName(const std::string& name) {
    std::vector<std::string> words;
    int last = 0;
    for (const unsigned char letter : name) {
      const bool goes_on = std::isalnum(last) && !std::isdigit(last) == !std::isdigit(letter) &&
                           !(std::islower(last) && std::isupper(letter));
      if (std::isalnum(letter) && !goes_on) words.emplace_back();
      if (std::isalnum(letter)) words.back() += static_cast<char>(std::tolower(letter));
      last = letter;
    }
    for (const std::string& word : words) {
      const auto is_among = [&](std::initializer_list<std::string_view> list) {
        return std::ranges::count(list, word);
      };
      if (is_among({"next", "new", "prev", "previous", "past", "present", "old", "updated"})) {
        tells_time = true;
      } else if (!is_among({"in", "input", "i", "out", "output", "o", "init", "initial", "final", "n"})) {
        stem.push_back(word);
        remembers |= is_among({"state", "states", "cache", "caches", "cached", "memory", "mem", "carry"}) > 0;
        // r1i and r1o are the states of Robust Video Matting.
        may_remember |= is_among({"buffer", "hidden", "cell", "h", "c", "hx", "cx", "r"}) > 0;
      }
    }
    if (mentions(name, {"hidden_states"})) remembers = may_remember = false;  // a transformer's activations
  }

  std::vector<std::string> stem;
  bool tells_time = false, remembers = false, may_remember = false;
};

// Both names speak of a state, as state and next do; or they are one such name, as h_in and h_out are.
enum class Naming : uint8_t { none, alike, same };

Naming naming_of(const std::string& output, const ModelInput& input) {
  const StateName after(output), before(input.name);
  const bool is_medium = input.role == InputRole::picture || input.role == InputRole::waveform;
  const bool tells_time = !is_medium && (before.tells_time || after.tells_time);
  if (after.stem == before.stem && (before.remembers || before.may_remember || tells_time)) return Naming::same;
  return before.remembers && (after.remembers || after.tells_time) ? Naming::alike : Naming::none;
}

bool is_taken(const Signature& signature, const StateEdge& edge) {
  return std::ranges::any_of(
      signature.states, [&](const StateEdge& own) { return own.input == edge.input || own.output == edge.output; });
}

struct StatePair {
  StateEdge edge;
  StateForm form;
  Naming naming;
  bool is_stated;

  auto strength() const { return std::tuple(form, naming, is_stated); }
  std::string why() const {
    const std::string input = quote(edge.input);
    return form == StateForm::buffer ? cat("it is the buffer ", input, ", shifted")
           : form != StateForm::none ? cat("a recurrent cell starts from ", input, " and ends in it")
                                     : cat("its name and shape pair it with ", input);
  }
};

}  // namespace

void add_state(Signature& signature, const StateEdge& edge, const std::string& why) {
  if (is_taken(signature, edge)) return;
  // Beside a cache, it is handed on as that is: within one text, and not from sample to sample.
  const bool is_cache = std::ranges::any_of(signature.states, &StateEdge::is_cache);
  signature.states.push_back({edge.output, edge.input, is_cache});
  OutputMeaning& output = *std::ranges::find(signature.outputs, edge.output, &OutputMeaning::name);
  output.is_state = true;
  if (!output.is_stated) output.why = why;
  std::erase_if(signature.possible_states, [&](const StateEdge& other) { return is_taken(signature, other); });
}

void find_states_in_graph(const Model& model, Signature& signature) {
  // The pairs are as many as inputs times outputs, and each takes a walk through the graph.
  constexpr size_t kMostPairs = 1 << 16;
  const Graph& graph = *model.graph;
  if (signature.inputs.size() < 2 || signature.inputs.size() * graph.outputs().size() > kMostPairs) return;
  std::vector<ValueType> types;
  for (const Value* output : graph.outputs()) types.push_back(declared_type(*output));
  std::vector<StatePair> pairs;
  for (const Value* value : graph.required_inputs()) {
    const ModelInput& input = *find_input(signature.inputs, value->name);
    if (input.has_default || input.role == InputRole::cache) continue;
    std::optional<ValueSet> affected, driven;
    for (size_t index = 0; index < types.size(); ++index) {
      const Value& output = *graph.outputs()[index];
      const OutputMeaning& meaning = signature.outputs[index];
      const StateEdge edge{output.name, input.name};
      if (!can_feed(types[index], input.type) || is_taken(signature, edge) || (meaning.is_stated && !meaning.is_state))
        continue;
      if (!affected) {
        std::vector<const Value*> others;
        std::ranges::remove_copy(graph.inputs(), std::back_inserter(others), value);
        std::erase_if(others, [](const Value* other) { return other->constant.has_value(); });
        affected = downstream_of(graph, {value});
        driven = downstream_of(graph, others);
      }
      Naming naming = naming_of(output.name, input);
      if (naming == Naming::alike && !affected->contains(&output)) naming = Naming::none;
      // Only a counter of steps moves on without any other input.
      const bool counts =
          naming == Naming::same && affected->contains(&output) && producer_through(&output, kMovesData | kCasts);
      if (!driven->contains(&output) && !counts) continue;
      const MovedFrom moved(output);
      StateForm form = form_in_cell(*value, moved);
      if (form < StateForm::buffer && is_shifted_buffer(*value, *affected, moved)) form = StateForm::buffer;
      pairs.push_back({edge, form, naming, meaning.is_stated});
    }
  }
  std::ranges::stable_sort(pairs, std::greater(), &StatePair::strength);
  for (const StatePair& pair : pairs) {
    const auto has_its_output = [&](const StatePair& other) {
      return other.edge.output == pair.edge.output && !is_taken(signature, other.edge);
    };
    const bool is_shown = pair.form != StateForm::none || pair.naming != Naming::none ||
                          (pair.is_stated && std::ranges::count_if(pairs, has_its_output) == 1);
    // Some input must bring the stream's data.
    if (is_shown && signature.states.size() + 1 < signature.inputs.size()) {
      add_state(signature, pair.edge, pair.why());
    } else if (!is_taken(signature, pair.edge)) {
      signature.possible_states.push_back(pair.edge);
    }
  }
}

}  // namespace mpconvert
