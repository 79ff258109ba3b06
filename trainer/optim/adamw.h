#pragma once

#include "trainer/optim/method.h"

namespace rwkvtrain {

// AdamW, with each parameter's own weight decay and rate. It takes any parameter.
extern const Method kAdamW;

}  // namespace rwkvtrain
