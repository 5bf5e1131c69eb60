// generate MODEL TOKEN...: prints the likeliest next tokens until the cache is full, and again after a reset.
#include <hybrid/model.h>

#include <cstdio>

int32_t next_token(hybrid::Context& context, const std::vector<int32_t>& tokens) {
  const hybrid::Shape shape{1, static_cast<int64_t>(tokens.size())};
  context.select({{"data0", shape}});
  context.input(0).copy_from(tokens.data(), shape);
  context.run();
  const hybrid::Tensor scores = context.output(0);
  const float *end = scores.data<float>() + scores.size(), *last = end - scores.shape()[2];
  return std::max_element(last, end) - last;
}

int main(int argc, char** argv) {
  hybrid::Model model(argv[1]);
  std::vector<int32_t> prompt;
  for (int index = 2; index < argc; ++index) prompt.push_back(std::stoi(argv[index]));
  for (int round = 0; round < 2; ++round, model.reset()) {
    try {
      for (int32_t token = next_token(model, prompt);; token = next_token(model, {token})) std::printf("%d ", token);
    } catch (const hybrid::Error& error) {
      std::printf("%s\n", error.what());
    }
  }
}
