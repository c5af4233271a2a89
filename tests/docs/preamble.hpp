// What the documentation's code takes for granted.
#pragma once

#include <doctest/doctest.h>
#include <spool/vmap.hpp>

#include <fstream>
#include <iostream>
#include <spool/compile.hpp>
#include <spool/detail/op.hpp>
#include <spool/eigen.hpp>
#include <spool/media.hpp>
#include <spool/onnx.hpp>
#include <spool/scalars.hpp>
#include <spool/spool.hpp>
#include <sstream>

#include "support/folder.hpp"

using namespace spool;

namespace spool::testing {

/// Checks that what its scope prints is what the page shows.
class Prints {
public:
    explicit Prints(const char* shown) : shown_(shown) {}
    Prints(const Prints&) = delete;
    Prints& operator=(const Prints&) = delete;
    ~Prints() {
        std::cout.rdbuf(out_);
        std::cerr.rdbuf(err_);
        std::string words;
        for (std::string word; printed_ >> word;) words += (words.empty() ? "" : " ") + word;
        CHECK(words == shown_);
    }

private:
    std::string shown_;
    std::stringstream printed_;
    std::streambuf* out_ = std::cout.rdbuf(printed_.rdbuf());
    std::streambuf* err_ = std::cerr.rdbuf(printed_.rdbuf());
};

inline void in_empty_folder(void (*action)()) {
    const Folder folder;
    std::filesystem::current_path(folder.path());
    action();
    std::filesystem::current_path(folder.path().parent_path());
}

}  // namespace spool::testing
