#include "core/hash.h"

#include <openssl/evp.h>

#include <array>
#include <functional>

#include "core/error.h"
#include "core/mapped_file.h"

namespace mpconvert {

Sha256::Sha256() : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!state_ || !EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr)) throw SystemError("SHA-256 is unavailable");
}

void Sha256::update(std::string_view bytes) { EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size()); }

void Sha256::update(const MappedFile& file) {
  constexpr size_t kStep = 4 << 20;
  for (size_t offset = 0; offset < file.bytes().size(); offset += kStep) {
    const std::string_view part = file.bytes().substr(offset, kStep);
    update(part);
    file.release(offset, part.size());
  }
}

std::string Sha256::finish() {
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal_ex(state_.get(), digest.data(), nullptr);
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : digest) text += {kDigits[byte >> 4], kDigits[byte & 15]};
  return text;
}

// SplitMix64's finalizer.
uint64_t mix(uint64_t seed, uint64_t value) {
  uint64_t bits = seed * 0xff51afd7ed558ccd + value + 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

uint64_t mix(uint64_t seed, std::string_view bytes) { return mix(seed, std::hash<std::string_view>{}(bytes)); }

}  // namespace mpconvert
