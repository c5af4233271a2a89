// Ops that move, repeat or pad entries.
#pragma once
