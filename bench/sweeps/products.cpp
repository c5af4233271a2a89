// Times the matrix-product kernel beside Eigen and OpenBLAS on one thread, and prints a Markdown table. It fails if
// their results differ, or if Spool is below 0.8 of the better peer.
//
//     spool_product_sweep          the standard shapes
//     spool_product_sweep M K N... those given
//
// On a processor that it does not know, OpenBLAS falls back on older kernels. The first line of output names them, and
// OPENBLAS_CORETYPE=SkylakeX in the environment chooses those for AVX-512.
#include "products.hpp"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <spool/ops.hpp>
#include <spool/threads.hpp>
#include <vector>

#include <spool/detail/gemm.hpp>

namespace {

using sweep::Product;
using Sizes = std::array<int, 3>;

constexpr Sizes standard_shapes[] = {{8, 8, 8},       {31, 31, 31},    {64, 64, 64},       {100, 100, 100},
                                     {257, 257, 257}, {512, 512, 512}, {2048, 2048, 2048}, {1, 512, 512},
                                     {7, 300, 1000},  {4096, 33, 10},  {16, 8192, 16}};
constexpr double least_ratio = 0.8;

struct Form {
    bool a_transposed, b_transposed;
};
constexpr Form forms[] = {{false, false}, {false, true}, {true, false}};

template <class T>
void multiply_with_spool(const Product<T>& p) {
    using View = spool::detail::MatrixView<T>;
    spool::detail::gemm({.m = p.m,
                         .n = p.n,
                         .k = p.k,
                         .a = p.a_transposed ? View{p.a, 1, p.m} : View{p.a, p.k, 1},
                         .b = p.b_transposed ? View{p.b, 1, p.k} : View{p.b, p.n, 1},
                         .c = p.c,
                         .c_stride = p.n});
}

template <class T>
void multiply_with_openblas(const Product<T>& p) {
    const auto call = [&](auto gemm) {
        gemm(CblasRowMajor, p.a_transposed ? CblasTrans : CblasNoTrans, p.b_transposed ? CblasTrans : CblasNoTrans, p.m,
             p.n, p.k, 1, p.a, p.a_transposed ? p.m : p.k, p.b, p.b_transposed ? p.k : p.n, 0, p.c, p.n);
    };
    if constexpr (std::is_same_v<T, float>) {
        call(cblas_sgemm);
    } else {
        call(cblas_dgemm);
    }
}

struct Rates {
    double spool, best_peer;  ///< In GFLOP/s.
    char peer;
};

/// The libraries take turns, and each keeps its fastest round.
template <class T>
Rates measure(Sizes sizes, Form form) {
    const auto [m, k, n] = sizes;
    const spool::Tensor a = spool::randn({m, k}, spool::dtype_of<T>);
    const spool::Tensor b = spool::randn({k, n}, spool::dtype_of<T>);
    const std::array libraries{multiply_with_spool<T>, sweep::multiply_with_eigen<T>, multiply_with_openblas<T>};
    const double flops = 2.0 * m * k * n;
    const int calls = static_cast<int>(2e7 / (flops + 1e4)) + 1;
    const int rounds = static_cast<int>(std::clamp(4e9 / flops, 2.0, 100.0));

    std::array<spool::Tensor, 3> results;
    std::array<double, 3> rates{};
    for (spool::Tensor& c : results) c = spool::zeros({m, n}, a.dtype());
    for (int round = 0; round < rounds; ++round) {
        for (std::size_t i = 0; i < libraries.size(); ++i) {
            const Product<T> product{m,
                                     k,
                                     n,
                                     form.a_transposed,
                                     form.b_transposed,
                                     a.data<T>().data(),
                                     b.data<T>().data(),
                                     results[i].mutable_data<T>().data()};
            const auto start = std::chrono::steady_clock::now();
            for (int call = 0; call < calls; ++call) libraries[i](product);
            const std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - start;
            rates[i] = std::max(rates[i], flops * calls / spent.count());
        }
    }
    for (const spool::Tensor& c : results) {
        if (!allclose(c, results[0], {.atol = 1e-5 * k})) throw spool::Error("the libraries' results differ");
    }
    return {rates[0], std::max(rates[1], rates[2]), rates[1] > rates[2] ? 'E' : 'O'};
}

/// Returns the row's lowest ratio.
template <class T>
double print_row(Sizes sizes, const char* type) {
    std::printf("| %d, %d, %d | %s |", sizes[0], sizes[1], sizes[2], type);
    std::vector<double> ratios;
    for (const Form form : forms) {
        const Rates rates = measure<T>(sizes, form);
        ratios.push_back(rates.spool / rates.best_peer);
        std::printf(" %.0f / %.0f %c = %.2f |", rates.spool, rates.best_peer, rates.peer, ratios.back());
    }
    std::puts("");
    std::fflush(stdout);
    return std::ranges::min(ratios);
}

}  // namespace

int main(int argc, char** argv) try {
    std::vector<Sizes> shapes;
    for (int i = 1; i + 2 < argc; i += 3) {
        shapes.push_back({std::atoi(argv[i]), std::atoi(argv[i + 1]), std::atoi(argv[i + 2])});
        if (std::ranges::min(shapes.back()) < 1) throw spool::Error("sizes must be positive integers");
    }
    if (argc % 3 != 1) throw spool::Error("sizes come in threes: M K N");
    if (shapes.empty()) shapes.assign(std::begin(standard_shapes), std::end(standard_shapes));
    spool::set_num_threads(1);
    openblas_set_num_threads(1);

    std::printf("GFLOP/s of Spool (%s) over the better of Eigen (E) and OpenBLAS (O, its %s kernels)\n\n",
                spool::instruction_sets().front().c_str(), openblas_get_corename());
    std::puts("| m, k, n | Type | A B | A Bᵀ | Aᵀ B |\n|---|---|---|---|---|");
    std::vector<double> ratios;
    for (const Sizes sizes : shapes) {
        ratios.push_back(print_row<float>(sizes, "f32"));
        ratios.push_back(print_row<double>(sizes, "f64"));
    }
    std::printf("\nLowest ratio: %.2f\n", std::ranges::min(ratios));
    return std::ranges::min(ratios) >= least_ratio ? 0 : 1;
} catch (const spool::Error& error) {
    std::fprintf(stderr, "spool_product_sweep: %s\n", error.what());
    return 2;
}
