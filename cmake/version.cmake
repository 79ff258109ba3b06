# Run as a script at each build. It rewrites OUTPUT only when the commit has changed, and nothing
# else depends on the commit, so a new one costs one small compilation and a link.

set(commit "")
if(EXISTS ${SOURCE_DIR}/.git)
  execute_process(COMMAND git describe --always --dirty --exclude=* WORKING_DIRECTORY ${SOURCE_DIR}
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(commit STREQUAL "")
  set(commit unknown)
endif()

file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
#include "trainer/config/version.h"

std::string rwkvtrain::version() { return "@VERSION@ (commit @commit@)"; }
]])
