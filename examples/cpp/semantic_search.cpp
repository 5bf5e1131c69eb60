// Finds the lines of a file that are nearest in meaning to each query. All text must be ASCII: see wordpiece.h.
//
//   python examples/semantic_search.py --compile minilm
//   semantic_search minilm documents.txt "how do I get my money back"
#include <hybrid/model.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include "wordpiece.h"

namespace {

constexpr size_t kMostTokens = 512, kShown = 3;

struct Document {
  std::string text;
  std::vector<float> embedding;
  float score = 0;
};

std::vector<std::string> read_lines(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    if (lines.empty() && line.rfind("\xEF\xBB\xBF", 0) == 0) line.erase(0, 3);  // a byte-order mark
    if (!line.empty() && line.back() == '\r') line.pop_back();
    lines.push_back(line);
  }
  if (!file.eof()) throw std::runtime_error("cannot read '" + path + "'");
  return lines;
}

// Each text runs at its own length, with no padding.
std::vector<float> embed(hybrid::Model& model, const std::vector<int32_t>& tokens) {
  const int32_t length = static_cast<int32_t>(tokens.size());
  model.select({{"tokens", {1, length}}});
  model.input("tokens").copy_from(tokens.data(), {1, length});
  model.input("lengths").copy_from(&length, {1});
  model.run();
  const hybrid::Tensor output = model.output(0);
  return {output.data<float>(), output.data<float>() + output.size()};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::fprintf(stderr, "usage: semantic_search FOLDER DOCUMENTS QUERY...\n");
    return 2;
  }
  const std::string folder = argv[1], path = argv[2];
  const WordPiece tokenizer(read_lines(folder + "/vocab.txt"));
  hybrid::Model model(folder + "/embedder.so");

  std::vector<Document> documents;
  size_t number = 0;
  for (const std::string& line : read_lines(path)) {
    const std::string origin = path + ", line " + std::to_string(++number);
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    documents.push_back({line, embed(model, tokenizer.encode(line, kMostTokens, origin))});
  }
  if (documents.empty()) throw std::runtime_error(path + " holds no documents");

  for (int at = 3; at < argc; ++at) {
    const auto query = embed(model, tokenizer.encode(argv[at], kMostTokens, "query " + std::to_string(at - 2)));
    for (Document& document : documents) {
      document.score = std::inner_product(query.begin(), query.end(), document.embedding.begin(), 0.0f);
    }
    const auto end = documents.begin() + std::min(kShown, documents.size());
    std::partial_sort(documents.begin(), end, documents.end(), [](auto& a, auto& b) { return a.score > b.score; });
    std::printf("%s\n", argv[at]);
    for (auto best = documents.begin(); best != end; ++best) std::printf("%8.4f  %s\n", best->score, best->text.c_str());
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "semantic_search: %s\n", error.what());
  return 1;
}
