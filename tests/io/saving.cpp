// A save never harms the file that it replaces.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <spool/spool.hpp>

#include "support/checks.hpp"
#include "support/folder.hpp"

using namespace spool;
using namespace spool::testing;
namespace fs = std::filesystem;

TEST_CASE("a saving process is killed 50 times, and the file always loads") {
    const Folder folder;
    const auto save = [&](int version) { io::save_safetensors(folder / "net", {{"w", full({100'000}, version)}}); };
    save(0);
    for (const int delay : randint(0, 5000, {50}).to_vector<int>()) {
        int ready[2];
        REQUIRE(pipe(ready) == 0);
        const pid_t child = fork();
        REQUIRE(child >= 0);
        if (child == 0) {
            save(1);
            close(ready[1]);
            for (int version = 2;; ++version) save(version);
        }
        close(ready[1]);
        char nothing = 0;
        CHECK(read(ready[0], &nothing, 1) == 0);
        close(ready[0]);
        usleep(delay);
        kill(child, SIGKILL);
        waitpid(child, nullptr, 0);
        const Tensor w = io::load_safetensors(folder / "net").at("w");
        CHECK(w.at({0}) >= 1);
        CHECK(equal(w, full({100'000}, w.at({0}))));
    }
}

TEST_CASE("a save that runs out of room leaves the old file, and nothing else") {
    const Folder folder;
    io::save_npy(folder / "x.npy", ones({2}));
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit tight{1000, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    const std::string error = error_of([&] { io::save_npy(folder / "x.npy", ones({1000})); });
    setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);

    CHECK(error.find("x.npy: cannot write") != std::string::npos);
    CHECK_THROWS_AS(io::save_safetensors(folder / "x.npy", {{"x", scalar(1e9)}}, {.precision = io::Precision::f16}),
                    FileError);
    CHECK(equal(io::load_npy(folder / "x.npy"), ones({2})));
    CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a save keeps a link and the permissions, and names a missing folder") {
    const Folder folder;
    io::write_file(folder / "real", "old");
    fs::permissions(folder / "real", fs::perms::owner_read | fs::perms::owner_write);
    fs::create_symlink("real", folder / "link");
    io::write_file(folder / "link", "newer");
    CHECK(fs::is_symlink(folder / "link"));
    CHECK(fs::file_size(folder / "real") == 5);
    CHECK((fs::status(folder / "real").permissions() & fs::perms::others_read) == fs::perms::none);
    CHECK(fails_with([&] { io::write_file(folder / "no/file", "x"); }, {"no/file"}));
    CHECK(fails_with([&] { io::read_file(folder.path()); }, {"not a regular file"}));
}
