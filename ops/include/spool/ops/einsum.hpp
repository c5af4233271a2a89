// Products in index notation.
#pragma once
