// The arithmetic that turns the sizes of one run into the numbers of a plan. hybrid_codegen.formulas describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "words.h"

namespace hybrid::runtime {

// An integer, or the number of one of a run's values.
struct Amount {
  int64_t number = 0;
  bool is_computed = false;

  int64_t at(const int64_t* values) const { return is_computed ? values[number] : number; }
};

class Formulas {
 public:
  // Those of a plan of fixed shapes: none.
  Formulas() = default;
  // Throws std::invalid_argument, as `read_amount` does.
  explicit Formulas(Words& words);

  bool sizes_vary() const { return !names_.empty(); }
  const std::vector<std::string>& names() const { return names_; }
  std::vector<std::string> requirements() const;
  // How many values an amount may name: the sizes, and then one for each formula.
  int64_t results() const { return names_.size() + formulas_.size(); }
  // The room that `evaluate` needs.
  size_t value_count() const { return results() + constants_.size(); }

  // An integer must be in the range now, and a computed amount in each `evaluate`.
  Amount read_amount(Words& words, const char* what, int64_t lowest = 0, int64_t highest = INT64_MAX);

  // Fills in `values`, which start with the sizes. It allocates nothing, unless it refuses them.
  void evaluate(int64_t* values) const;

  // Throws a Failure that names the sizes at the start of `values`.
  [[noreturn]] void refuse(const int64_t* values, const std::string& reason) const;

 private:
  // These mirror hybrid_codegen.formulas.
  enum class Operation : uint32_t { kAdd, kMultiply, kDivide, kMaximum, kMinimum, kRoot };
  enum class Relation { kAtLeast, kEqual, kUnequal };

  // Both operands are positions among the values, whose last are the constants, so that fetching takes no branch.
  struct Formula {
    Operation operation;
    uint32_t first, second;

    // Whether it overflowed.
    bool apply(const int64_t* values, int64_t& result) const;
  };
  struct Requirement {
    Relation relation;
    Amount amount;
    std::string text;

    bool holds(const int64_t* values) const;
  };
  struct Limit {
    int64_t number, lowest, highest;
    const char* what;
  };

  [[noreturn]] void refuse_overflow(const int64_t* values) const;

  std::vector<std::string> names_;
  std::vector<Formula> formulas_;
  std::vector<int64_t> constants_;
  std::vector<Requirement> requirements_;
  std::vector<Limit> limits_;  // in order of number
};

}  // namespace hybrid::runtime
