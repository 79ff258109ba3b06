#pragma once

namespace rwkvtrain {

// From now on SIGINT, SIGTERM, SIGUSR1 and SIGHUP ask for a stop, and a second SIGINT ends the
// process. A closed pipe or a limit on file size is an error from `write`, not a fatal signal.
void catch_stop_signals();

// Stops the signal handler from printing that the step will be finished: for every rank but rank
// 0, and for commands that run no steps.
void silence_stop_signals();

bool stop_requested();

}  // namespace rwkvtrain
