// Chooses what to raise. The noise that each unit causes at the outputs is measured with that unit alone reduced, and
// such noises add up. Units are measured in blocks, and a block is split only if it may hold the best next change.
#pragma once

#include "search/prober.h"
#include "search/units.h"

namespace mpconvert {

class Raiser {
 public:
  // All arguments must outlive this.
  Raiser(const Units& units, Prober& prober, const Effort& effort);

  // Makes the changes that are predicted to bring these loads of `choices` down to 1 at the least cost, and says why
  // in `why`, by unit. False if no change would help.
  bool raise(const PerChannel& loads, Choices& choices, std::vector<std::string>& why);

  // Makes these the present choices. What has been measured is kept, as far as each block's units still have one
  // choice.
  void follow(const Choices& choices);
  // By what part of itself the present noise would grow with this choice for one unit. Absent if that is not measured.
  std::optional<PerChannel> growth(size_t unit, const Choice& choice) const;

 private:
  struct Block {
    std::vector<size_t> units;
    Choice choice, start;                // now, and when the loads were measured
    std::map<Choice, PerChannel> noise;  // of the choices that have been measured
  };
  struct Step {
    size_t block;
    std::optional<Choice> choice;  // absent: split the block
    double merit = 0;
  };

  void add_blocks(const std::vector<size_t>& units, const Choice& choice);
  bool is_exact(const Block& block, const Choice& choice) const;
  void measure(Block& block, const Choice& choice);
  std::vector<Choice> raisings(const Block& block) const;
  PerChannel expected_noise(const Block& block, const Choice& choice) const;
  double cost(const Block& block, const Choice& choice) const;
  double least_cost(const Block& block) const;
  PerChannel total_noise(Choice Block::* choice) const;
  std::optional<Step> best_step(const PerChannel& weights, const PerChannel& excess) const;

  const Units& units_;
  Prober& prober_;
  const Effort& effort_;
  PerChannel floor_;  // with all units raised
  std::vector<Block> blocks_;
};

}  // namespace mpconvert
