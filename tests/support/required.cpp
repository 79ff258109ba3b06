#include "tests/support/required.h"

#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

namespace rwkvtrain::test {

bool names_need(std::string_view list, Need need) {
  std::istringstream words{std::string(list)};
  bool named = false;
  for (std::string word; std::getline(words, word, ',');) {
    if (word != "gpu" && word != "reference") {
      throw std::invalid_argument("RWKVTRAIN_REQUIRE holds '" + word +
                                  "'; choose gpu, reference or gpu,reference");
    }
    named = named || (word == "gpu") == (need == Need::Gpu);
  }
  return named;
}

bool is_required(Need need) {
  const char* list = std::getenv("RWKVTRAIN_REQUIRE");
  return list != nullptr && names_need(list, need);
}

}  // namespace rwkvtrain::test
