#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>
#include <spool/detail/streams.hpp>
#include <system_error>

namespace spool {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_on(const fs::path& path, const char* action) {
    const std::string reason = std::generic_category().message(errno);
    detail::fail<FileError>(path.string(), ": cannot ", action, ": ", reason);
}

}  // namespace

class detail::Descriptor {
public:
    Descriptor(const fs::path& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() {
        if (number_ >= 0) close(number_);
    }
    operator int() const { return number_; }

private:
    int number_;
};

detail::Input::Input(const fs::path& path)
    : name_(path.string()),
      file_(std::make_shared<Descriptor>(path, O_RDONLY | O_NONBLOCK)) {  // Opening a pipe would wait for its writer.
    struct stat status{};
    if (*file_ < 0 || fstat(*file_, &status) != 0) fail_on(path, "read");
    if (!S_ISREG(status.st_mode)) fail<FileError>(name_, ": cannot read: it is not a regular file");
    size_ = static_cast<std::size_t>(status.st_size);
}

detail::Source detail::Input::from(std::size_t offset) const {
    return [this, offset](std::span<std::byte> out) mutable {
        while (!out.empty()) {
            ssize_t got = 0;
            if (file_) {
                got = pread(*file_, out.data(), out.size(), static_cast<off_t>(offset));
            } else if (offset + out.size() <= size_) {
                std::memcpy(out.data(), &bytes_[offset], out.size());
                got = std::ssize(out);
            }
            if (got == 0) fail<FileError>(name_, ": the file is cut short");
            if (got < 0 && errno == EINTR) continue;
            if (got < 0) fail_on(name_, "read");
            offset += static_cast<std::size_t>(got);
            out = out.subspan(static_cast<std::size_t>(got));
        }
    };
}

std::string detail::Input::text(std::size_t offset, std::size_t count) const {
    std::string result(std::min(count, size_ - std::min(offset, size_)), '\0');
    from(offset)(std::as_writable_bytes(std::span(result)));
    return result;
}

io::Bytes detail::Output::bytes() const {
    io::Bytes all;
    all.reserve(size);
    write([&](std::span<const std::byte> piece) { all.insert(all.end(), piece.begin(), piece.end()); });
    return all;
}

void detail::Output::save(const fs::path& path) const {
    std::error_code ignored;
    const fs::path target = fs::exists(path, ignored) ? fs::canonical(path, ignored) : path;  // A link stays a link.
    struct stat old{};
    const bool replaces = stat(target.c_str(), &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) fail<FileError>(path.string(), ": cannot write: it is not a regular file");

    const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
    const fs::path temporary = folder / text(".spool-", getpid(), "-", std::random_device()(), ".tmp");
    const Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL);
    if (file < 0) fail_on(path, "write");
    if (replaces) fchmod(file, old.st_mode & 0777);
    try {
        write([&](std::span<const std::byte> piece) {
            while (!piece.empty()) {
                const ssize_t written = ::write(file, piece.data(), piece.size());
                if (written < 0 && errno != EINTR) fail_on(path, "write");
                if (written > 0) piece = piece.subspan(static_cast<std::size_t>(written));
            }
        });
        if (fsync(file) != 0 || rename(temporary.c_str(), target.c_str()) != 0) fail_on(path, "write");
    } catch (...) {
        unlink(temporary.c_str());
        throw;
    }
    fsync(Descriptor(folder, O_RDONLY | O_DIRECTORY));
}

io::Bytes io::read_file(const fs::path& path) {
    const detail::Input file(path);
    Bytes bytes = detail::with_memory_errors(file.name(), [&] { return Bytes(file.size()); });
    file.from(0)(bytes);
    return bytes;
}

void io::write_file(const fs::path& path, std::span<const std::byte> bytes) {
    detail::Output{bytes.size(), [&](const detail::Sink& sink) { sink(bytes); }}.save(path);
}

void io::write_file(const fs::path& path, std::string_view text) { write_file(path, detail::bytes_in(text)); }

}  // namespace spool
