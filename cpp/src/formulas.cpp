#include "formulas.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "failure.h"

namespace hybrid::runtime {
namespace {

// With two constants for each, positions among the values still fit 32 bits.
constexpr int64_t kMaxFormulas = 1 << 28;
constexpr int64_t kMaxSizes = 1 << 16;

int64_t floor_divide(int64_t dividend, int64_t divisor) {
  return divisor < 1 ? 0 : dividend / divisor - (dividend % divisor < 0);
}

int64_t floor_root(int64_t value) {
  if (value <= 0) return 0;
  // Past 2**52 the square root of a double may round up to the next integer.
  const auto root = static_cast<uint64_t>(std::sqrt(static_cast<double>(value)));
  return root - (root * root > static_cast<uint64_t>(value));
}

}  // namespace

Formulas::Formulas(Words& words) {
  for (int64_t left = words.take("the number of sizes", 1, kMaxSizes); left > 0; --left) names_.push_back(words.text());

  const int64_t count = words.take("the number of formulas", 0, kMaxFormulas), first_constant = names_.size() + count;
  std::unordered_map<int64_t, uint32_t> positions;
  const auto read_operand = [&]() -> uint32_t {
    const Amount operand = read_amount(words, "a formula's operand", INT64_MIN);
    if (operand.is_computed) return operand.number;
    const auto [entry, is_new] = positions.try_emplace(operand.number, first_constant + constants_.size());
    if (is_new) constants_.push_back(operand.number);
    return entry->second;
  };
  for (int64_t left = count; left > 0; --left) {
    const auto operation = static_cast<Operation>(words.take("an operation", 0, static_cast<int64_t>(Operation::kRoot)));
    formulas_.push_back({operation, read_operand(), read_operand()});
  }

  for (int64_t left = words.count("the number of requirements"); left > 0; --left) {
    const auto relation = static_cast<Relation>(words.take("a relation", 0, static_cast<int64_t>(Relation::kUnequal)));
    requirements_.push_back({relation, read_amount(words, "a required amount", INT64_MIN), printable(words.text())});
  }
}

std::vector<std::string> Formulas::requirements() const {
  std::vector<std::string> texts;
  for (const Requirement& requirement : requirements_) texts.push_back(requirement.text);
  return texts;
}

Amount Formulas::read_amount(Words& words, const char* what, int64_t lowest, int64_t highest) {
  if (!sizes_vary() || words.take("an amount's kind", 0, 1) == 0) return {words.take(what, lowest, highest)};
  const int64_t number = words.take("a value's number", 0, results() - 1);
  if (lowest > INT64_MIN || highest < INT64_MAX) {
    // Many steps share an amount, and each run checks it once.
    const auto is_before = [](const Limit& limit, int64_t other) { return limit.number < other; };
    auto limit = std::lower_bound(limits_.begin(), limits_.end(), number, is_before);
    if (limit == limits_.end() || limit->number != number) limit = limits_.insert(limit, {number, lowest, highest, what});
    if (highest < limit->highest) limit->what = what;
    limit->lowest = std::max(limit->lowest, lowest);
    limit->highest = std::min(limit->highest, highest);
  }
  return {number, true};
}

inline bool Formulas::Formula::apply(const int64_t* values, int64_t& result) const {
  const int64_t a = values[first], b = values[second];
  // Comparisons, with the commonest first, are faster here than the indirect jump that a switch makes.
  if (operation == Operation::kAdd) return __builtin_add_overflow(a, b, &result);
  if (operation == Operation::kMultiply) return __builtin_mul_overflow(a, b, &result);
  if (operation == Operation::kDivide || operation == Operation::kRoot) {
    result = operation == Operation::kDivide ? floor_divide(a, b) : floor_root(a);
  } else {
    result = (a > b) == (operation == Operation::kMaximum) ? a : b;
  }
  return false;
}

bool Formulas::Requirement::holds(const int64_t* values) const {
  const int64_t value = amount.at(values);
  return relation == Relation::kAtLeast ? value >= 0 : (value == 0) == (relation == Relation::kEqual);
}

void Formulas::evaluate(int64_t* values) const {
  for (size_t size = 0; size < names_.size(); ++size) {
    if (values[size] < 0) refuse(values, "it needs " + printable(names_[size]) + " >= 0");
  }
  std::copy(constants_.begin(), constants_.end(), values + results());
  int64_t* next = values + names_.size();
  bool overflowed = false;
  for (const Formula& formula : formulas_) overflowed |= formula.apply(values, *next++);
  if (overflowed) refuse_overflow(values);

  for (const Requirement& requirement : requirements_) {
    if (!requirement.holds(values)) refuse(values, "it needs " + requirement.text);
  }
  for (const auto& [number, lowest, highest, what] : limits_) {
    const int64_t value = values[number];
    if (value < lowest || value > highest) refuse(values, std::string(what) + " is out of range: " + std::to_string(value));
  }
}

// A failed requirement says more than "too large", unless its own amount rests on an overflow.
void Formulas::refuse_overflow(const int64_t* values) const {
  std::vector<bool> is_spoiled(value_count());
  size_t number = names_.size();
  for (const Formula& formula : formulas_) {
    int64_t unused = 0;
    is_spoiled[number++] = formula.apply(values, unused) || is_spoiled[formula.first] || is_spoiled[formula.second];
  }
  for (const Requirement& requirement : requirements_) {
    if (requirement.amount.is_computed && is_spoiled[requirement.amount.number]) continue;
    if (!requirement.holds(values)) refuse(values, "it needs " + requirement.text);
  }
  refuse(values, "that is too large to count in 64 bits");
}

void Formulas::refuse(const int64_t* values, const std::string& reason) const {
  std::string sizes;
  for (size_t size = 0; size < names_.size(); ++size) {
    sizes += (size ? ", " : "") + printable(names_[size]) + "=" + std::to_string(values[size]);
  }
  throw Failure(HYBRID_BAD_ARGUMENT, "the compiled code cannot take " + sizes + ": " + reason);
}

}  // namespace hybrid::runtime
