// Restates a validation in terms that add up: noise power, and its load, which is that power over the most allowed.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "validation/results.h"

namespace mpconvert {

// One number for each channel. A channel is an output, or a part of a joined one.
using PerChannel = std::vector<double>;

// Noise at least this many times the signal means non-finite values or a wrong shape.
inline constexpr double kRuinedNoise = 1e15;

class Channels {
 public:
  explicit Channels(const Validation& validation);

  size_t size() const { return channels_.size(); }
  size_t output_of(size_t channel) const { return channels_[channel].first; }
  // Noise power over signal power.
  PerChannel noise(const Validation& validation) const;
  // The loads against the aim: the budget plus a safety margin. Each metric's row turns its limit into a load.
  // `least_sqnr_db` is a further aim for some outputs, by index.
  PerChannel loads(const Validation& validation, const std::map<size_t, double>& least_sqnr_db) const;

 private:
  std::vector<std::pair<size_t, std::string>> channels_;  // the output, and the part's name or none
};

// The same for each whole output and the bare budget: above 1 exactly if it misses.
std::vector<double> output_loads(const Validation& validation);
double worst_load(const Validation& validation);
// Whether such a load misses, or passes by less than the least safety margin.
bool lacks_margin(double load);
bool is_ruined(const Validation& validation);
double highest(const PerChannel& values);

}  // namespace mpconvert
