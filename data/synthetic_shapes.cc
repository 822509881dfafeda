#include "data/synthetic_shapes.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/error.h"

namespace mpconvert {
namespace {

struct Guess {
  int64_t side, tokens, audio, other;
};

// Sizes that common models are built for. Later rows serve models that reject the earlier ones.
constexpr std::array kGuesses{
    Guess{224, 16, 16000, 32}, Guess{256, 1, 512, 1},    Guess{384, 8, 576, 128}, Guess{512, 77, 1024, 3000},
    Guess{640, 128, 256, 512}, Guess{32, 4, 48000, 576}, Guess{28, 2, 480, 64},   Guess{299, 32, 160, 4},
};
constexpr int64_t kPastLength = 8;

bool is_token_like(const ModelInput& input) {
  return input.role == InputRole::index || input.role == InputRole::mask || input.role == InputRole::position;
}

int64_t guess_size(const ModelInput& input, size_t axis, const Guess& guess) {
  const Dim& dim = input.dim(axis);
  if (input.role == InputRole::cache && axis == input.cache_axis) return kPastLength;
  const size_t batch_axis = input.sequence_first && input.rank() > 2 ? 1 : 0;
  const bool is_batch = axis == batch_axis && input.rank() > 1 && !names_sequence(dim);
  if (is_batch || names_batch(dim) || input.role == InputRole::state || input.role == InputRole::lengths) return 1;
  if (is_token_like(input) || (names_sequence(dim) && mentions(dim.symbol, {"seq", "token"}))) return guess.tokens;
  if (input.role == InputRole::picture) return mentions(dim.symbol, {"chan"}) ? 3 : guess.side;
  return input.role == InputRole::waveform ? guess.audio : guess.other;
}

void check_settings(const std::vector<ModelInput>& inputs, const SyntheticSettings& settings) {
  std::vector<std::string> names;
  std::set<std::string> symbols;
  for (const ModelInput& input : inputs) {
    names.push_back(quote(input.name));
    for (size_t axis = 0; axis < input.rank(); ++axis) {
      if (!input.dim(axis).symbol.empty()) symbols.insert(quote(input.dim(axis).symbol));
    }
    const auto given = settings.shapes.find(input.name);
    if (given == settings.shapes.end() || !input.type.shape) continue;
    const auto fits = [](const Dim& dim, int64_t size) { return dim.size < 0 || dim.size == size; };
    if (!std::equal(input.type.shape->begin(), input.type.shape->end(), given->second.begin(), given->second.end(),
                    fits)) {
      throw InputError("--shape gives ", given->second, " for input ", quote(input.name), ", which is ", input.type);
    }
  }
  for (const auto& [name, shape] : settings.shapes) {
    if (std::find(names.begin(), names.end(), quote(name)) == names.end()) {
      throw InputError("--shape names ", quote(name), ", but the model's inputs are ", join(names));
    }
  }
  for (const auto& [symbol, size] : settings.dims) {
    if (symbols.contains(quote(symbol))) continue;
    throw InputError("--dim names ", quote(symbol), ", but the model's inputs have ",
                     symbols.empty() ? "no named dimensions" : join({symbols.begin(), symbols.end()}));
  }
}

class ShapeChooser {
 public:
  ShapeChooser(const std::vector<ModelInput>& inputs, const SyntheticSettings& settings, const Guess& guess)
      : inputs_(inputs), settings_(settings), guess_(guess), sizes_(settings.dims) {}

  SyntheticShapes choose() {
    for (const ModelInput& input : inputs_) bind_known(input);
    SyntheticShapes result{std::vector<Shape>(inputs_.size())};
    // Caches come first and masks last, because a decoder's mask spans the cache and the new tokens.
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].role != InputRole::cache) continue;
      result.shapes[i] = shape_of(inputs_[i]);
      result.past = result.shapes[i][inputs_[i].cache_axis];
      has_cache_ = true;
    }
    std::optional<int64_t> length;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const ModelInput& input = inputs_[i];
      if (input.role == InputRole::cache || input.role == InputRole::mask) continue;
      const Shape& shape = result.shapes[i] = shape_of(input);
      if (!length && shape.size() > 1) length = shape[input.sequence_first ? 0 : 1];
    }
    result.length = length.value_or(1);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].role == InputRole::mask) result.shapes[i] = mask_shape(inputs_[i], result.past + result.length);
    }
    return result;
  }

 private:
  static std::optional<int64_t> demanded(const ModelInput& input, size_t axis) {
    for (const auto key : {static_cast<int64_t>(axis), static_cast<int64_t>(axis - input.rank())}) {
      if (input.demanded_sizes.contains(key)) return input.demanded_sizes.at(key);
    }
    return {};
  }

  void bind_known(const ModelInput& input) {
    const auto given = settings_.shapes.find(input.name);
    for (size_t axis = 0; axis < input.rank(); ++axis) {
      const auto size = given != settings_.shapes.end() ? given->second[axis] : demanded(input, axis);
      if (size && is_named(input.dim(axis))) sizes_.emplace(input.dim(axis).symbol, *size);
    }
  }

  Shape shape_of(const ModelInput& input) {
    if (settings_.shapes.contains(input.name)) return settings_.shapes.at(input.name);
    if (!input.type.shape) return shape_without_rank(input);
    Shape shape;
    for (size_t axis = 0; axis < input.rank(); ++axis) {
      const Dim& dim = input.dim(axis);
      int64_t guessed = demanded(input, axis).value_or(guess_size(input, axis, guess_));
      if (const auto range = settings_.dim_ranges.find(dim.symbol); range != settings_.dim_ranges.end())
        guessed = std::clamp(guessed, range->second.low, range->second.high);
      shape.push_back(dim.size >= 0   ? dim.size
                      : is_named(dim) ? sizes_.emplace(dim.symbol, guessed).first->second
                                      : guessed);
    }
    return shape;
  }

  Shape shape_without_rank(const ModelInput& input) const {
    if (input.demanded_sizes.contains(-1)) return {1, input.demanded_sizes.at(-1)};
    if (input.demanded_sizes.contains(1)) return {1, input.demanded_sizes.at(1), guess_.side, guess_.side};
    return {1, is_token_like(input) ? guess_.tokens : guess_.other};
  }

  Shape mask_shape(const ModelInput& input, int64_t total) {
    Shape shape = shape_of(input);
    if (has_cache_ && input.rank() > 1 && !settings_.shapes.contains(input.name) &&
        !mentions(input.name, {"encoder"})) {
      const Dim& last = input.dim(input.rank() - 1);
      if (last.size < 0 && !settings_.dims.contains(last.symbol)) shape.back() = total;
    }
    return shape;
  }

  const std::vector<ModelInput>& inputs_;
  const SyntheticSettings& settings_;
  Guess guess_;
  std::map<std::string, int64_t> sizes_;  // by symbol
  bool has_cache_ = false;
};

}  // namespace

std::vector<SyntheticShapes> guess_shapes(const std::vector<ModelInput>& inputs, const SyntheticSettings& settings) {
  check_settings(inputs, settings);
  std::vector<SyntheticShapes> guesses;
  for (const Guess& guess : kGuesses) {
    SyntheticShapes shapes = ShapeChooser(inputs, settings, guess).choose();
    if (std::find(guesses.begin(), guesses.end(), shapes) == guesses.end()) guesses.push_back(std::move(shapes));
  }
  return guesses;
}

}  // namespace mpconvert
