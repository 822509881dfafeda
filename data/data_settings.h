#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace mpconvert {

// How pictures become tensors. What is left empty comes from the preset, else from the model's input.
struct ImageSettings {
  std::string preprocess;       // "imagenet", or the path of a Hugging Face preprocessor_config.json
  std::vector<int64_t> resize;  // {short side} or {height, width}
  std::vector<int64_t> crop;    // {side} or {height, width}, centred
  std::string interpolation;    // nearest, bilinear or bicubic
  std::vector<double> mean, std;
  double scale = 0;          // multiplies 0..255 pixels; 0: not given
  std::string colour_order;  // rgb or bgr
  std::string layout;        // nchw or nhwc
  std::string letterbox;     // centre or corner: where the picture lies if it is padded to its size, not stretched
};

// How text and sound become inputs, where the inputs that samples lack come from, and what outputs mean.
struct InputSettings {
  std::vector<std::string> constants;     // NAME=VALUE
  std::vector<std::string> carries;       // OUTPUT=INPUT
  std::vector<std::string> text_columns;  // one, or two for pairs
  int64_t max_tokens = 0;                 // 0: not given
  int64_t sample_rate = 0;                // 0: not given
  int64_t samples_used = 0;               // set by the pipeline if it loads only so many, which spares tokenizing
  std::vector<std::string> roles;         // OUTPUT=ROLE
};

// Both ends belong to it.
struct SizeRange {
  int64_t low = 0, high = 0;
  bool operator==(const SizeRange&) const = default;
};

struct SyntheticSettings {
  int64_t count = 2;
  std::map<std::string, std::vector<int64_t>> shapes;  // by input name
  std::map<std::string, int64_t> dims;                 // by symbolic dimension
  uint64_t seed = 0;
  std::map<std::string, SizeRange> dim_ranges;  // the sizes that dimensions take in use, with --data too
};

}  // namespace mpconvert
