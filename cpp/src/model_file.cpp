#include "model_file.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "cpu.h"
#include "failure.h"

namespace hybrid::runtime {

// An open file, which errors call `path`.
class File {
 public:
  const std::string path;
  const int fd;

  File(const std::string& name, int opened) : path(name), fd(opened) { require(fd >= 0); }
  File(const File&) = delete;
  ~File() { close(fd); }

  [[noreturn]] void refuse(const std::string& reason, hybrid_status status = HYBRID_BAD_MODEL) const {
    throw Failure(status, quote(path) + " " + reason);
  }

  void require(bool succeeded, int error = 0) const {
    if (succeeded) return;
    if (!error) error = errno;
    throw Failure(HYBRID_CANNOT_READ, "cannot read " + quote(path) + ": " + std::strerror(error), error);
  }

  uint64_t size() const {
    struct stat status;
    require(fstat(fd, &status) == 0);
    require(!S_ISDIR(status.st_mode), EISDIR);
    if (!S_ISREG(status.st_mode)) refuse("is not a regular file");
    return status.st_size;
  }

  // At most one transfer's worth, which on Linux is nearly 2 GB.
  void read(void* into, uint64_t offset, size_t bytes) const {
    const ssize_t got = pread(fd, into, bytes, offset);
    require(got >= 0);
    if (static_cast<size_t>(got) < bytes) refuse("is cut short");
  }
};

namespace {

constexpr char kNoteName[8] = "hybrid";
constexpr uint32_t kPrecisionsNote = 2;  // its type; the descriptor's is 1
constexpr char kTableSymbol[] = "hybrid_table";
constexpr uint64_t kMaxDescriptorBytes = 256 << 20;
constexpr uint16_t kMaxSegments = 64;
constexpr int kMaxNotes = 64;
constexpr size_t kChunkWords = 8192;

// Where things are in the file. The descriptor's first two words are its format and the checksum.
struct Layout {
  uint16_t machine;
  std::vector<Elf64_Phdr> segments;
  uint64_t end = 0, descriptor_at = 0, descriptor_bytes = 0, precisions_at = 0, precisions_bytes = 0;
  int64_t format = 0;
  uint64_t checksum = 0;

  uint64_t checksum_at() const { return descriptor_at + 8; }
};

File open_file(const std::string& path, int mode = O_RDONLY) {
  // Opening a named pipe must not wait for a writer.
  return {path, open(path.c_str(), mode | O_CLOEXEC | O_NONBLOCK)};
}

void find_notes(const File& file, const Elf64_Phdr& segment, Layout& layout) {
  const auto padded = [&](uint64_t bytes) { return segment.p_align == 8 ? (bytes + 7) & ~7ull : (bytes + 3) & ~3ull; };
  struct {
    Elf64_Nhdr header;
    char name[sizeof kNoteName];
  } note;
  uint64_t at = 0;
  for (int seen = 0; seen < kMaxNotes && at + sizeof note <= segment.p_filesz; ++seen) {
    file.read(&note, segment.p_offset + at, sizeof note);
    const uint64_t content = at + padded(sizeof note.header + note.header.n_namesz);
    at = content + padded(note.header.n_descsz);
    if (std::memcmp(note.name, kNoteName, sizeof kNoteName) != 0 || at > segment.p_filesz) continue;
    if (note.header.n_type == kPrecisionsNote) {
      layout.precisions_at = segment.p_offset + content;
      layout.precisions_bytes = note.header.n_descsz;
    } else {
      layout.descriptor_at = segment.p_offset + content;
      layout.descriptor_bytes = note.header.n_descsz;
    }
  }
}

Layout read_layout(const File& file) {
  const uint64_t size = file.size();
  if (size == 0) file.refuse("is empty");
  Elf64_Ehdr header{};
  file.read(&header, 0, std::min<uint64_t>(size, sizeof header));
  if (std::memcmp(header.e_ident, ELFMAG, std::min<uint64_t>(size, SELFMAG)) != 0) {
    file.refuse("is not a compiled model; `hybrid-tools compile` makes one");
  }
  Layout layout{header.e_machine, {}};
  const auto cover = [&](uint64_t offset, uint64_t bytes) {
    if (offset > size || bytes > size - offset) file.refuse("is cut short after " + std::to_string(size) + " bytes");
    layout.end = std::max(layout.end, offset + bytes);
  };
  cover(0, sizeof header);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB || header.e_type != ET_DYN ||
      header.e_phoff != sizeof header || header.e_phentsize != sizeof(Elf64_Phdr) || header.e_phnum > kMaxSegments) {
    file.refuse("is an ELF file, but not a compiled model");
  }
  cover(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  cover(header.e_shoff, uint64_t{header.e_shnum} * header.e_shentsize);
  layout.segments.resize(header.e_phnum);
  file.read(layout.segments.data(), header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  for (const Elf64_Phdr& segment : layout.segments) {
    cover(segment.p_offset, segment.p_filesz);
    if (segment.p_type == PT_NOTE) find_notes(file, segment, layout);
  }
  if (layout.descriptor_bytes < 16) file.refuse("is a program or library, but not a compiled model");
  file.read(&layout.format, layout.descriptor_at, 8);
  file.read(&layout.checksum, layout.checksum_at(), 8);
  if (layout.format > kModelFormat) {
    file.refuse("has format " + std::to_string(layout.format) + ", which is newer than this runtime's " +
                    std::to_string(kModelFormat) + "; upgrade hybrid",
                HYBRID_UNSUPPORTED);
  }
  if (layout.format < 1 || layout.descriptor_bytes % 8 || layout.descriptor_bytes > kMaxDescriptorBytes) {
    file.refuse("is damaged: its descriptor's header is wrong");
  }
  return layout;
}

// Finds accidents, not forgeries. Four lanes keep up with memory, and each step is a bijection, so that a change to one
// word always shows.
class Checksum {
 public:
  explicit Checksum(uint64_t seed) : lanes_{seed, 1, 2, 3} {}

  // The range is padded with zeros to a multiple of 32 bytes.
  void add(const File& file, uint64_t begin, uint64_t end) {
    for (uint64_t at = begin; at < end; at += 8 * kChunkWords) {
      const size_t bytes = std::min<uint64_t>(end - at, 8 * kChunkWords), words = (bytes + 31) / 32 * 4;
      std::fill_n(&chunk_[words - 4], 4, 0);
      file.read(chunk_.data(), at, bytes);
      auto [a, b, c, d] = lanes_;
      for (const uint64_t* word = chunk_.data(); word < chunk_.data() + words; word += 4) {
        a = mix(a, word[0]), b = mix(b, word[1]), c = mix(c, word[2]), d = mix(d, word[3]);
      }
      lanes_ = {a, b, c, d};
    }
  }

  uint64_t value() const { return mix(mix(mix(mix(0, lanes_[0]), lanes_[1]), lanes_[2]), lanes_[3]); }

 private:
  static uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15;
    return state ^ state >> 29;
  }

  std::array<uint64_t, 4> lanes_;
  std::vector<uint64_t> chunk_ = std::vector<uint64_t>(kChunkWords);
};

// Covers the segment table and every segment that is loaded, but not what `strip` may rewrite.
uint64_t compute_checksum(const File& file, const Layout& layout) {
  Checksum checksum(layout.machine);
  const uint64_t table_end = sizeof(Elf64_Ehdr) + layout.segments.size() * sizeof(Elf64_Phdr);
  checksum.add(file, sizeof(Elf64_Ehdr), table_end);
  for (const Elf64_Phdr& segment : layout.segments) {
    if (segment.p_type != PT_LOAD) continue;
    const uint64_t begin = std::max(segment.p_offset, table_end), end = segment.p_offset + segment.p_filesz;
    checksum.add(file, begin, std::min(end, layout.checksum_at()));
    checksum.add(file, std::max(begin, layout.checksum_at() + 8), end);
  }
  return checksum.value();
}

std::vector<int64_t> read_words(const File& file, uint64_t at, uint64_t bytes) {
  if (bytes % 8 || bytes > kMaxDescriptorBytes) file.refuse("is damaged: the size of a note is wrong");
  std::vector<int64_t> words(bytes / 8);
  if (bytes) file.read(words.data(), at, bytes);
  return words;
}

ModelInfo describe(const File& file) {
  const Layout layout = read_layout(file);
  if (compute_checksum(file, layout) != layout.checksum) file.refuse("is damaged: its checksum does not match");
  const std::vector<int64_t> words = read_words(file, layout.descriptor_at, layout.descriptor_bytes);
  const std::vector<int64_t> precisions = read_words(file, layout.precisions_at, layout.precisions_bytes);
  try {
    return {layout.format, layout.machine, read_descriptor({words.data() + 2, words.size() - 2}, layout.format),
            read_precisions({precisions.data(), precisions.size()})};
  } catch (const std::invalid_argument& error) {
    file.refuse(std::string("is damaged: ") + error.what());
  }
}

// The system has refused what `need` names, through no fault of the file.
[[noreturn]] void blame_system(const File& file, const char* need) {
  const std::string reason = std::strerror(errno);
  file.refuse(std::string("cannot be loaded, since this system does not give ") + need + ": " + reason,
              HYBRID_UNSUPPORTED);
}

// A private copy is what gets checked and mapped. The file may then be overwritten under a running model, and loading
// the same path again gives the new model, where dlopen would give the old one.
std::unique_ptr<File> copy_to_memory(const File& file) {
  const off_t end = read_layout(file).end;
  const int memory = memfd_create("hybrid-model", MFD_CLOEXEC);
  if (memory < 0) blame_system(file, "a file in memory (memfd_create)");
  auto image = std::make_unique<File>(file.path, memory);
  for (off_t offset = 0; offset < end;) {
    const ssize_t sent = sendfile(image->fd, file.fd, &offset, end - offset);
    file.require(sent >= 0 || errno != EIO);
    if (sent < 0 && errno != EINTR) blame_system(file, "a copy of it in memory (sendfile)");
    if (sent == 0) file.refuse("is cut short");
  }
  return image;
}

void require_this_cpu(const File& file, const ModelInfo& info) {
  if (!is_this_architecture(info.machine)) {
    file.refuse(std::string("was compiled for ") + architecture_name(info.machine) + ", which this CPU is not",
                HYBRID_UNSUPPORTED);
  }
  std::string missing;
  for (const std::string& feature : info.descriptor.features) {
    if (!cpu_has(feature)) missing += (missing.empty() ? "" : ", ") + quote(feature);
  }
  if (!missing.empty()) {
    file.refuse("needs instructions that this CPU lacks (" + missing + "); compile it for a lower --target",
                HYBRID_UNSUPPORTED);
  }
}

// dlopen would only say that it "failed to map segment".
void require_executable_memory(const File& image) {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, image.fd, 0);
  if (page == MAP_FAILED) blame_system(image, "executable memory (mmap with PROT_EXEC)");
  munmap(page, 1);
}

// dlopen knows libraries by name, and other code may have loaded one through a descriptor that had this number. Each
// "./" makes another name for the same file.
std::string unused_library_name(const File& image) {
  std::string folder = "/proc/self/fd/";
  if (access(folder.c_str(), F_OK) != 0) blame_system(image, "access to /proc/self/fd");
  const std::string number = std::to_string(image.fd);
  while (void* namesake = dlopen((folder + number).c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(namesake);
    folder += "./";
  }
  return folder + number;
}

}  // namespace

ModelInfo describe_model(const std::string& path) { return describe(open_file(path)); }

void seal_model(const std::string& path) {
  const File file = open_file(path, O_RDWR);
  const Layout layout = read_layout(file);
  const uint64_t checksum = compute_checksum(file, layout);
  file.require(pwrite(file.fd, &checksum, 8, layout.checksum_at()) == 8);
}

LoadedModel::LoadedModel(const std::string& path)
    : image_(copy_to_memory(open_file(path))), info_(describe(*image_)), library_(nullptr, dlclose) {
  require_this_cpu(*image_, info_);
  require_executable_memory(*image_);
  // The file stays open, so that no other library comes to have its name.
  library_.reset(dlopen(unused_library_name(*image_).c_str(), RTLD_NOW | RTLD_LOCAL));
  if (!library_) image_->refuse(std::string("cannot be loaded: ") + dlerror(), HYBRID_UNSUPPORTED);
  table_ = static_cast<void* const*>(dlsym(library_.get(), kTableSymbol));
  if (!table_) image_->refuse("is damaged: it has no table of kernels");
}

LoadedModel::~LoadedModel() = default;

}  // namespace hybrid::runtime
