// Who may join a run: where rank 0 listens, its secret, and connections that are not ranks.

#include <sys/stat.h>

#include <csignal>

#include "tests/trainer/ranks_run.h"
#include "trainer/dist/handshake.h"
#include "trainer/dist/tcp.h"

namespace rwkvtrain::test {
namespace {

namespace fs = std::filesystem;

TEST(Handshake, AdmitsOnlyAFreshProofOfTheSameSecret) {
  const Secret secret = Secret::generate();
  const JoiningHandshake joiner;
  LeaderHandshake leader;
  const std::string challenge = leader.challenge(secret, joiner.greeting()).value();
  const std::string proof = joiner.prove(secret, challenge, {2, 5}).value();
  EXPECT_EQ(leader.check_proof(secret, proof).value().own, 2);
  EXPECT_FALSE(leader.check_proof(Secret::generate(), proof));

  LeaderHandshake later_connection;
  ASSERT_TRUE(later_connection.challenge(secret, joiner.greeting()));
  EXPECT_FALSE(later_connection.check_proof(secret, proof));
  EXPECT_FALSE(JoiningHandshake().prove(secret, challenge, {2, 5}));

  // The last byte of each field: the membership and the signature, or the nonce and the signature.
  const auto changed = [](const std::string& message, size_t field) {
    std::vector<std::string> fields = unpack(message);
    fields.at(field).back() ^= 1;
    return pack(fields);
  };
  for (const size_t field : {0, 1}) {
    EXPECT_FALSE(leader.check_proof(secret, changed(proof, field)));
    EXPECT_FALSE(joiner.prove(secret, changed(challenge, field + 2), {2, 5}));
  }
}

TEST(Handshake, NeverSendsTheKey) {
  const TemporaryFolder folder;
  const Secret secret = Secret::generate();
  const SecretFile file(secret, folder.path());
  const std::string key = read_text(fs::directory_iterator(folder.path())->path());
  ASSERT_EQ(key.size(), 32U);
  const JoiningHandshake joiner;
  const std::string challenge = LeaderHandshake().challenge(secret, joiner.greeting()).value();
  const Secret copy = Secret::read(folder.path(), secret.id()).value();
  const std::string proof = joiner.prove(copy, challenge, {1, 2}).value();
  EXPECT_EQ((joiner.greeting() + challenge + proof).find(key), std::string::npos);
}

TEST(Listening, IsOnlyWhereTheAddressPoints) {
  // 127.0.0.2 in another spelling, like a name that leads there.
  const std::vector<Socket> listeners = listen_at("0x7f000002", 0);
  ASSERT_EQ(listeners.size(), 1U);
  EXPECT_EQ(address_of(listeners[0]), "127.0.0.2");
}

class RankAdmission : public RanksRun {
 protected:
  // Starts rank 0 of two, and waits until it listens and has written its secret.
  Processes start_leader(const Words& overrides = {}) const {
    Processes leader = start({as_rank(0, 2, port_, overrides)});
    EXPECT_TRUE(leader[0]->wait_until([&] { return !secret_file().empty(); })) << leader[0]->err();
    return leader;
  }

  Outcome run_second_rank(const Words& overrides = {}) const {
    return finish(start({as_rank(1, 2, port_, overrides)}))[0];
  }

  fs::path secret_file() const {
    std::error_code missing;
    for (const auto& entry : fs::directory_iterator(at("run"), missing)) {
      if (entry.path().filename().string().starts_with(".secret-")) return entry.path();
    }
    return {};
  }

  Connection call() const {
    Connection connection(try_to_connect(resolve_host("127.0.0.1", std::stoi(port_))), 1000);
    EXPECT_TRUE(connection.is_open());
    return connection;
  }

  const std::string port_ = free_port();
};

TEST_F(RankAdmission, TheSecretIsPrivateAndGoneOnceAllHaveJoined) {
  const mode_t mask = umask(0);
  const Processes leader = start_leader();
  umask(mask);
  EXPECT_EQ(fs::status(secret_file()).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_TRUE(succeeded(run_second_rank()));
  EXPECT_TRUE(succeeded(finish(leader)[0], {"finished"}));
  EXPECT_EQ(secret_file(), "");
}

TEST_F(RankAdmission, OtherConnectionsDoNotDisturbTheStart) {
  const Processes leader = start_leader();
  std::vector<Connection> silent(300);  // more than rank 0 keeps
  for (Connection& each : silent) each = call();

  const auto is_dropped_after = [](Connection caller, MessageKind kind, const std::string& bytes) {
    caller.send(kind, bytes);
    return !caller.wait(30) && !caller.is_open();
  };
  EXPECT_TRUE(is_dropped_after(call(), MessageKind::Hello, "stop"));
  EXPECT_TRUE(is_dropped_after(call(), MessageKind::Failure, "\1give up"));
  EXPECT_TRUE(is_dropped_after(call(), MessageKind::Training, std::string(100'000, 'x')));

  // A well-formed claim to be rank 1 of 2, with a signature that is not the secret's.
  Connection pretender = call();
  pretender.send(MessageKind::Hello, JoiningHandshake().greeting());
  ASSERT_TRUE(pretender.wait(30));
  const std::string claim = pack({std::string("\1\0\0\0\2\0\0\0", 8), std::string(32, 's')});
  EXPECT_TRUE(is_dropped_after(std::move(pretender), MessageKind::Hello, claim));

  const Connection still_silent = call();
  EXPECT_TRUE(succeeded(run_second_rank()));
  EXPECT_TRUE(succeeded(finish(leader)[0], {"on each of 2 ranks", "finished"}));
}

TEST_F(RankAdmission, ARankOfAnotherRunIsRefusedAndRankZeroWaitsOn) {
  const Processes leader = start_leader();
  EXPECT_TRUE(failed(run_second_rank({"run.dir=elsewhere"}), 2,
                     {"rank 1 cannot see the run.dir", "elsewhere", "MASTER_PORT"}));
  EXPECT_FALSE(fs::exists(at("elsewhere")));
  EXPECT_TRUE(succeeded(run_second_rank()));
  EXPECT_TRUE(succeeded(finish(leader)[0], {"finished"}));
}

TEST_F(RankAdmission, AStartThatDoesNotHappenLeavesNoFolder) {
  const Words soon{"run.dir=run/deep/er/", "run.rank_timeout=0.1"};
  EXPECT_TRUE(failed(finish(start({as_rank(0, 2, port_, soon)}))[0], 1, {"did not join"}));
  EXPECT_FALSE(fs::exists(at("run")));

  const Processes leader = start_leader();
  leader[0]->signal(SIGTERM);
  EXPECT_TRUE(succeeded(finish(leader)[0], {"nothing was changed"}));
  EXPECT_FALSE(fs::exists(at("run")));

  write_text(at("file"), "mine");
  EXPECT_TRUE(failed(finish(start({as_rank(0, 2, port_, {"run.dir=file"})}))[0], 2, {"run.dir"}));
  EXPECT_EQ(read_text(at("file")), "mine");
}

TEST_F(RankAdmission, BenchUnderALauncherLeavesNoFolder) {
  std::vector<Launch> ranks{as_rank(0, 2, port_, {}), as_rank(1, 2, port_, {})};
  for (Launch& rank : ranks) rank.arguments = {"bench", "tiny.yaml", "--json", "--steps", "1"};
  const std::vector<Outcome> outcomes = finish(start(ranks));
  ASSERT_TRUE(succeeded(outcomes[0]));
  EXPECT_EQ(numbers_in(outcomes[0].out).at("/ranks"), 2);
  EXPECT_FALSE(fs::exists(at("run")));
}

}  // namespace
}  // namespace rwkvtrain::test
