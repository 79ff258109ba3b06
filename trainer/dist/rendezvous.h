#pragma once

#include <optional>
#include <vector>

#include "trainer/dist/connection.h"
#include "trainer/dist/placement.h"
#include "trainer/dist/secret.h"

namespace rwkvtrain {

// How the ranks find each other: all connect to rank 0, which admits those that prove its secret.
class Rendezvous {
 public:
  // For a rank that another launcher started. Rank 0 starts listening, and leaves a new secret in
  // `run_dir` for the others. Throws InputError.
  Rendezvous(Placement placement, std::filesystem::path run_dir);
  // For a rank of --gpus or --ranks, which inherits the secret. Only rank 0 has listeners.
  Rendezvous(Placement placement, Secret secret, std::vector<Socket> listeners);

  const Placement& placement() const { return placement_; }

  // Returns a connection for each rank, of which only those from or to rank 0 are open. Returns
  // nothing if a rank is asked to stop before all have joined. Afterwards nothing listens, and the
  // secret's file is gone. Throws RunError after `seconds`, or InputError.
  std::optional<std::vector<Connection>> meet(double seconds);

 private:
  std::optional<Connection> join(double seconds);
  void read_secret(const std::string& id);

  Placement placement_;
  std::filesystem::path run_dir_;
  std::vector<Socket> listeners_;
  std::optional<Secret> secret_;
  std::optional<SecretFile> secret_file_;
};

std::string name_ranks(const std::vector<int>& ranks);  // "rank 2", "ranks 2, 5"

}  // namespace rwkvtrain
