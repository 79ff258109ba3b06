#include "trainer/cli/report.h"

#include <iostream>
#include <set>

#include "base/files.h"
#include "base/staged_output.h"
#include "trainer/export/run_files.h"
#include "trainer/report/page.h"

namespace rwkvtrain {
namespace {

namespace fs = std::filesystem;

fs::path metrics_of(const std::string& run) {
  fs::path file = expand_home(run) / "metrics.jsonl";
  if (is_present(file)) return file;
  std::error_code ignored;
  throw InputError("{}{}. Give a run's folder, which is its run.dir, such as runs/small", run,
                   fs::is_directory(file.parent_path(), ignored) ? " holds no metrics.jsonl"
                                                                 : " is not a folder");
}

// The folders' own names, or the paths as given where those are not all different.
std::vector<std::string> run_names(const std::vector<std::string>& runs) {
  std::vector<std::string> names;
  names.reserve(runs.size());
  for (const std::string& run : runs) {
    names.push_back(fs::absolute(metrics_of(run)).lexically_normal().parent_path().filename());
  }
  return std::set(names.begin(), names.end()).size() == names.size() ? names : runs;
}

}  // namespace

int run_report(const ReportOptions& options) {
  std::vector<report::History> runs;
  for (const std::string& name : run_names(options.runs)) {
    runs.push_back({name, report::read_steps(metrics_of(options.runs[runs.size()]))});
  }
  const fs::path page = options.output.empty() ? expand_home(options.runs.front()) / "report.html"
                                               : expand_home(options.output);
  OutputGuard guard{.command = "report", .force = options.force};
  for (const std::string& run : options.runs)
    append_paths(guard.inputs, files_of_run(expand_home(run)));
  try {
    StagedFile file(page, guard, [](const fs::path& earlier) {
      return report::is_report_page(MappedFile(earlier).bytes());
    });
    write_file_atomically(file.staged_path(), report::render_page(runs));
    file.commit();
  } catch (const WriteError& error) {
    throw InputError("{}. Choose another place with --output", error.what());
  }
  std::cout << page.string() << '\n';
  return 0;
}

}  // namespace rwkvtrain
