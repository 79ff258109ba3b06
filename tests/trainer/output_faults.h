#pragma once

#include <algorithm>
#include <csignal>
#include <functional>
#include <sstream>

#include "tests/trainer/tiny_run.h"

namespace rwkvtrain::test {

// Runs commands that write into the folder "out" on a disk that fails. See
// tests/faults/failing_calls.cpp.
class OutputFaults : public TinyRun {
 protected:
  using Files = std::map<std::string, std::string>;  // contents by path inside the folder

  Files files_in(const std::string& folder, bool with_temporary = true) const {
    Files files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(at(folder))) {
      const std::string name = entry.path().lexically_relative(at(folder));
      if (with_temporary || name.find(".partial") == std::string::npos) {
        files[name] = entry.is_regular_file() ? read_text(entry.path()) : "";
      }
    }
    return files;
  }

  // Makes each write, fsync and rename of a command go wrong in turn, starting each time from the
  // present "out". Where neither the old nor the new files remain, `check_refused` must show that
  // readers refuse them. Returns how often that was.
  int break_each_call(
      const Words& words, const std::string& action,
      const std::function<void(const Files& old, const Files& fresh)>& check_refused) const {
    namespace fs = std::filesystem;
    const auto copy = [&](const char* from, const char* to) {
      fs::remove_all(at(to));
      fs::copy(at(from), at(to), fs::copy_options::recursive);
    };
    const auto run = [&](const std::string& fault, int64_t call) {
      copy("start", "out");
      Launch launch{.arguments = words,
                    .folder = at(""),
                    .environment = {"FAULT_ACTION=" + fault, "FAULT_PATH=out",
                                    "FAULT_CALL=" + std::to_string(call)}};
      launch.program += "_faulty";
      return Process(launch).wait();
    };
    copy("out", "start");
    const Files old = files_in("out");
    std::istringstream trace(run("trace", 1).out);
    const Files fresh = files_in("out");
    EXPECT_TRUE(old != fresh);
    Words calls;
    for (std::string line; std::getline(trace, line);) {
      if (line.starts_with("write ") || line.starts_with("fsync ") || line.starts_with("rename ")) {
        calls.push_back(line);
      }
    }
    EXPECT_GE(calls.size(), 4U);

    int refusals = 0;
    for (size_t call = 0; call < calls.size() && !HasFailure(); ++call) {
      if (call > 0 && calls[call] == calls[call - 1] && calls[call].starts_with("write ")) continue;
      // A kill or a full disk leaves the same behind at any call on one staged file.
      const bool is_staged = calls[call].find(".partial/new") != std::string::npos;
      if (is_staged && action != "fail" && !calls[call].starts_with("write ")) continue;
      SCOPED_TRACE(action + " at " + calls[call] + ", call " + std::to_string(call + 1));
      const Outcome broken = run(action, static_cast<int64_t>(call) + 1);
      EXPECT_EQ(broken.status, action == "kill" ? 128 + SIGKILL : 1) << broken.err;
      if (const Files left = files_in("out"); left == old || left == fresh) continue;
      EXPECT_NE(action, "fail") << "a single error must leave no mixture and no temporary file";
      if (const Files left = files_in("out", false); left != old && left != fresh) {
        ++refusals;
        check_refused(old, fresh);
        expect_kept(old);
      }
      EXPECT_TRUE(succeeded(command(words)));
      EXPECT_TRUE(files_in("out") == fresh);
    }
    copy("start", "out");
    return refusals;
  }

 private:
  void expect_kept(const Files& old) const {
    const Files left = files_in("out");
    for (const auto& earlier : old) {
      const auto is_copy = [&](const auto& file) { return file.second == earlier.second; };
      EXPECT_TRUE(std::ranges::any_of(left, is_copy)) << earlier.first << " is lost";
    }
  }
};

}  // namespace rwkvtrain::test
