// runner MODEL THREADS SIGNATURE: reads the inputs' bytes from stdin, in order, and writes the outputs' to stdout.
#include <hybrid/model.h>

#include <cstdio>

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: runner MODEL THREADS SIGNATURE");
  hybrid::Model model(argv[1], std::stoi(argv[2]));
  model.select(std::stoul(argv[3]));
  for (size_t index = 0; index < model.num_inputs(); ++index) {
    const hybrid::Tensor input = model.input(index);
    if (std::fread(input.raw_data(), 1, input.bytes(), stdin) < input.bytes()) throw std::runtime_error("too few bytes");
  }
  // The second run starts on the first one's leftovers.
  model.run();
  model.run();
  for (size_t index = 0; index < model.num_outputs(); ++index) {
    std::fwrite(model.output(index).raw_data(), 1, model.output(index).bytes(), stdout);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
