// A model's inputs, and what the graph does with each.
#pragma once

#include <initializer_list>
#include <optional>

#include "data/data_settings.h"
#include "graph/graph.h"

namespace mpconvert {

enum class InputRole : uint8_t {
  signal,    // nothing more is known
  picture,   // pixels for a 2-D convolution
  waveform,  // a long run of audio samples
  state,     // the initial state of a recurrent cell
  cache,     // past keys or values, which the model extends along `cache_axis`
  positive,  // under a logarithm, a root or a division
  fraction,  // under an inverse sine or the like
  index,     // into a table of `limit` rows
  position,  // of each token in its sequence
  mask,      // 1 where a token is real, 0 where it is padding
  choice,    // compared with the constants in `values`
  sizes,     // a shape or a count; `values` holds one that works, if known
  lengths,   // of the sequences in another input
};

struct ModelInput {
  std::string name;
  ValueType type;
  InputRole role = InputRole::signal;
  int64_t limit = 0;  // 0 if not known
  std::vector<double> values;
  size_t cache_axis = 0;
  int64_t window = 0;  // of a cache that keeps only so many positions, and has that size from the start
  // Sizes that weights demand of dimensions that the type leaves open. Negative axes count from the end.
  std::map<int64_t, int64_t> demanded_sizes;
  bool sequence_first = false;  // its first axis is time, not the batch
  // For pictures: the range of pixel values that the first layer seems to be trained on.
  double darkest = 0, brightest = 1;
  std::optional<Tensor> constant;  // from --input, for samples that lack it; a scalar stands for any shape
  std::string carried_from;        // the output that --carry feeds back into it
  bool has_default = false;        // the model has a value of its own for it

  DType dtype() const { return type.dtype; }
  size_t rank() const { return type.shape ? type.shape->size() : 0; }
  const Dim& dim(size_t axis) const { return (*type.shape)[axis]; }
};

// The inputs that can be fed, those with defaults last. An UnsupportedError if one is not a tensor, and an InputError
// if the settings don't fit the model.
std::vector<ModelInput> describe_inputs(const Model& model, const InputSettings& settings = {});

// Null if there is none.
const ModelInput* find_input(const std::vector<ModelInput>& inputs, std::string_view name);
// The first axis that all inputs but scalars share; 0 if there is none or it is not fixed.
int64_t fixed_batch_size(const std::vector<ModelInput>& inputs);
// The classes of a first output of the shape [batch, classes]; else 0.
int64_t class_count(const Model& model);

// Whether `name` contains one of the words, in any letter case.
bool mentions(std::string_view name, std::initializer_list<std::string_view> words);
// Some exporters write ? for every open dimension, which does not make them equal.
bool is_named(const Dim& dim);
// What the name of a symbolic dimension says about it.
bool names_batch(const Dim& dim);
bool names_sequence(const Dim& dim);

}  // namespace mpconvert
