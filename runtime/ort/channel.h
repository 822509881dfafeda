// The messages between mpconvert and the process that holds a runtime: child/main.cc, or python/worker.py. Both ends
// are of one build.
#pragma once

#include <functional>

#include "core/error.h"
#include "kernels/datum.h"

namespace mpconvert {

// Each request is answered by an error message, which is empty on success, and then by its result.
enum class OrtRequest : uint8_t {
  start,    // library, provider, plug-in, provider options, threads, exact sums
            //   -> library, version, provider, architecture, CPU, threads
  load,     // session, path, optimize, profile prefix, is trusted -> the first error that it logged, precision
  run,      // session, feed -> outputs
  time,     // count, that many sessions and feeds, RoundLimits -> seconds, round by round
  profile,  // session -> its trace
  close,    // session
};

// Rounds of timing go on until both `least` and `seconds` are reached, or `most` is.
struct RoundLimits {
  size_t least, most;
  double seconds;
};

class Channel {
 public:
  // Sends or receives all of the bytes, or does not return.
  using Transfer = std::function<void(void* data, size_t size, bool sends)>;

  explicit Channel(Transfer transfer) : transfer_(std::move(transfer)) {}

  template <class... Items>
  void send(const Items&... items) {
    (put(items), ...);
  }
  template <class T>
  T receive() {
    T item{};
    get(item);
    return item;
  }

 private:
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void put(const T& item) {
    transfer_(const_cast<T*>(&item), sizeof(T), true);
  }
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void get(T& item) {
    transfer_(&item, sizeof(T), false);
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }
  template <class T>
  void get(std::vector<T>& items) {
    items.resize(receive<size_t>());
    for (T& item : items) get(item);
  }
  void put(std::string_view text);
  void get(std::string& text);
  void put(const Tensor& tensor);
  void get(Tensor& tensor);
  void put(const Datum& datum);
  void get(Datum& datum);
  void put(const Feed& feed);
  void get(Feed& feed);

  Transfer transfer_;
};

}  // namespace mpconvert
