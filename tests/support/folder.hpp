// A place for a test's files.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace spool::testing {

/// New and empty at first, and removed at the end of its scope.
class Folder {
public:
    Folder() {
        if (!mkdtemp(path_.data())) throw std::runtime_error("cannot make " + path_);
    }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder() { std::filesystem::remove_all(path_); }

    [[nodiscard]] std::filesystem::path path() const { return path_; }
    std::filesystem::path operator/(const std::string& name) const { return path() / name; }

private:
    std::string path_ = std::filesystem::temp_directory_path() / "spool_test_XXXXXX";
};

}  // namespace spool::testing
