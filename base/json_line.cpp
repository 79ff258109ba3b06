#include "base/json_line.h"

namespace rwkvtrain {

// The library puts those spaces only in its layout of several lines, so the lines are joined.
std::string json_line(const JsonFields& fields) {
  std::string line;
  for (const char letter : fields.dump(0, ' ', false, JsonFields::error_handler_t::replace)) {
    if (letter != '\n') {
      line += letter;
    } else if (line.ends_with(',')) {
      line += ' ';
    }
  }
  return line;
}

}  // namespace rwkvtrain
