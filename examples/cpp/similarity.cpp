// Prints how near in meaning each text is to the first, with the ONNX file of Xenova/all-MiniLM-L6-v2 from Hugging Face.
// All text must be ASCII: see wordpiece.h.
//
//   hybrid-tools compile onnx/model.onnx -o minilm.so
//   similarity ./minilm.so vocab.txt "how do I get my money back" "refunds take five days" "the cat sleeps"
#include <hybrid/model.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

#include "wordpiece.h"

namespace {

constexpr size_t kMostTokens = 512;

float dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0f);
}

// The sum of the tokens' vectors. The names are those in the ONNX file.
std::vector<float> embed(hybrid::Model& model, const std::vector<int32_t>& tokens) {
  const hybrid::Shape shape{1, static_cast<int64_t>(tokens.size())};
  model.select({{"input_ids", shape}});
  std::copy(tokens.begin(), tokens.end(), model.input("input_ids").data<int64_t>());
  std::fill_n(model.input("attention_mask").data<int64_t>(), tokens.size(), 1);
  std::fill_n(model.input("token_type_ids").data<int64_t>(), tokens.size(), 0);
  model.run();
  const hybrid::Tensor states = model.output("last_hidden_state");
  const float* values = states.data<float>();
  std::vector<float> sum(states.shape().back());
  for (size_t at = 0; at < states.size(); ++at) sum[at % sum.size()] += values[at];
  return sum;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5) {
    std::fprintf(stderr, "usage: similarity MODEL VOCABULARY TEXT TEXT...\n");
    return 2;
  }
  hybrid::Model model(argv[1]);
  std::ifstream file(argv[2]);
  if (!file) throw std::runtime_error(std::string("cannot read '") + argv[2] + "'");
  const WordPiece tokenizer(std::vector<std::string>(std::istream_iterator<std::string>(file), {}));

  const auto first = embed(model, tokenizer.encode(argv[3], kMostTokens, "text 1"));
  for (int at = 4; at < argc; ++at) {
    const auto other = embed(model, tokenizer.encode(argv[at], kMostTokens, "text " + std::to_string(at - 2)));
    std::printf("%8.4f  %s\n", dot(first, other) / std::sqrt(dot(first, first) * dot(other, other)), argv[at]);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "similarity: %s\n", error.what());
  return 1;
}
