#pragma once

#include "trainer/optim/method.h"

namespace rwkvtrain {

// Muon, for the blocks' large matrices. It moves each along its momentum, after bringing all the
// momentum's singular values near 1. The step is scaled to the size of AdamW's, so that one
// learning rate serves both.
extern const Method kMuon;

// The multiply-adds in the products of one update, over all ranks.
double muon_multiply_adds(const ParameterTable& table);

}  // namespace rwkvtrain
