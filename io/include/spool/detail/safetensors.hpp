// Safetensors over streams, for a format that is built on it.
#pragma once

#include <spool/detail/streams.hpp>
#include <spool/io/safetensors.hpp>

namespace spool::detail {

/// `tensors` must outlive the result.
Output safetensors_file(const std::string& target, const NamedTensors& tensors, const io::SafetensorsOptions& options);

io::Metadata read_safetensors_metadata(const Input& input);
/// All tensors, unless there are `names`.
NamedTensors read_safetensors(const Input& input, const std::vector<std::string>* names = nullptr);

}  // namespace spool::detail
