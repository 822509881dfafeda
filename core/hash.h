#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace mpconvert {

class MappedFile;

class Sha256 {
 public:
  Sha256();
  void update(std::string_view bytes);
  // Reads the whole file without keeping it resident.
  void update(const MappedFile& file);
  // Lower-case hexadecimal, as sha256sum prints it. Ends the hash.
  std::string finish();

 private:
  std::shared_ptr<evp_md_ctx_st> state_;
};

// Quick, stable across runs and not cryptographic: for cache keys and seeds.
uint64_t mix(uint64_t seed, uint64_t value);
// For cache keys alone, as it differs between standard libraries. Seeds come from seed_of().
uint64_t mix(uint64_t seed, std::string_view bytes);

}  // namespace mpconvert
