#pragma once

#include "model/io/output_tensor.h"

namespace rwkvtrain {

// A state dict as torch.save writes one, which torch.load takes with weights_only. Each key of the
// metadata is a zip entry of its own, which PyTorch passes over.
void write_pth(const std::vector<OutputTensor>& tensors, const ByteSink& sink,
               const Metadata& metadata = {});

// Whether write_pth wrote these bytes. Its zip header differs from that of torch.save, which uses
// zip64 only for entries of over 4 GiB.
bool is_own_pth(std::string_view bytes);

}  // namespace rwkvtrain
