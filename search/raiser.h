// Chooses what to raise. The noise that each unit causes at the outputs is measured with that unit alone reduced, and
// such noises add up. Units are measured in blocks, and a block is split only if it may hold the best next change.
#pragma once

#include <cmath>

#include "search/prober.h"
#include "search/units.h"

namespace mpconvert {

class Raiser {
 public:
  // All arguments must outlive this.
  Raiser(const Units& units, Prober& prober, const Effort& effort);

  // Makes the changes that are predicted to bring these loads of `choices` down to 1 at the least cost, and says why
  // in `why`, by unit. Together they cost at most `allowance`. False if no change would help.
  bool raise(const PerChannel& loads, Choices& choices, std::vector<std::string>& why, double allowance = INFINITY);

  // Makes these the present choices. What has been measured is kept, as far as each block's units still have one
  // choice.
  void follow(const Choices& choices);
  // The relative growth of each channel's noise since follow(), if one unit took this choice. Absent if not measured.
  std::optional<PerChannel> growth(size_t unit, const Choice& choice) const;

 private:
  struct Block {
    std::vector<size_t> units;
    Choice choice, start;  // now, and when the loads were measured
    size_t head = Prober::kTrunk, stage = Stages::kNone;
    std::map<Choice, PerChannel> noise;  // of the choices that have been measured, on the channels of its head
  };
  struct Step {
    size_t block;
    std::optional<Choice> choice;  // absent: split the block
    double merit = 0;
  };

  void add_blocks(const std::vector<size_t>& units, const Choice& choice, size_t head, size_t stage, size_t count);
  bool is_exact(const Block& block, const Choice& choice) const;
  bool may_measure(const Block& block) const;
  // Measures these steps, and the present choice of every block that lacks it.
  void measure(std::vector<Step> steps);
  std::vector<Choice> raisings(const Block& block) const;
  PerChannel expected_noise(const Block& block, const Choice& choice) const;
  double cost(const Block& block, const Choice& choice) const;
  double least_cost(const Block& block) const;
  PerChannel total_noise(Choice Block::* choice) const;
  std::vector<Step> best_steps(const PerChannel& weights, const PerChannel& excess, double allowance) const;
  std::string blame(const Block& block, const PerChannel& excess, const PerChannel& total) const;

  const Units& units_;
  Prober& prober_;
  const Effort& effort_;
  PerChannel floor_;     // with all units raised
  PerChannel followed_;  // the total when follow() was last called
  std::vector<Block> blocks_;
};

}  // namespace mpconvert
