#include "descriptor.h"

#include <algorithm>

#include "failure.h"

namespace hybrid::runtime {
namespace {

constexpr int64_t kMaxRank = 64;
constexpr int64_t kMaxSignatures = 1024;
constexpr int64_t kFormatWithState = 3;
constexpr int64_t kFormatWithStages = 4;
constexpr int64_t kMaxStages = 1024;

template <class Read>
auto read_list(Words& words, const char* what, Read read) {
  std::vector<decltype(read())> items;
  for (int64_t left = words.count(what); left > 0; --left) items.push_back(read());
  return items;
}

// A negative word is the complement of a value's number, which `check_amounts` bounds once the plan is known.
Amount read_amount(Words& words, const char* what, int64_t highest) {
  const int64_t word = words.take(what, INT64_MIN, highest);
  return {word < 0 ? ~word : word, word < 0};
}

TensorSpec read_tensor(Words& words, int64_t lowest_slot) {
  TensorSpec tensor{words.text(), static_cast<hybrid_dtype>(words.take("a dtype", 0, HYBRID_UINT64)), {}, 0};
  int64_t bytes = kDTypes[tensor.dtype].bytes;
  for (int64_t left = words.take("a rank", 0, kMaxRank); left > 0; --left) {
    const Amount extent = read_amount(words, "an extent", kMaxBytes / std::max<int64_t>(bytes, 1));
    tensor.axes.push_back({extent, extent.is_computed ? words.text() : ""});
    if (!extent.is_computed) bytes *= extent.number;
  }
  tensor.slot = words.take("a tensor's slot", lowest_slot);
  return tensor;
}

SizeSource read_size_source(Words& words, const std::vector<TensorSpec>& inputs) {
  const int64_t input = words.take("a size's input", 0, static_cast<int64_t>(inputs.size()) - 1);
  const int64_t axis = words.take("a size's axis", 0, static_cast<int64_t>(inputs[input].axes.size()) - 1);
  return {input, axis, words.take("a size's example")};
}

void check_amounts(const Program& program) {
  const auto check = [&](Amount amount) {
    if (amount.is_computed && amount.number >= program.plan.formulas().results()) {
      throw std::invalid_argument("a size is a value that the plan lacks: " + std::to_string(amount.number));
    }
  };
  check(program.arena_bytes);
  for (const auto& side : program.tensors) {
    for (const TensorSpec& tensor : side) {
      for (const Axis& axis : tensor.axes) check(axis.extent);
    }
  }
}

void check_slots(const Program& program) {
  std::vector<int64_t> filled{program.key_slot};
  for (const auto& side : program.tensors) {
    for (const TensorSpec& tensor : side) filled.push_back(tensor.slot);
  }
  for (const auto& [slot, block] : program.blocks) filled.push_back(slot);
  filled.erase(std::remove(filled.begin(), filled.end(), kNoSlot), filled.end());
  program.plan.require_slots(filled);
  std::sort(filled.begin(), filled.end());
  if (std::adjacent_find(filled.begin(), filled.end()) != filled.end()) {
    throw std::invalid_argument("two arrays share a slot");
  }
}

Program read_program(Words& words, const Descriptor& file) {
  const int64_t last_block = static_cast<int64_t>(file.block_bytes.size()) - 1;
  auto inputs = read_list(words, "the input count", [&] { return read_tensor(words, kNoSlot); });
  auto outputs = read_list(words, "the output count", [&] { return read_tensor(words, 1); });
  const Amount arena_bytes = read_amount(words, "the arena's size", kMaxBytes);
  const int64_t key_slot = words.take("the key's slot", kNoSlot);
  const int64_t draws = words.take("the number of draws");
  auto blocks = read_list(words, "a block count", [&] {
    return std::pair{words.take("a block's slot", 1), words.take("a block number", 0, last_block)};
  });
  auto kernels = read_list(words, "a kernel count", [&] { return words.take("a kernel", 0, file.kernel_count - 1); });
  auto plan_words = read_list(words, "the plan's length", [&] { return words.take("the plan", INT64_MIN); });
  Plan plan({plan_words.data(), plan_words.size()}, kernels.size(), 0);
  return {{std::move(inputs), std::move(outputs)}, arena_bytes, key_slot, draws, std::move(blocks), std::move(kernels),
          std::move(plan_words), std::move(plan)};
}

Question read_question(Words& words) {
  const auto read_element = [&] {
    const bool is_size = words.take("an answer's kind", 0, 1);
    const int64_t lowest = words.take("an answer's least value", is_size ? 0 : INT64_MIN);
    return Question::Element{is_size, lowest, words.take("an answer's greatest value", lowest)};
  };
  return {words.text(), words.text(), read_list(words, "an answer's length", read_element)};
}

// The next of `signature`, by which time `sizes` are known.
Stage read_stage(Words& words, const Descriptor& file, const Signature& signature, size_t sizes) {
  const auto read_saved = [&] {
    const int64_t earlier = words.take("a saved value's stage", 0, static_cast<int64_t>(signature.stages.size()) - 1);
    const int64_t outputs = signature.stages[earlier].tensors[HYBRID_OUTPUT].size();
    return std::pair{earlier, words.take("a saved value's output", 0, outputs - 1)};
  };
  Stage stage{read_program(words, file), read_list(words, "the count of saved values", read_saved),
              read_list(words, "the question count", [&] { return read_question(words); })};
  if (stage.tensors[HYBRID_INPUT].size() != signature.tensors[HYBRID_INPUT].size() + stage.reads.size()) {
    throw std::invalid_argument("a stage has the wrong number of inputs");
  }
  if (stage.questions.size() > stage.tensors[HYBRID_OUTPUT].size()) {
    throw std::invalid_argument("a stage has more questions than outputs");
  }
  if (stage.plan.formulas().sizes_vary() && stage.plan.formulas().names().size() != sizes) {
    throw std::invalid_argument("a stage has the wrong number of sizes");
  }
  check_amounts(stage);
  check_slots(stage);
  return stage;
}

void read_stages(Words& words, const Descriptor& file, Signature& signature) {
  if (signature.plan.steps() || !signature.tensors[HYBRID_OUTPUT].empty()) {
    throw std::invalid_argument("a signature with stages has work of its own");
  }
  size_t sizes = signature.sizes.size();
  for (int64_t left = words.take("the stage count", 1, kMaxStages); left > 0; --left) {
    signature.stages.push_back(read_stage(words, file, signature, sizes));
    for (const Question& question : signature.stages.back().questions) {
      for (const Question::Element& element : question.elements) sizes += element.is_size;
    }
  }
}

Signature read_signature(Words& words, const Descriptor& file, int64_t format) {
  Signature signature{read_program(words, file), {}, 0, {}};
  signature.sizes.resize(signature.plan.formulas().names().size());
  for (SizeSource& size : signature.sizes) size = read_size_source(words, signature.tensors[HYBRID_INPUT]);
  if (format == kFormatWithState) {
    signature.tensors[HYBRID_STATE] = read_list(words, "the state count", [&] { return read_tensor(words, kNoSlot); });
    signature.committed_steps = words.take("the number of committed steps", 0, signature.plan.steps());
  }
  if (format == kFormatWithStages) read_stages(words, file, signature);
  check_amounts(signature);
  check_slots(signature);
  return signature;
}

Selection example_of(const std::vector<Signature>& signatures, size_t number) {
  std::vector<int64_t> sizes;
  for (const SizeSource& size : signatures[number].sizes) sizes.push_back(size.example);
  try {
    return select_sizes(signatures, number, sizes);
  } catch (const Failure& failure) {
    throw std::invalid_argument(std::string("it refuses its own example, since ") + failure.what());
  }
}

bool same_names(const std::vector<TensorSpec>& a, const std::vector<TensorSpec>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](auto& x, auto& y) { return x.name == y.name; });
}

bool same_dtypes(const std::vector<TensorSpec>& a, const std::vector<TensorSpec>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](auto& x, auto& y) { return x.dtype == y.dtype; });
}

}  // namespace

Descriptor read_descriptor(Words words, int64_t format) {
  Descriptor file;
  file.target = words.text();
  file.features = read_list(words, "the feature count", [&] { return words.text(); });
  file.kernel_count = words.take("the number of kernels", 0, words.left());
  file.block_bytes = read_list(words, "the number of blocks", [&] { return words.take("a block's size", 0, kMaxBytes); });
  for (int64_t left = words.take("the signature count", 1, kMaxSignatures); left > 0; --left) {
    file.signatures.push_back(read_signature(words, file, format));
    const Signature &first = file.signatures.front(), &last = file.signatures.back();
    for (hybrid_side side : kSides) {
      if (!same_names(first.specs(side), last.specs(side))) throw std::invalid_argument("its signatures have different names");
    }
    if (!same_dtypes(first.specs(HYBRID_STATE), last.specs(HYBRID_STATE))) {
      throw std::invalid_argument("its signatures have state of different dtypes");
    }
    if (format == 1 && !file.signatures.back().sizes.empty()) throw std::invalid_argument("format 1 has no sizes");
    file.examples.push_back(example_of(file.signatures, file.examples.size()));
  }
  words.finish();
  return file;
}

std::vector<std::string> read_precisions(Words words) {
  std::vector<std::string> precisions;
  while (words.left()) precisions.push_back(words.text());
  return precisions;
}

}  // namespace hybrid::runtime
