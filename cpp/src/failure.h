#pragma once

#include <hybrid/c_api.h>

#include <stdexcept>
#include <string>

namespace hybrid::runtime {

struct Failure : std::runtime_error {
  Failure(hybrid_status kind, const std::string& message, int system_error = 0)
      : std::runtime_error(message), status(kind), error_number(system_error) {}

  hybrid_status status;
  int error_number;  // errno, if the system refused
};

// `text` with control characters escaped so that a name from a file cannot drive the terminal.
inline std::string printable(const std::string& text) {
  std::string result;
  for (unsigned char byte : text) {
    if (byte >= ' ' && byte != 0x7f) {
      result += static_cast<char>(byte);
    } else {
      result += {'\\', 'x', "01234567"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
  }
  return result;
}

inline std::string quote(const std::string& text) { return "'" + printable(text) + "'"; }

template <class Items, class Format>
std::string join(const Items& items, const char* separator, Format format) {
  std::string text;
  for (const auto& item : items) text += (&item == &items.front() ? "" : separator) + format(item);
  return text;
}

}  // namespace hybrid::runtime
