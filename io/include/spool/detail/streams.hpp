// Bytes in pieces, to and from a file or memory, so that no format holds its data twice.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <spool/detail/fail.hpp>
#include <spool/io/files.hpp>
#include <string>

namespace spool::detail {

/// Fills its argument with the next bytes, or throws.
using Source = std::function<void(std::span<std::byte>)>;
/// Takes the next bytes, or throws.
using Sink = std::function<void(std::span<const std::byte>)>;

class Descriptor;

/// A regular file, or bytes that outlive it. Nothing is read until it is asked for.
class Input {
public:
    explicit Input(const std::filesystem::path& path);
    Input(std::string name, std::span<const std::byte> bytes)
        : name_(std::move(name)), bytes_(bytes), size_(bytes.size()) {}

    /// For messages.
    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] std::size_t size() const { return size_; }
    /// The bytes from `offset` on, for as long as this input lives.
    [[nodiscard]] Source from(std::size_t offset) const;
    /// Fewer bytes, where the input ends before.
    [[nodiscard]] std::string text(std::size_t offset, std::size_t count) const;

private:
    std::string name_;
    std::shared_ptr<const Descriptor> file_;
    std::span<const std::byte> bytes_;
    std::size_t size_ = 0;
};

/// A file yet to be written.
struct Output {
    std::size_t size;
    std::function<void(const Sink&)> write;

    /// As `io::write_file`.
    void save(const std::filesystem::path& path) const;
    [[nodiscard]] io::Bytes bytes() const;
};

inline std::span<const std::byte> bytes_in(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Calls `work`, whose containers may run out of memory too.
template <class Work>
auto with_memory_errors(const std::string& file, const Work& work) {
    try {
        return work();
    } catch (const std::bad_alloc&) {
        fail<MemoryError>("out of memory for ", file);
    }
}

}  // namespace spool::detail
