// runner MODEL THREADS SIGNATURE: reads the inputs' bytes from stdin, in order, and writes the outputs' to stdout.
// Pairs such as `data 5,3,200,320` may take the place of SIGNATURE.
#include <hybrid/model.h>

#include <cstdio>
#include <sstream>

int main(int argc, char** argv) try {
  if (argc < 4) throw std::runtime_error("usage: runner MODEL THREADS SIGNATURE");
  hybrid::Model model(argv[1], std::stoi(argv[2]));
  std::vector<std::pair<std::string, hybrid::Shape>> shapes;
  for (int index = 3; index + 1 < argc; index += 2) {
    hybrid::Shape& shape = shapes.emplace_back(argv[index], hybrid::Shape{}).second;
    std::istringstream extents(argv[index + 1]);
    for (std::string extent; std::getline(extents, extent, ',');) shape.push_back(std::stoll(extent));
  }
  shapes.empty() ? model.select(std::stoul(argv[3])) : model.select(shapes);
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
