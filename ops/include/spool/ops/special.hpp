// Special functions.
#pragma once
