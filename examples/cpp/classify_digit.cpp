// Says which digit a PNG or JPEG shows, with the LeNet that examples/train_lenet.py trains.
//
//   classify_digit lenet.so digit.png
//
// The digit should sit in the picture as MNIST's do: in the middle, with some room around it.
#include <hybrid/model.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <vector>

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_MAX_DIMENSIONS 16384
#include <stb/stb_image.h>

namespace {

// As in training: 28x28, light on black, padded with black to 32x32, then normalised.
constexpr int kDigit = 28, kPadding = 2, kSide = kDigit + 2 * kPadding;
constexpr float kMean = 0.13f, kDeviation = 0.31f;

// The picture as 28x28 values from 0 to 1, each the mean of the pixels that it covers.
std::vector<float> read_resized(const char* path) {
  int width = 0, height = 0, channels = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> image(stbi_load(path, &width, &height, &channels, STBI_grey_alpha),
                                                        stbi_image_free);
  if (!image) throw std::runtime_error(std::string("cannot read '") + path + "': " + stbi_failure_reason());
  const auto brightness = [&](int x, int y) {
    const stbi_uc* pixel = image.get() + 2 * (y * width + x);
    return 1 - (1 - pixel[0] / 255.0) * pixel[1] / 255.0;  // over white, where it is transparent
  };
  std::vector<float> digit;
  for (int row = 0; row < kDigit; ++row) {
    for (int column = 0; column < kDigit; ++column) {
      const int top = row * height / kDigit, bottom = std::max(top + 1, (row + 1) * height / kDigit);
      const int left = column * width / kDigit, right = std::max(left + 1, (column + 1) * width / kDigit);
      double sum = 0;
      for (int y = top; y < bottom; ++y) {
        for (int x = left; x < right; ++x) sum += brightness(x, y);
      }
      digit.push_back(static_cast<float>(sum / ((bottom - top) * (right - left))));
    }
  }
  return digit;
}

std::vector<float> prepare(std::vector<float> digit) {
  // Most of a picture is background. If that is light, this is ink on paper.
  const auto light = std::count_if(digit.begin(), digit.end(), [](float value) { return value > 0.5f; });
  const bool invert = light > kDigit * kDigit / 2;
  std::vector<float> input(kSide * kSide, -kMean / kDeviation);
  for (int index = 0; index < kDigit * kDigit; ++index) {
    const float value = invert ? 1 - digit[index] : digit[index];
    input[(index / kDigit + kPadding) * kSide + index % kDigit + kPadding] = (value - kMean) / kDeviation;
  }
  return input;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fprintf(stderr, "usage: classify_digit MODEL IMAGE\n");
    return 2;
  }
  hybrid::Model model(argv[1], /*threads=*/1);
  model.input("data").copy_from(prepare(read_resized(argv[2])).data(), {1, 1, kSide, kSide});
  model.run();

  const hybrid::Tensor output = model.output(0);
  const float* scores = output.data<float>();
  const float* best = std::max_element(scores, scores + output.size());
  float total = 0;
  for (size_t index = 0; index < output.size(); ++index) total += std::exp(scores[index] - *best);
  std::printf("%td (probability %.3f)\n", best - scores, 1 / total);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "classify_digit: %s\n", error.what());
  return 1;
}
