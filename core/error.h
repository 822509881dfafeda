// The errors that mpconvert throws. Constructors take the parts of a message, as cat() does.
#pragma once

#include <stdexcept>

#include "core/text.h"

namespace mpconvert {

class Error : public std::runtime_error {
 public:
  explicit Error(std::string_view message) : std::runtime_error(std::string(message)) {}
  template <class First, class Second, class... Rest>
  Error(const First& first, const Second& second, const Rest&... rest)
      : std::runtime_error(cat(first, second, rest...)) {}
};

// The user can mend it: bad usage, a bad file, a model that fails on the given inputs. Exit 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// A valid model that uses what is not implemented. It can't be run, but may still be converted.
class UnsupportedError : public InputError {
 public:
  using InputError::InputError;
};

// The machine let us down: disk, memory, permissions. Exit 3.
class SystemError : public Error {
 public:
  using Error::Error;
};

// A fault of ours. Exit 3.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace mpconvert
