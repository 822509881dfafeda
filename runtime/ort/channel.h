// The socket between mpconvert and the child process that holds ONNX Runtime. Both ends are of one build.
#pragma once

#include <cmath>

#include "core/error.h"
#include "kernels/datum.h"

namespace mpconvert {

inline constexpr int kChildSocket = 3;  // the descriptor that the child finds it under

// Each request is answered by an error message, which is empty on success, and then by its result.
enum class OrtRequest : uint8_t {
  start,    // library, provider, plug-in, provider options, threads, exact sums -> version, provider
  load,     // session, path, optimize, profile prefix
  run,      // session, feed -> outputs
  time,     // count, that many sessions and feeds, RoundLimits -> seconds, round by round
  profile,  // session -> the path of its trace
  close,    // session
};

// Rounds of timing go on until both `least` and `seconds` are reached, or `most` is.
struct RoundLimits {
  size_t least, most;
  double seconds;
};

// The other end has gone, or has not answered by the deadline.
struct ChannelBroken {
  bool timed_out;
};

class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}

  double deadline = INFINITY;  // by now_seconds()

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
  void transfer(void* data, size_t size, bool sends);

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void put(const T& item) {
    transfer(const_cast<T*>(&item), sizeof(T), true);
  }
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void get(T& item) {
    transfer(&item, sizeof(T), false);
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
  void put(const std::string& text);
  void get(std::string& text);
  void put(const Tensor& tensor);
  void get(Tensor& tensor);
  void put(const Datum& datum);
  void get(Datum& datum);
  void put(const Feed& feed);
  void get(Feed& feed);

  int socket_;
};

}  // namespace mpconvert
