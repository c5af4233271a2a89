// Derivatives of plain C++ on numbers: loops, branches and all. <spool/eigen.hpp> adds matrices of them.
//
//     const auto area = [](const auto& x) { return x[0] * x[1] * sin(x[2]) / 2; };
//     const auto [value, slopes] = scalars::value_and_grad(area, {3.0, 4.0, 1.0});
#pragma once

#include <spool/scalars/apply.hpp>
#include <spool/scalars/compile.hpp>
#include <spool/scalars/derivatives.hpp>
#include <spool/scalars/dual.hpp>
#include <spool/scalars/elementwise.hpp>
#include <spool/scalars/iterate.hpp>
#include <spool/scalars/minimize.hpp>
#include <spool/scalars/real.hpp>
#include <spool/scalars/tape.hpp>
