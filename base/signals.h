#pragma once

namespace rwkvtrain {

// From now on SIGINT, SIGTERM, SIGUSR1 and SIGHUP ask for a stop, and a second SIGINT ends the
// process. A closed pipe or a limit on file size is an error from `write`, not a fatal signal.
void catch_stop_signals();

// Leaves out the notice that the step will be finished: another process gives it, or there is none.
void silence_stop_signals();

bool stop_requested();

}  // namespace rwkvtrain
