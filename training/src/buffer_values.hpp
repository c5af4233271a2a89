// Taking a model's buffers back to an earlier moment. Nothing is copied.
#pragma once

#include <spool/named_tensors.hpp>
#include <spool/registry.hpp>

namespace spool::detail {

/// These two take a model's buffers back to an earlier moment. Nothing is copied.
inline NamedTensors values_of(const ParameterRegistry& buffers) {
    NamedTensors values;
    for (const auto& [name, buffer] : buffers) values.add(name, buffer);
    return values;
}

inline void put_back(const NamedTensors& values, const ParameterRegistry& buffers) {
    for (const auto& [name, value] : values) buffers.at(name).set_value(value);
}

}  // namespace spool::detail
