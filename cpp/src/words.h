#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace hybrid::runtime {

// Reads int64 words that nobody has checked yet. Whatever is out of place throws std::invalid_argument.
class Words {
 public:
  Words(const int64_t* first, size_t count) : next_(first), end_(first + count) {}

  int64_t left() const { return end_ - next_; }

  int64_t take(const char* what, int64_t lowest = 0, int64_t highest = INT64_MAX) {
    const int64_t word = *skip(1, what);
    if (word < lowest || word > highest) {
      throw std::invalid_argument(std::string(what) + " is out of range: " + std::to_string(word));
    }
    return word;
  }

  bool take_if(int64_t word) {
    const bool is_next = left() && *next_ == word;
    next_ += is_next;
    return is_next;
  }

  // The length of a list, which cannot have more items than there are words left.
  int64_t count(const char* what) { return take(what, 0, left() - 1); }

  const int64_t* skip(int64_t words, const char* what) {
    if (words > left()) throw std::invalid_argument(std::string("the data ends before ") + what);
    next_ += words;
    return next_ - words;
  }

  // A length in bytes, and then that many, padded to a whole word.
  std::string text() {
    const int64_t length = take("a name's length", 0, 8 * left());
    return {reinterpret_cast<const char*>(skip((length + 7) / 8, "a name")), static_cast<size_t>(length)};
  }

  void finish() const {
    if (left()) throw std::invalid_argument(std::to_string(left()) + " words are left over");
  }

 private:
  const int64_t* next_;
  const int64_t* end_;
};

}  // namespace hybrid::runtime
