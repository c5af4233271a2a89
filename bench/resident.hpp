// The memory that the system has given this process.
#pragma once

#include <cstdint>
#include <fstream>
#include <spool/error.hpp>
#include <string>

namespace workloads {

/// From Linux's own count, since that of `getrusage` starts at the size of the parent process.
inline std::int64_t peak_resident_bytes() {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word;) {
        std::int64_t kibibytes = 0;
        if (word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
    }
    throw spool::Error("/proc/self/status does not give the peak resident memory");
}

}  // namespace workloads
