// Reading and writing entries by index or by mask.
#pragma once
