#pragma once

#include <unordered_map>
#include <utility>

namespace mpconvert {

// Disjoint sets of nodes or values. An item that was never joined is a set of its own.
template <class Item>
class DisjointSets {
 public:
  const Item* leader(const Item* item) {
    const Item* root = item;
    for (auto up = parents_.find(root); up != parents_.end(); up = parents_.find(root)) root = up->second;
    while (item != root) item = std::exchange(parents_[item], root);
    return root;
  }

  void join(const Item* first, const Item* second) {
    first = leader(first);
    second = leader(second);
    if (first != second) parents_[second] = first;
  }

 private:
  std::unordered_map<const Item*, const Item*> parents_;
};

}  // namespace mpconvert
