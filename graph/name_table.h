#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mpconvert {

// The names that are taken. It keeps only their hashes, which is several times quicker on large graphs; a collision
// would merely pass over a name that is free.
class NameTable {
 public:
  // False if it was taken already.
  bool insert(std::string_view name);
  // Takes `stem` if it is free, else the next free `stem_N`.
  std::string claim(std::string_view stem);

 private:
  struct Entry {
    uint64_t hash = 0;  // 0: empty
    uint64_t last_suffix = 0;
  };
  Entry& find(uint64_t hash);

  std::vector<Entry> entries_ = std::vector<Entry>(16);
  size_t count_ = 0;
};

}  // namespace mpconvert
