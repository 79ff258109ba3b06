#pragma once

#include <string>
#include <vector>

namespace rwkvtrain {

struct ReportOptions {
  std::vector<std::string> runs;
  std::string output;  // empty for report.html in the first run's folder
  bool force = false;
};

int run_report(const ReportOptions& options);

}  // namespace rwkvtrain
