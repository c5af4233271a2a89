// Reductions other than sums, and scans.
#pragma once
