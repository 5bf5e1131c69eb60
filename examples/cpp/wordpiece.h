// The tokenizer of an uncased BERT, for printable ASCII. It refuses any other text: accents, curly quotes and other
// scripts need Unicode's tables, and without those the tokens would be wrong.
#pragma once

#include <cctype>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

class WordPiece {
 public:
  // The lines of vocab.txt.
  explicit WordPiece(const std::vector<std::string>& pieces) {
    for (size_t id = 0; id < pieces.size(); ++id) ids_[pieces[id]] = static_cast<int32_t>(id);
    if (!ids_.count("[CLS]") || !ids_.count("[SEP]") || !ids_.count("[UNK]") || ids_.count("A")) {
      throw std::runtime_error("the vocabulary is not that of an uncased BERT");
    }
  }

  // The text is cut to fit `limit` tokens. `origin` names it in an error.
  std::vector<int32_t> encode(const std::string& text, size_t limit, const std::string& origin) const {
    std::vector<int32_t> tokens{ids_.at("[CLS]")};
    std::string word;
    for (size_t column = 0; column < text.size(); ++column) {
      const unsigned char letter = text[column];
      if (letter != '\t' && (letter < ' ' || letter > '~')) {
        throw std::runtime_error(origin + ", column " + std::to_string(column + 1) +
                                 ": this tokenizer takes only printable ASCII");
      }
      if (std::isalnum(letter)) {
        word += static_cast<char>(std::tolower(letter));
        continue;
      }
      append(word, tokens);
      word.clear();
      if (std::ispunct(letter)) append(std::string(1, text[column]), tokens);
    }
    append(word, tokens);
    if (tokens.size() >= limit) tokens.resize(limit - 1);
    tokens.push_back(ids_.at("[SEP]"));
    return tokens;
  }

 private:
  static constexpr size_t kLongestWord = 100;

  // Takes the longest known piece again and again. A word that cannot be spelled so is one unknown token.
  void append(const std::string& word, std::vector<int32_t>& tokens) const {
    const size_t before = tokens.size();
    for (size_t start = 0, end; start < word.size(); start = end) {
      const auto piece = [&] { return (start ? "##" : "") + word.substr(start, end - start); };
      end = word.size() > kLongestWord ? start : word.size();
      while (end > start && !ids_.count(piece())) --end;
      if (end == start) {
        tokens.resize(before);
        tokens.push_back(ids_.at("[UNK]"));
        return;
      }
      tokens.push_back(ids_.at(piece()));
    }
  }

  std::unordered_map<std::string, int32_t> ids_;
};
