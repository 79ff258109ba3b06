#pragma once

#include <string_view>

namespace rwkvtrain {

// The two parts of data/corpus/sample.txt, which is compiled in. No line is in both.
std::string_view sample_training_text();
std::string_view sample_validation_text();

}  // namespace rwkvtrain
