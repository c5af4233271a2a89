#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <spool/detail/fail.hpp>
#include <spool/detail/mapped_file.hpp>
#include <spool/io/files.hpp>
#include <system_error>

namespace spool {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_on(const fs::path& path, const char* action) {
    const std::string reason = std::generic_category().message(errno);
    detail::fail<FileError>(path.string(), ": cannot ", action, ": ", reason);
}

class Descriptor {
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

bool write_all(int file, std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
        const ssize_t written = write(file, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
    }
    return true;
}

}  // namespace

detail::MappedFile::MappedFile(const fs::path& path) {
    const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe would wait for its writer.
    struct stat status{};
    if (file < 0 || fstat(file, &status) != 0) fail_on(path, "read");
    if (!S_ISREG(status.st_mode)) fail<FileError>(path.string(), ": cannot read: it is not a regular file");
    size_ = static_cast<std::size_t>(status.st_size);
    if (size_ == 0) return;
    data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
    if (data_ == MAP_FAILED) fail_on(path, "read");
}

detail::MappedFile::~MappedFile() {
    if (data_) munmap(data_, size_);
}

io::Bytes io::read_file(const fs::path& path) {
    const detail::MappedFile file(path);
    return {file.bytes().begin(), file.bytes().end()};
}

void io::write_file(const fs::path& path, std::span<const std::byte> bytes) {
    std::error_code ignored;
    const fs::path target = fs::exists(path, ignored) ? fs::canonical(path, ignored) : path;  // A link stays a link.
    struct stat old{};
    const bool replaces = stat(target.c_str(), &old) == 0;
    if (replaces && !S_ISREG(old.st_mode))
        detail::fail<FileError>(path.string(), ": cannot write: it is not a regular file");

    const fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
    const fs::path temporary = folder / detail::text(".spool-", getpid(), "-", std::random_device()(), ".tmp");
    const Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL);
    if (file < 0) fail_on(path, "write");
    if (replaces) fchmod(file, old.st_mode & 0777);
    if (!write_all(file, bytes) || fsync(file) != 0 || rename(temporary.c_str(), target.c_str()) != 0) {
        const int cause = errno;
        unlink(temporary.c_str());
        errno = cause;
        fail_on(path, "write");
    }
    fsync(Descriptor(folder, O_RDONLY | O_DIRECTORY));
}

void io::write_file(const fs::path& path, std::string_view text) { write_file(path, std::as_bytes(std::span(text))); }

}  // namespace spool
