#include <spool/detail/calculus.hpp>
#include <spool/detail/polygamma.hpp>

namespace spool::detail {

double calculus::lgamma(double x) {
    int sign = 0;
    return ::lgamma_r(x, &sign);
}

double calculus::polygamma(int n, double x) { return static_cast<double>(polygamma_of(n, x)); }

}  // namespace spool::detail
