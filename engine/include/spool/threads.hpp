// How many threads and which instructions Spool's kernels use. Results never depend on the thread count.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace spool {

/// Sets the threads for large kernels, for the whole process. The default is what the affinity mask, the CPU quota
/// and `OMP_NUM_THREADS` allow. A build without OpenMP runs every kernel on its caller.
void set_num_threads(int count);
/// The threads that a large kernel may use.
int num_threads();

/// While one lives, the kernels that this thread calls run on this thread alone.
class SingleThreaded {
public:
    [[nodiscard]] SingleThreaded();
    SingleThreaded(const SingleThreaded&) = delete;
    SingleThreaded& operator=(const SingleThreaded&) = delete;
    ~SingleThreaded();

private:
    bool previous_;
};

/// The instruction sets that both this build and this processor have, best first: "AVX3" (AVX-512), "AVX2", ...
std::vector<std::string> instruction_sets();

/// The one that the kernels use.
std::string instruction_set();

/// Holds the kernels to one of `instruction_sets()`, for the whole process. Call it while no kernel runs.
void set_instruction_set(std::string_view name);

}  // namespace spool
