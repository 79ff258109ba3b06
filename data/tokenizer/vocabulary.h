#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

// The World vocabulary's text format: lines of "id literal byte_length", with a Python literal.

namespace rwkvtrain {

constexpr const char* kWorldVocabularyFile = "rwkv_vocab_v20230424.txt";
constexpr size_t kMaxTokenBytes = 1024;

// The bytes of each id, empty for an id that no line has. Every single byte has an id. Throws
// InputError, whose message calls the text `name`.
std::vector<std::string> parse_vocabulary(std::string_view text, const std::string& name);

// The inverse of parse_vocabulary. RWKV-LM's own tokenizer reads the result too.
std::string vocabulary_text(const std::vector<std::string>& tokens);

// Helpers for the readers of every kind of vocabulary. An InputError's message ends with `remedy`.
std::string read_vocabulary_text(const std::filesystem::path& path, const char* remedy);
void require_every_byte(const std::vector<std::string>& tokens, const std::string& name,
                        const char* remedy);
// Skips empty lines, and strips blanks from the end of each line.
void for_each_line(std::string_view text,
                   const std::function<void(int64_t number, std::string_view line)>& take);

}  // namespace rwkvtrain
