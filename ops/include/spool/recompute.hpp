// Trading time for memory in the backward pass.
#pragma once
