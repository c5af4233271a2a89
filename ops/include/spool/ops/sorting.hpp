// Sorting, and the largest or smallest entries.
#pragma once
