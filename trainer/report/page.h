#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainer/report/history.h"

namespace rwkvtrain::report {

// An HTML page that refers to nothing outside itself, and shows its charts without scripts too.
std::string render_page(const std::vector<History>& runs);

// Whether render_page wrote this text.
bool is_report_page(std::string_view html);

}  // namespace rwkvtrain::report
