#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The key with which the ranks of one start recognize each other.

namespace rwkvtrain {

// Unpredictable bytes from the operating system.
std::string random_bytes(size_t count);

class Secret {
 public:
  static Secret generate();
  // Reads what a SecretFile wrote. Returns nothing, with errno set, if that fails.
  static std::optional<Secret> read(const std::filesystem::path& folder, std::string_view id);

  // Random, and safe to send: it names the secret's file, and says nothing about the key.
  const std::string& id() const { return id_; }

  // The HMAC of the message, which only a holder of the key can compute.
  std::string sign(std::string_view message) const;
  bool verify(std::string_view message, std::string_view signature) const;

 private:
  friend class SecretFile;

  Secret(std::string id, std::string key) : id_(std::move(id)), key_(std::move(key)) {}

  std::string id_;
  std::string key_;
};

// A secret in the run's folder, readable by its owner alone. Each start uses a new file name, so no
// client of a network file system can have cached an older key, or the file's absence.
class SecretFile {
 public:
  // Creates the folder if necessary. Throws InputError.
  SecretFile(const Secret& secret, const std::filesystem::path& folder);
  // Also removes the folders that it created, unless something else has been put in them.
  ~SecretFile();
  SecretFile(const SecretFile&) = delete;
  SecretFile& operator=(const SecretFile&) = delete;

  // Deletes the file, and keeps its folder.
  void erase() const;

 private:
  std::string write(const Secret& secret) const;  // returns why it failed, or nothing
  void remove_all() const;

  std::filesystem::path path_;
  std::vector<std::filesystem::path> created_folders_;  // the innermost first
};

}  // namespace rwkvtrain
