// A compiled model is an ELF shared library. Its descriptor is a note, which is read as data; its one symbol is a table
// of the addresses of its kernels and then of its read-only blocks.
#pragma once

#include <memory>
#include <string>

#include "descriptor.h"

namespace hybrid::runtime {

constexpr int64_t kModelFormat = 4;

struct ModelInfo {
  int64_t format;
  uint16_t machine;
  Descriptor descriptor;
  std::vector<std::string> precisions;  // of its narrow products, such as "int8"
};

// Checks the whole file, and neither maps nor runs any of it. Like all of these, it throws Failure.
ModelInfo describe_model(const std::string& path);

// Writes the checksum into a model that has just been linked.
void seal_model(const std::string& path);

class File;

class LoadedModel {
 public:
  explicit LoadedModel(const std::string& path);
  ~LoadedModel();

  const ModelInfo& info() const { return info_; }
  Kernel kernel(int64_t number) const { return reinterpret_cast<Kernel>(table_[number]); }
  void* block(int64_t number) const { return table_[info_.descriptor.kernel_count + number]; }

 private:
  std::unique_ptr<File> image_;
  ModelInfo info_;
  std::unique_ptr<void, int (*)(void*)> library_;
  void* const* table_ = nullptr;
};

}  // namespace hybrid::runtime
