#include "graph/name_table.h"

#include <utility>

#include "core/text.h"

namespace mpconvert {
namespace {

uint64_t hash_of(std::string_view name) { return std::hash<std::string_view>()(name) | uint64_t{1} << 63; }

}  // namespace

NameTable::Entry& NameTable::find(uint64_t hash) {
  const size_t mask = entries_.size() - 1;
  size_t position = hash & mask;
  while (entries_[position].hash != 0 && entries_[position].hash != hash) position = (position + 1) & mask;
  return entries_[position];
}

bool NameTable::insert(std::string_view name) {
  if (2 * count_ >= entries_.size()) {
    for (const Entry& entry : std::exchange(entries_, std::vector<Entry>(2 * entries_.size()))) {
      if (entry.hash != 0) find(entry.hash) = entry;
    }
  }
  const uint64_t hash = hash_of(name);
  const bool is_new = std::exchange(find(hash).hash, hash) == 0;
  count_ += is_new;
  return is_new;
}

std::string NameTable::claim(std::string_view stem) {
  std::string name(stem);
  while (!insert(name)) name = cat(stem, '_', ++find(hash_of(stem)).last_suffix);
  return name;
}

}  // namespace mpconvert
