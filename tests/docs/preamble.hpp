// What the documentation's code takes for granted.
#pragma once

#include <doctest/doctest.h>
#include <spool/vmap.hpp>

#include <fstream>
#include <iostream>
#include <spool/detail/op.hpp>
#include <spool/eigen.hpp>
#include <spool/onnx.hpp>
#include <spool/spool.hpp>

#include "support/folder.hpp"

using namespace spool;

namespace spool::testing {

inline void in_empty_folder(void (*action)()) {
    const Folder folder;
    std::filesystem::current_path(folder.path());
    action();
    std::filesystem::current_path(folder.path().parent_path());
}

}  // namespace spool::testing
