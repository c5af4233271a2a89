// The derivatives of the log-gamma function for one number, which the C library lacks.
#pragma once

namespace spool::detail {

/// Digamma for an `order` of 0, and its derivatives for higher whole ones.
long double polygamma_of(long double order, long double x);

}  // namespace spool::detail
