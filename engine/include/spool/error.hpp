// What Spool throws. A message names the op or file, the rule and the offending values.
#pragma once

#include <stdexcept>

namespace spool {

/// The base of everything that Spool throws.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// A shape, a dimension or an index does not fit.
class ShapeError : public Error {
public:
    using Error::Error;
};

/// A gradient cannot be computed, read or written.
class GraphError : public Error {
public:
    using Error::Error;
};

/// A file is missing or damaged, or cannot be written.
class FileError : public Error {
public:
    using Error::Error;
};

/// The system refused an allocation.
class MemoryError : public Error {
public:
    using Error::Error;
};

}  // namespace spool
