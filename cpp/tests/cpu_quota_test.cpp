// CPU quotas, read from folders that are laid out as the kernel's are.
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "check.h"
#include "thread_pool.h"
#include "usable_cpus.h"

using namespace hybrid::runtime;
namespace fs = std::filesystem;

namespace {

int quota(const std::string& membership, std::map<std::string, std::string> files) {
  std::string folder = fs::temp_directory_path() / "hybrid-cgroups-XXXXXX";
  CHECK(mkdtemp(folder.data()));
  files["membership"] = membership;
  for (const auto& [name, text] : files) {
    const fs::path path = fs::path(folder) / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }
  const int cpus = cpu_quota(folder + "/membership", folder);
  fs::remove_all(folder);
  return cpus;
}

int version_1_quota(const std::string& membership, const std::string& folder, const std::string& microseconds) {
  return quota(membership, {{folder + "/cpu.cfs_quota_us", microseconds}, {folder + "/cpu.cfs_period_us", "50000"}});
}

void version_2_gives_the_smallest_quota_up_to_the_root() {
  CHECK(quota("0::/", {{"cpu.max", "300000 100000"}}) == 3);
  CHECK(quota("0::/a/b", {{"a/cpu.max", "200000 100000"}, {"a/b/cpu.max", "500000 100000"}}) == 2);
  CHECK(quota("0::/a/b", {{"a/cpu.max", "500000 100000"}, {"a/b/cpu.max", "200000 100000"}}) == 2);
  CHECK(quota("0::/a/b", {{"cpu.max", "400000 100000"}, {"a/b/cpu.max", "max 100000"}}) == 4);
  CHECK(quota("0::/a b:c", {{"a b:c/cpu.max", "200000 100000"}}) == 2);
}

void version_1_is_found_under_each_name() {
  CHECK(version_1_quota("1:cpu:/", "cpu", "100000") == 2);
  CHECK(version_1_quota("5:memory:/m\n4:cpu,cpuacct:/a/b\n0::/", "cpu,cpuacct/a", "150000") == 3);
  CHECK(version_1_quota("4:cpuacct,cpu:/a", "cpu/a", "150000") == 3);
  CHECK(version_1_quota("4:cpu,cpuacct:/docker/1f2e", "cpu,cpuacct", "200000") == 4);
}

void part_of_a_cpu_counts_as_one() {
  CHECK(quota("0::/", {{"cpu.max", "1000 100000"}}) == 1);
  CHECK(quota("0::/", {{"cpu.max", "150000 100000"}}) == 2);
}

void nothing_else_is_a_limit() {
  CHECK(quota("", {}) == kMaxThreads);
  CHECK(quota("0::/ab", {{"a/cpu.max", "100000 100000"}, {"ab/c/cpu.max", "100000 100000"}}) == kMaxThreads);
  for (const char* text : {"max 100000", "", "100000", "100000 0", "9223372036854775807 1"}) {
    CHECK(quota("0::/", {{"cpu.max", text}}) == kMaxThreads);
  }
  CHECK(version_1_quota("1:cpu:/", "cpu", "-1") == kMaxThreads);
  CHECK(version_1_quota("3:cpuset:/a\n2:cpuacct:/a\n1:cpu:/", "cpu/a", "50000") == kMaxThreads);
}

}  // namespace

int main() {
  version_2_gives_the_smallest_quota_up_to_the_root();
  version_1_is_found_under_each_name();
  part_of_a_cpu_counts_as_one();
  nothing_else_is_a_limit();
}
