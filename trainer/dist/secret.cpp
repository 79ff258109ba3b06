#include "trainer/dist/secret.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/files.h"
#include "trainer/dist/connection.h"

namespace rwkvtrain {
namespace {

constexpr size_t kSecretIdBytes = 16;

const unsigned char* as_unsigned(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

// In hexadecimal, so that an id from the network cannot name a path outside the folder.
std::filesystem::path secret_path(const std::filesystem::path& folder, std::string_view id) {
  std::string hex(2 * id.size(), '\0');
  sodium_bin2hex(hex.data(), hex.size() + 1, as_unsigned(id), id.size());
  return folder / (".secret-" + hex);
}

}  // namespace

std::string random_bytes(size_t count) {
  require(sodium_init() >= 0, "libsodium cannot start");
  std::string bytes(count, '\0');
  randombytes_buf(bytes.data(), count);
  return bytes;
}

Secret Secret::generate() {
  return {random_bytes(kSecretIdBytes), random_bytes(crypto_auth_KEYBYTES)};
}

std::optional<Secret> Secret::read(const std::filesystem::path& folder, std::string_view id) {
  std::string key(crypto_auth_KEYBYTES, '\0');
  errno = ENODATA;  // stays if the file is too short
  std::ifstream file(secret_path(folder, id), std::ios::binary);
  if (!file.read(key.data(), std::ssize(key))) return {};
  return Secret(std::string(id), std::move(key));
}

std::string Secret::sign(std::string_view message) const {
  std::string signature(crypto_auth_BYTES, '\0');
  crypto_auth(reinterpret_cast<unsigned char*>(signature.data()), as_unsigned(message),
              message.size(), as_unsigned(key_));
  return signature;
}

bool Secret::verify(std::string_view message, std::string_view signature) const {
  return signature.size() == crypto_auth_BYTES &&
         crypto_auth_verify(as_unsigned(signature), as_unsigned(message), message.size(),
                            as_unsigned(key_)) == 0;
}

SecretFile::SecretFile(const Secret& secret, const std::filesystem::path& folder)
    : path_(secret_path(folder, secret.id())) {
  std::error_code ignored;
  for (std::filesystem::path each = std::filesystem::absolute(folder);
       !is_present(each) && each.has_relative_path(); each = each.parent_path()) {
    if (!std::filesystem::is_symlink(each, ignored)) created_folders_.push_back(each);
  }
  if (const std::string problem = write(secret); !problem.empty()) {
    remove_all();
    throw InputError("cannot keep the ranks' secret in run.dir ({}): {}. Choose another run.dir",
                     folder.string(), problem);
  }
}

SecretFile::~SecretFile() { remove_all(); }

std::string SecretFile::write(const Secret& secret) const {
  if (std::error_code error;
      !std::filesystem::create_directories(folder_of(path_), error) && error) {
    return error.message();
  }
  const Socket file(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  struct stat status {};
  if (!file || fstat(file.descriptor(), &status) != 0) return std::strerror(errno);
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return "its file system is mounted so that other users can read every file";
  }
  const std::string& key = secret.key_;
  errno = ENOSPC;  // stays after a short write
  // Flushed, since ranks on other machines read it next.
  const bool written = ::write(file.descriptor(), key.data(), key.size()) == std::ssize(key) &&
                       fsync(file.descriptor()) == 0;
  return written ? "" : std::strerror(errno);
}

void SecretFile::erase() const { unlink(path_.c_str()); }

void SecretFile::remove_all() const {
  erase();
  for (const std::filesystem::path& folder : created_folders_) rmdir(folder.c_str());
}

}  // namespace rwkvtrain
