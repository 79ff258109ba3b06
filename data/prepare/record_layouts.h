#pragma once

#include <optional>

#include "data/prepare/record.h"
#include "data/prepare/record_json.h"

namespace rwkvtrain::records {

// Tells a record's layout from its fields, and reads its text or chat. Returns nothing for a record
// that is marked as not to be learned. Throws BrokenRecord.
std::optional<Record> record_of(const Json& value, const PrepareOptions& options,
                                RecordNotes& notes);

}  // namespace rwkvtrain::records
